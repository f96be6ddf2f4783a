"""Reading the fleet: queues, workers, breakers and events."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from rtq._core.fleet import BreakerInfo, Event, Fleet, QueueInfo, WorkerInfo
from rtq._core.models import State
from rtq._core.units import from_ms
from rtq._store.ops import Argument, Op, Run, pairs, parse_lane, text


class Lane(NamedTuple):
    lane: str
    size: int
    ready_since: int
    held_by: str


def now_ms() -> Op[int]:
    """The server's time."""
    ms, _ = yield Run("read_hash", ["counts", ""])
    return int(ms)


def lanes() -> Op[list[Lane]]:
    found: dict[str, Lane] = {}  # A scan can meet a lane twice.
    cursor = b"0"
    while True:
        cursor, rows = yield Run("read_lanes", [cursor])
        for lane, size, since, held_by in rows:
            found[text(lane)] = Lane(text(lane), size, since, text(held_by))
        if int(cursor) == 0:
            return list(found.values())


def _breaker(row: Sequence[Any]) -> BreakerInfo:
    name, label, state, cause, opened_at, open_until, probe = row
    return BreakerInfo(
        name=text(name),
        declared_as=text(label),
        state=text(state),
        cause=text(cause) or None,
        opened_at=from_ms(opened_at) if opened_at else None,
        open_until=from_ms(open_until) if open_until else None,
        probe=text(probe) or None,
    )


def breakers(names: Sequence[str]) -> Op[list[BreakerInfo]]:
    return [_breaker(row) for row in (yield Run("read_breakers", ["named", *names]))]


def tripped_breakers() -> Op[list[BreakerInfo]]:
    found: list[BreakerInfo] = []
    while rows := (yield Run("read_breakers", ["tripped", len(found)])):
        found += map(_breaker, rows)
    return list({each.name: each for each in found if each.state != "closed"}.values())


def declared_resources() -> Op[set[str]]:
    _, names = yield Run("read_hash", ["resources"])
    _, patterns = yield Run("read_hash", ["resource_patterns"])
    return {*pairs(names), *pairs(patterns)}


def _worker(row: Sequence[Any]) -> WorkerInfo:
    id, deadline, lease_ms, joined_at, slots, busy, queues, handlers = row
    return WorkerInfo(
        id=text(id),
        queues=text(queues).split(),
        handlers=text(handlers).split(),
        slots=int(slots),
        busy=int(busy),
        joined_at=from_ms(int(joined_at)),
        heartbeat_at=from_ms(int(float(deadline)) - lease_ms),
    )


def snapshot() -> Op[Fleet]:
    reply = yield Run("read_fleet")
    now, counts, metrics, paused, queue_labels, resource_labels, unapproved, worker_rows = reply
    workers = sorted(map(_worker, worker_rows), key=lambda worker: worker.id)
    queues: dict[str, QueueInfo] = {}

    def queue(name: str) -> QueueInfo:
        if name not in queues:
            queues[name] = QueueInfo(
                name=name, paused=False, workers=0, counts=dict.fromkeys(State, 0), held=Counter()
            )
        return queues[name]

    for field, count in pairs(counts).items():
        name, state = field.split(" ")
        queue(name).counts[State(state)] = int(count)
    for name in paused:
        queue(text(name)).paused = True
    for worker in workers:
        for name in worker.queues:
            queue(name).workers += 1
    for lane in (yield from lanes()):
        owner = queue(parse_lane(lane.lane)[0])
        owner.oldest_ready_seconds = max(
            owner.oldest_ready_seconds, (now - lane.ready_since) / 1000
        )
        if lane.held_by:
            owner.held[lane.held_by] += lane.size
    return Fleet(
        now=from_ms(now),
        queues=[queues[name] for name in sorted(queues)],
        workers=workers,
        breakers=(yield from tripped_breakers()),
        awaiting_approval=unapproved,
        metrics={tuple(field.split(" ")): int(count) for field, count in pairs(metrics).items()},
        queue_labels=set(map(text, queue_labels)),
        resource_labels=set(map(text, resource_labels)),
        declared_resources=(yield from declared_resources()),
    )


def events(after: str | None, count: int) -> Op[list[Event]]:
    """The events after an id or, with none, the newest; oldest first."""
    found = []
    for id, flat in (yield Run("read_events", [after or "", count])):
        details = {name: text(value) for name, value in pairs(flat).items()}
        at, kind, subject = (
            from_ms(int(details.pop("at"))),
            details.pop("kind"),
            details.pop("subject"),
        )
        found.append(Event(id=text(id), at=at, kind=kind, subject=subject, details=details))
    return found


def flag_unserved(suspects: set[str]) -> Op[set[str]]:
    """Returns the queues with ready tasks that no live worker can run. Those that were `suspects`
    at the last look too are announced, so a worker's restart goes unmentioned."""
    unserved: Counter[str] = Counter()
    for lane in (yield from lanes()):
        if lane.held_by == "no_worker":
            unserved[parse_lane(lane.lane)[0]] += lane.size
    args: list[Argument] = []
    for queue, count in unserved.items():
        args += queue, count if queue in suspects else 0
    yield Run("flag_unserved", args)
    return set(unserved)


def lease_webhook(digest: str, monitor: str, seconds: float, delivered: str = "") -> Op[str | None]:
    """The last event delivered to a webhook, or None while another monitor serves it."""
    cursor = yield Run("lease_webhook", [digest, monitor, int(seconds * 1000), delivered])
    return text(cursor) if cursor else None
