"""The fleet as rtq reports it: queues, workers, breakers, limits, memory and events."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from rtq._models.tasks import State


@dataclass(frozen=True, kw_only=True)
class WorkerInfo:
    id: str
    version: str
    build: str | None = None
    """None for a worker of release 1.1."""
    queues: list[str]
    handlers: list[str]
    slots: int
    busy: int
    joined_at: datetime
    heartbeat_at: datetime


@dataclass(frozen=True, kw_only=True)
class BreakerInfo:
    name: str
    declared_as: str
    state: str
    cause: str | None
    opened_at: datetime | None
    open_until: datetime | None
    probe: str | None
    probe_error: str | None
    """What the resource's probe function last raised, unless it has passed since."""
    next_probe_call: datetime | None
    handlers: list[str] = field(default_factory=list)
    """The only handlers that it holds. Empty if it holds all that need the resource."""
    build: str | None = None
    """Set if it is no resource's breaker, but holds this build for one handler."""


@dataclass(frozen=True, kw_only=True)
class Limit:
    """One limit of a resource. `kind` is concurrency, rate or budget.

    Each name that matches a pattern, such as `tenant:acme` for `tenant:*`, has its own `used`.
    """

    kind: str
    limit: float
    used: float | None
    period_seconds: float | None
    resets_at: datetime | None = None
    """When a monthly budget begins anew. Other periods slide."""


@dataclass(frozen=True, kw_only=True)
class ResourceInfo:
    name: str
    declared_as: str
    limits: list[Limit]
    holds_tasks: bool


@dataclass(kw_only=True)
class QueueInfo:
    name: str
    paused: bool
    workers: int
    counts: dict[State, int]
    held: Counter[str]
    """Ready tasks by what holds them: paused, no_worker, fix, breaker or limit."""
    suspended: Counter[str]
    """Pending tasks by what their handlers wait for: such as a question or a step's needs."""
    waiting_steps: Counter[str] = field(default_factory=Counter)
    """Steps that are in line, by what holds them: breaker, limit or budget."""
    awaiting_fix: int = 0
    """Pending tasks that are held for a fix."""
    oldest_ready_seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class HoldCause:
    """One reason for which tasks are held, as the task `sample` shows it."""

    cause: str
    handler: str
    queue: str
    problem: str
    count: int
    since: datetime
    sample: str
    can_choose: bool


@dataclass(frozen=True, kw_only=True)
class Memory:
    used_bytes: int | None
    """The memory that the whole server uses. None if it hides INFO."""
    max_bytes: int | None
    """The server's maxmemory. None if it has none, or hides INFO."""
    finished_bytes: int
    """The size of the namespace's completed and cancelled runs."""
    failed_bytes: int
    retention_bytes: int
    """The cap on `finished_bytes`."""


@dataclass(frozen=True, kw_only=True)
class Fleet:
    now: datetime
    queues: list[QueueInfo]
    workers: list[WorkerInfo]
    breakers: list[BreakerInfo]
    """The breakers that are not closed, up to a limit."""
    tripped: Counter[tuple[str, str]]
    """How many breakers are not closed, by label and state."""
    paused_handlers: dict[str, int]
    """Each paused handler, with the number of its ready tasks."""
    awaiting_approval: int
    metrics: dict[tuple[str, ...], int]
    """Counters by (label, metric) or (label, metric, detail)."""
    handler_metrics: dict[tuple[str, ...], int]
    """The parts of those whose handler is known, by (label, metric, handler, detail)."""
    handler_labels: set[tuple[str, ...]]
    """Each (queue's label, handler) that has series of its own."""
    held_builds: list[BreakerInfo]
    """The holds of the builds that have live workers, up to a limit."""
    retrying: int
    """How many unfinished tasks failed their last attempt."""
    overdue_schedules: dict[str, int]
    """For each queue that has any, how many schedules have a tick that no worker has fired."""
    queue_labels: set[str]
    resource_labels: set[str]
    declared_resources: set[str]
    resources: list[ResourceInfo]
    """The declared resources, up to a limit."""
    memory: Memory

    @property
    def awaiting_fix(self) -> int:
        return sum(queue.awaiting_fix for queue in self.queues)

    def counts(self) -> dict[State, int]:
        return {state: sum(queue.counts[state] for queue in self.queues) for state in State}


@dataclass(frozen=True, kw_only=True)
class Event:
    id: str
    at: datetime
    kind: str
    subject: str
    details: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The result of one check of the server. `level` is ok, unknown, warning or error."""

    check: str
    level: str
    message: str
