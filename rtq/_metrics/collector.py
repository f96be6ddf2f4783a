"""The fleet's metrics, read from Redis at each scrape. See docs/reference/monitoring.md."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, product
from typing import NamedTuple, TypeVar

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from rtq._connections.address import Address
from rtq._connections.link import Link
from rtq._connections.ops import Op
from rtq._core.errors import Error, ErrorReply, Forbidden, RedisFull, Unavailable, WritesRefused
from rtq._models.fleet import Fleet, Memory, QueueInfo
from rtq._models.tasks import Outcome, Reason, State
from rtq._store import checks
from rtq._store import fleet as store

T = TypeVar("T")

# lua/storage/counters.lua has the same three.
BUCKETS_MS = (10, 100, 1000, 5000, 30000, 120000, 600000, 1800000, 3600000, 14400000)
MAX_LABELS = 50
OTHER = "(other)"

_FAILURE_REASONS = [reason for reason in Reason if reason != Reason.EXPIRED]
_TICK_RESULTS = ("fired", "skipped")
_CAUSES = ("disk", "memory", "read_only", "replicas")
# Two tries must fit in a scrape's timeout, which is often five seconds.
_SILENCE_SECONDS = 2.0


def _labels(taken: set[str], names: Iterable[str]) -> dict[str, str]:
    """Each name's label. The Lua has given labels to the names in `taken`. Other names get one
    while there are fewer than `MAX_LABELS`, and the rest share `OTHER`."""
    spare = sorted(set(names) - taken)
    own = taken | set(spare[: max(MAX_LABELS - len(taken), 0)])
    return {name: name if name in own else OTHER for name in (*sorted(taken), *spare)}


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    help: str,
    value: Callable[..., float],
    **labels: Iterable[str],
) -> Metric:
    """A sample for each combination of the labels' values, for which `value` is called.

    Every series must exist from the start, or `increase` would miss its first event.
    """
    family = kind(f"rtq_{name}", help, labels=list(labels))
    for values in product(*labels.values()):
        family.add_metric([*map(str, values)], value(*values))
    return family


_gauge, _counter = partial(_family, GaugeMetricFamily), partial(_family, CounterMetricFamily)


def _single(name: str, help: str, value: float) -> Metric:
    return GaugeMetricFamily(f"rtq_{name}", help, value)


def _queue_gauges(groups: dict[str, list[QueueInfo]]) -> Iterator[Metric]:
    """`groups` has the queues of each label."""
    gauge = partial(_gauge, queue=groups)
    yield gauge(
        "tasks",
        "Stored tasks by state.",
        lambda label, state: sum(queue.counts[state] for queue in groups[label]),
        state=State,
    )
    yield gauge(
        "tasks_held",
        "Ready tasks that cannot be claimed, by what they wait for.",
        lambda label, by: sum(queue.held[by] for queue in groups[label]),
        by=("breaker", "fix", "limit", "no_worker", "paused"),
    )
    yield gauge(
        "tasks_suspended",
        "Pending tasks whose handlers wait, by what for.",
        lambda label, what: sum(queue.suspended[what] for queue in groups[label]),
        waiting_for=("backoff", "budget", "needs", "question", "signal", "sleep", "task"),
    )
    yield gauge(
        "steps_waiting",
        "Steps that cannot start yet, by what they wait for.",
        lambda label, by: sum(queue.waiting_steps[by] for queue in groups[label]),
        by=("breaker", "budget", "limit"),
    )
    yield gauge(
        "tasks_awaiting_fix",
        "Tasks that are held for a fix: their code no longer fits, or workers lack their key.",
        lambda label: sum(queue.awaiting_fix for queue in groups[label]),
    )
    yield gauge(
        "oldest_ready_age_seconds",
        "How long the oldest ready task has waited.",
        lambda label: max((queue.oldest_ready_seconds for queue in groups[label]), default=0),
    )
    yield gauge(
        "queue_paused",
        "1 while the queue is paused.",
        lambda label: any(queue.paused for queue in groups[label]),
    )


def _queue_counters(fleet: Fleet, labels: list[str]) -> Iterator[Metric]:
    stored, counter = Counter(fleet.metrics), partial(_counter, queue=labels)

    def total(*metric: str, scale: float = 1) -> Callable[..., float]:
        return lambda label, *detail: stored[label, *metric, *detail] / scale

    orphans, spent = total("attempts", "orphaned"), total("spent_millionths", scale=1e6)
    yield counter("tasks_enqueued", "Tasks created.", total("enqueued"))
    yield counter("attempts", "Attempts ended, by outcome.", total("attempts"), outcome=Outcome)
    yield counter(
        "tasks_failed", "Final failures, by reason.", total("failures"), reason=_FAILURE_REASONS
    )
    yield counter("tasks_expired", "Tasks cancelled for not starting in time.", total("expired"))
    yield counter("orphans", "Attempts reaped after their heartbeat stopped.", orphans)
    yield counter("spent", "The sum of spends and steps' costs.", spent)
    yield counter("schedule_ticks", "Ticks of schedules.", total("ticks"), result=_TICK_RESULTS)
    for name, help in (
        ("wait", "Time from ready to claimed."),
        ("run", "Time from claimed to ended."),
    ):
        family = HistogramMetricFamily(f"rtq_attempt_{name}_seconds", help, labels=["queue"])
        for label in labels:
            counts = accumulate(stored[label, name, str(bound)] for bound in (*BUCKETS_MS, "inf"))
            bounds = (*(str(ms / 1000) for ms in BUCKETS_MS), "+Inf")
            family.add_metric(
                [label], list(zip(bounds, counts, strict=True)), stored[label, name, "sum"] / 1000
            )
        yield family


def _by_handler(fleet: Fleet, published: Iterable[tuple[str, str]]) -> Iterator[Metric]:
    """`published` has each published handler with its queue's label, so that it has series before
    its first attempt. The labels are for such pairs, or the series would be their product."""
    stored = {key: f"{key[0]} {key[2]}" for key in fleet.handler_metrics}
    taken = set(map(" ".join, fleet.handler_labels))
    label_of = _labels(taken, [*stored.values(), *map(" ".join, published)])
    series = {
        pair: (pair.split(" ")[0], OTHER) if label == OTHER else tuple(pair.split(" "))
        for pair, label in label_of.items()
    }
    totals = Counter[tuple[str, ...]]()
    for key, pair in stored.items():
        totals[*series[pair], key[1], key[3]] += fleet.handler_metrics[key]
    for name, help, metric, label, details in (
        ("attempts", "Attempts ended, by handler.", "attempts", "outcome", list(Outcome)),
        ("tasks_failed", "Final failures, by handler.", "failures", "reason", _FAILURE_REASONS),
    ):
        family = CounterMetricFamily(
            f"rtq_handler_{name}", help, labels=["queue", "handler", label]
        )
        for labels, detail in product(sorted(set(series.values())), details):
            family.add_metric([*labels, str(detail)], totals[*labels, metric, str(detail)])
        yield family
    handlers = {handler for _, handler in series.values()} | {OTHER}
    held = Counter(
        name if name in handlers else OTHER for each in fleet.held_builds for name in each.handlers
    )
    help = "Builds with live workers that are held for the handler."
    yield _gauge("builds_held", help, held.__getitem__, handler=sorted(handlers))


def _breakers(fleet: Fleet) -> Iterator[Metric]:
    label_of = _labels(fleet.resource_labels, fleet.declared_resources)
    labels = sorted({OTHER, *label_of.values()})
    yield _gauge(
        "breakers",
        "Breakers that are not closed.",
        lambda label, state: fleet.tripped[label, state],
        resource=labels,
        state=("open", "probing"),
    )
    yield _counter(
        "breaker_openings",
        "Times that a breaker opened or reopened.",
        lambda label: fleet.metrics.get((label, "openings"), 0),
        resource=labels,
    )


def _limits(fleet: Fleet) -> Iterator[Metric]:
    family = partial(GaugeMetricFamily, labels=["resource", "kind"])
    help = "A declared resource's concurrency, or its rate or budget for one period."
    sizes = family("rtq_resource_limit", help)
    uses = family("rtq_resource_used", "How much of that limit is in use.")
    for resource in fleet.resources:
        for limit in resource.limits:
            sizes.add_metric([resource.name, limit.kind], limit.limit)
            if limit.used is not None:
                uses.add_metric([resource.name, limit.kind], limit.used)
    yield from (sizes, uses)


def _memory(memory: Memory) -> Iterator[Metric]:
    for name, help, value in (
        ("redis_memory_used_bytes", "The memory that counts towards maxmemory.", memory.used_bytes),
        ("redis_memory_max_bytes", "Redis's maxmemory, if it has one.", memory.max_bytes),
        ("finished_bytes", "The size of completed and cancelled runs.", memory.finished_bytes),
        ("failed_bytes", "The size of failed runs.", memory.failed_bytes),
        ("retention_size_bytes", "The cap on rtq_finished_bytes.", memory.retention_bytes),
    ):
        if value is not None:
            yield _single(name, help, value)


class _Scrape(NamedTuple):
    fleet: Fleet
    queue_of: dict[str, str]
    """The queue of each published handler."""
    runnable: dict[str, int]


def _scrape() -> Op[_Scrape]:
    fleet, published = (yield from store.snapshot()), (yield from store.handlers())
    queue_of = {each.name: each.queue for each in published}
    return _Scrape(fleet, queue_of, (yield from store.runnable()))


def _families(fleet: Fleet, queue_of: dict[str, str], runnable: dict[str, int]) -> Iterator[Metric]:
    overdue = fleet.overdue_schedules
    queue_names = [*(queue.name for queue in fleet.queues), *overdue, *runnable]
    label_of = _labels(fleet.queue_labels, queue_names)
    groups = {label: list[QueueInfo]() for label in label_of.values()}
    for queue in fleet.queues:
        groups[label_of[queue.name]].append(queue)
    if len(fleet.queue_labels) >= MAX_LABELS:
        groups.setdefault(OTHER, [])
    yield from _queue_gauges(groups)
    yield _gauge(
        "tasks_runnable",
        "Tasks that more workers could start now.",
        lambda label: sum(count for name, count in runnable.items() if label_of[name] == label),
        queue=groups,
    )
    yield _single("handlers_paused", "Handlers that are paused.", len(fleet.paused_handlers))
    yield from _queue_counters(fleet, list(groups))
    yield from _by_handler(
        fleet, [(label_of[queue], name) for name, queue in queue_of.items() if queue in label_of]
    )
    yield _gauge(
        "schedules_overdue",
        "Schedules with a tick that should have fired.",
        lambda label: sum(count for queue, count in overdue.items() if label_of[queue] == label),
        queue=groups,
    )
    yield _single("tasks_retrying", "Unfinished tasks whose last attempt failed.", fleet.retrying)
    yield from _breakers(fleet)
    yield from _limits(fleet)
    yield from _memory(fleet.memory)
    slots, busy = sum(w.slots for w in fleet.workers), sum(w.busy for w in fleet.workers)
    by_state = {"busy": busy, "free": max(slots - busy, 0)}
    yield _single(
        "tasks_awaiting_approval", "Tasks that wait for a person.", fleet.awaiting_approval
    )
    yield _single("workers", "Live workers.", len(fleet.workers))
    yield _gauge("worker_slots", "Slots of live workers.", by_state.__getitem__, state=by_state)


class FleetCollector(Collector):
    def __init__(self, address: Address, namespace: str) -> None:
        # A scrape must report an outage at once, rather than wait for it to end.
        hasty = replace(address, timeout=min(address.timeout, _SILENCE_SECONDS))
        self._link = Link(hasty, namespace, patience=0.1)

    def describe(self) -> list[Metric]:
        """Without this, registering the collector would contact Redis."""
        return []

    def collect(self) -> Iterator[Metric]:
        scrape, problem = self._read(_scrape())
        up = isinstance(problem, WritesRefused | RedisFull | None)
        yield _single("redis_up", "1 if Redis answered this scrape.", up)
        if up:
            cause = "memory" if isinstance(problem, RedisFull) else getattr(problem, "cause", None)
            yield _gauge(
                "redis_writes_refused",
                "1 while Redis answers and refuses writes, by cause.",
                lambda each: each == cause,
                cause=_CAUSES,
            )
        if up and scrape:
            yield from _families(*scrape)

    def health(self) -> tuple[bool, str]:
        """Whether workers can work, and what there is to say about it."""
        _, problem = self._read(store.now_ms())
        if problem is None:
            return True, "ok"
        if isinstance(problem, RedisFull):  # Only workers can drain the queue, so keep them up.
            return True, f"new tasks are refused: {problem}"
        if isinstance(problem, WritesRefused):
            return False, str(problem)
        if isinstance(problem, Unavailable):
            return False, "Redis does not answer"
        return False, "Redis answers with an error, which `rtq doctor` shows"

    def _read(self, op: Op[T]) -> tuple[T | None, Error | None]:
        """What `op` reads, if it can, and what is wrong with the server, if anything."""
        value = None
        try:
            value = self._link.run(op)
            with suppress(Forbidden, ErrorReply):  # An exporter's user may be allowed only to read.
                self._link.run(checks.try_writing(self._link.prefix))
        except Error as error:
            return value, error
        return value, None
