"""A task as rtq reports it, with its attempts, steps, waits and run."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, TypeVar, cast


class _Word(StrEnum):
    def __repr__(self) -> str:
        return repr(self.value)


W = TypeVar("W", bound=_Word)


def known(kind: type[W], word: str) -> W:
    """The member for a stored word, or the word itself if only a later release knows it."""
    try:
        return kind(word)
    except ValueError:
        return cast(W, word)


class State(_Word):
    PENDING = "pending"
    READY = "ready"
    CLAIMED = "claimed"
    IN_PROGRESS = "in_progress"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Outcome(_Word):
    """How an attempt ended."""

    COMPLETED = "completed"
    ERROR = "error"
    TIMEOUT = "timeout"
    STALLED = "stalled"
    CRASHED = "crashed"
    ORPHANED = "orphaned"
    OUTAGE = "outage"
    DEFERRED = "deferred"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    SUSPENDED = "suspended"
    HELD = "held"


class Reason(_Word):
    """Why a task failed or, for `expired`, why it was cancelled."""

    FAILURES_EXHAUSTED = "failures_exhausted"
    DEFERRALS_EXHAUSTED = "deferrals_exhausted"
    FATAL = "fatal"
    DEPENDENCY_FAILED = "dependency_failed"
    BUDGET_EXCEEDED = "budget_exceeded"
    FOLLOWUPS_EXHAUSTED = "followups_exhausted"
    STEPS_EXHAUSTED = "steps_exhausted"
    STATE_CHANGED = "state_changed"
    EXPIRED = "expired"


CANCELLED_CALL = "the handler cancelled it"
"""The `error` of a step that its handler cancelled. It is part of the stored format."""

IN_DOUBT = "it was cut short after it started, so it may or may not have had its effect"
"""The `error` of a step with `once` that is in doubt."""

FINISHED = (State.COMPLETED, State.FAILED, State.CANCELLED)
UNFINISHED = (State.PENDING, State.READY, State.CLAIMED, State.IN_PROGRESS)


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One try at running a task. While it runs, `outcome` and `ended_at` are None."""

    number: int
    outcome: Outcome | None
    error: str | None
    traceback: str | None
    worker: str
    started_at: datetime
    ended_at: datetime | None
    error_type: str | None = None
    """The full path of the exception's class, such as "httpx.ConnectError"."""
    build: str | None = None
    """The version of the app's code that its worker had. None for a worker of release 1.1."""


@dataclass(frozen=True, kw_only=True)
class Action:
    """A `retry`, `cancel`, `approve` or `reject`, after the attempt numbered `after_attempt`."""

    kind: str
    note: str | None
    at: datetime
    after_attempt: int
    by: str | None = None
    """The person who did it, as the CLI, the console or MCP named them."""
    choice: str | None = None
    """For a retry of a held task: "reuse" or "as_new", if they chose."""


@dataclass(frozen=True, kw_only=True)
class Wait:
    """One thing that a task waits for.

    `kind` is date, backoff, deferral, parent, approval, stopping, paused, breaker, concurrency,
    rate, budget, turn, tenant, no_worker or slot. `subject` is the parent, resource, queue, tenant,
    handler or worker concerned.
    A suspended handler waits for a task, a signal, a sleep or a question, by its id or name.
    One that is in line waits for its `sequence`. Then `tasks` has the task that has the turn, and
    the one just ahead if that is another.
    One that is held waits for a `fix`, whose `subject` is the cause and `text` the problem.
    So does a ready task if all live builds are held for its handler; `subject` is then a breaker.
    One that has lost two workers may wait for `isolation`: a worker that runs no other such task.
    A running one that is blocked in another task's `result()` waits for a `result`, by that id.
    """

    kind: str
    subject: str | None
    until: datetime | None
    text: str | None = None
    """What a question asks, or the name of the step that waits. For the pause of a handler, and not
    of a queue, it is "handler"."""
    tasks: list[str] = field(default_factory=list)
    """Some of the tasks that use a limit, or the one that goes next."""
    about: Any = None
    """The data that a question is about."""


@dataclass(frozen=True, kw_only=True)
class Hold:
    """Why a task is held for a fix: its code no longer fits its steps, or a key is missing."""

    cause: str
    """A short id, shared by all tasks that are held for the same reason."""
    problem: str
    """One or two sentences, which name the stored call and the new one."""
    builds: list[str]
    """The builds that have tried the task, oldest first."""
    can_choose: bool
    """Whether `retry(reuse=True)` and `retry(as_new=True)` apply."""
    since: datetime


@dataclass(frozen=True, kw_only=True)
class TaskInfo:
    """A task as it was at one instant. Its repr leaves out the values that may hold secrets."""

    id: str
    name: str
    queue: str
    priority: int
    needs: list[str]
    args: list[Any] = field(repr=False)
    kwargs: dict[str, Any] = field(repr=False)
    state: State
    reason: Reason | None
    error: str | None
    """The error that ended a failed task."""
    cause: str | None
    """The task to blame: the failed ancestor, or the one whose budget or cap was passed."""
    waiting_on: list[Wait]
    failures: int
    max_failures: int
    deferrals: int
    max_deferrals: int
    progress: str | None
    progress_at: datetime | None
    checkpoint: Any = field(repr=False)
    spent: float
    budget: float | None
    result: Any = field(repr=False)
    attempts: list[Attempt]
    actions: list[Action]
    parents: list[str]
    origin: str | None
    """The task that this one follows up."""
    enqueued_at: datetime
    heartbeat_at: datetime | None
    finished_at: datetime | None
    run_id: str = ""
    spawner: str | None = None
    """The task whose subtask this is."""
    tenant: str | None = None
    weights: dict[str, int] = field(default_factory=dict)
    """How much the task takes of each of its needs. Weights of 1 are left out."""
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    expires_at: datetime | None = None
    """When it is cancelled, unless it has started by then."""
    hold: Hold | None = None
    """Set while it is held for a fix."""
    needs_from_step: bool = False
    """A step has been undone, or the handler completed a step after the failure that ended it. A
    plain retry would then be unsafe, so only `retry(from_step=...)` is accepted."""
    unread_signals: int = 0
    """How many signals were sent to it and not received."""
    keep: bool = True
    """If false, it stores no result, and is erased once it has completed and nothing needs it."""
    trimmed: bool = False
    """Retention has removed its arguments, steps, stream and output, so it cannot be retried."""
    submitted_by: str | None = None
    """Who submitted it from the CLI, the console or MCP."""
    discarded: bool = False
    """Its spawner was retried from the step that spawned it, or an earlier one."""
    sequence: str | None = None
    undoes: str | None = None
    """If it is an undo: the task whose step it undoes."""
    undoing: str | None = None
    """Its undo that is under way."""
    undos_left: int = 0
    """How many undos are still to be enqueued if it fails for good or is cancelled."""
    abandoned: bool = False
    """It has ended for good, with no undo or `on_failure` handler. No retry is accepted."""


@dataclass(frozen=True)
class Signal:
    """What `task.send` sent."""

    name: str
    value: Any


@dataclass(frozen=True)
class Answer:
    """A person's answer to `ctx.ask`. It is true if they approved."""

    approved: bool
    note: str | None

    def __bool__(self) -> bool:
        return self.approved


@dataclass(frozen=True, kw_only=True)
class Step:
    """Something that a handler has stored, so that a replay finds it.

    `kind` is step, spawn, result, wait_for, receive, ask, sleep or changed. A wait that is not over
    has no `ended_at`. A call that failed or was cancelled, and that the handler went on from, has
    an `error`.
    """

    name: str
    kind: str
    result: Any
    error: str | None
    cost: float
    attempt: int
    started_at: datetime
    ended_at: datetime | None
    key: str | int | float | None = None
    """The `key` that the handler gave the call."""
    about: Any = None
    """The data that a question was about."""
    number: int = 0
    """Its place among the task's steps, from 1. A forgotten step's number is never used again."""
    in_doubt: bool = False
    """It has `once`, and was cut short, so nobody knows whether it had its effect."""
    undo: str | None = None
    """The name of the handler that undoes it."""
    undo_task: str | None = None
    """The id of its undo, once that has been enqueued."""
    failures: int = 0
    """How many of its tries have failed, if it has `max_failures`. While more are to come, it has
    the last one's `error`, and no `ended_at`."""
    max_failures: int | None = None
    """Set from its first failure, as is `error_kind`, the name of the last failure's class."""
    error_kind: str | None = None


@dataclass(frozen=True, kw_only=True)
class StreamEntry:
    """One entry of a task's stream. Its `kind` says what its `value` is:

    emit, output   what the handler emitted; text that it printed
    question       a dict with the question's `id`, `text`, `about` and `until`
    answer         a dict with that `id`, `approved` and `note`
    attempt        an attempt began. The earlier entries after this cursor no longer count.
    gap            None. Entries here are no longer stored.
    """

    cursor: int
    """Pass it as `after` to go on from here."""
    attempt: int
    kind: str
    value: Any
    at: datetime


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """A run as it was at one instant. `state` is running, completed, failed or cancelled."""

    id: str
    state: str
    counts: dict[str, int]
    """How many of its stored tasks are in each state."""
    spent: float
    budget: float | None
    trimmed: bool = False
    """Retention has trimmed the run's tasks; see `TaskInfo.trimmed`."""
