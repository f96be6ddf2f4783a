"""Reading the fleet: queues, workers, handlers, breakers and events."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from rtq._calls.published import HandlerInfo
from rtq._codec.keys import Keys
from rtq._connections.ops import Op, Script, chunks, pairs, read_hash, text
from rtq._core.units import from_ms
from rtq._models.fleet import BreakerInfo, Event, Fleet, QueueInfo, WorkerInfo
from rtq._models.tasks import State, known
from rtq._store import limits, memory_use
from rtq._store import stored as stored_values
from rtq._store.sealing import opened_text

_RESOURCES_READ = 50
_COPIED = "(copied)"  # It is no handler; see lua/storage/completions.lua.


def now_ms() -> Op[int]:
    """The server's time."""
    return (yield from read_hash("counts", [""])).now


def busy_queues() -> Op[set[str]]:
    """The queues that have ready tasks."""
    fields = (yield from read_hash("counts")).fields
    return {field.split(" ")[0] for field in fields if field.endswith(" ready")}


def _read_breakers(*args: str | int) -> Op[list[BreakerInfo]]:
    rows, keys = (yield Script("read_breakers", args)), (yield from stored_values.keys())
    return [_breaker(pairs(each), keys) for each in rows]


def _breaker(row: dict[str, Any], keys: Keys) -> BreakerInfo:
    return BreakerInfo(
        name=text(row["name"]),
        declared_as=text(row["declared_as"]),
        state=text(row["state"]),
        cause=text(row["cause"]) if "cause" in row else None,
        opened_at=from_ms(row["opened_at"]) if "opened_at" in row else None,
        open_until=from_ms(row["open_until"]) if "open_until" in row else None,
        probe=text(row["probe"]) if "probe" in row else None,
        probe_error=text(opened_text(row["call_error"], keys)) if "call_error" in row else None,
        next_probe_call=from_ms(row["next_call_at"]) if "next_call_at" in row else None,
        handlers=sorted(text(row.get("handlers", b"")).split()),
        build=text(row["build"]) if "build" in row else None,
    )


def breakers(names: Sequence[str]) -> Op[list[BreakerInfo]]:
    found: list[BreakerInfo] = []
    for chunk in chunks(names):
        found += yield from _read_breakers("named", *chunk)
    return found


def tripped_breakers(limit: float = math.inf) -> Op[list[BreakerInfo]]:
    """The breakers that are not closed, the longest tripped first. It stops at about `limit`."""
    found: list[BreakerInfo] = []
    while len(found) < limit and (more := (yield from _read_breakers("tripped", len(found)))):
        found += more
    return list({each.name: each for each in found if each.state != "closed"}.values())


def held_builds() -> Op[list[BreakerInfo]]:
    """The latest holds of the builds that have live workers."""
    found = yield from _read_breakers("builds")
    return sorted((each for each in found if each.state != "closed"), key=lambda each: each.name)


class BreakerLoad(NamedTuple):
    ready: int
    """How many ready tasks need the resource."""
    steps: int
    """How many steps wait for it."""
    is_partial: bool
    """There were too many lanes to count them all, so `ready` may be too low."""
    opened_by: str | None
    """The task whose error opened the breaker."""


def breaker_loads(names: Sequence[str]) -> Op[dict[str, BreakerLoad]]:
    found: list[BreakerLoad] = []
    for chunk in chunks(names):
        for row in map(pairs, (yield Script("read_breaker_loads", chunk))):
            opened_by = text(row["opened_by"]) if "opened_by" in row else None
            found.append(BreakerLoad(row["ready"], row["steps"], "is_partial" in row, opened_by))
    return dict(zip(names, found, strict=True))


def declared_resources() -> Op[set[str]]:
    names = yield from read_hash("resources")
    patterns = yield from read_hash("resource_patterns")
    return {*names.fields, *patterns.fields}


def workers() -> Op[list[WorkerInfo]]:
    reply = pairs((yield Script("read_workers")))
    groups = {group["id"]: group for group in map(pairs, reply["groups"])}
    found = []
    for row in map(pairs, reply["workers"]):
        group = groups.get(row["group"], {})
        info = WorkerInfo(
            id=text(row["id"]),
            version=text(row["version"]),
            build=text(row["build"]) if "build" in row else None,
            queues=[*map(text, group.get("queues", ()))],
            handlers=[*map(text, group.get("handlers", ()))],
            slots=int(row["slots"]),
            busy=row["busy"],
            joined_at=from_ms(int(row["joined_at"])),
            heartbeat_at=from_ms(row["heartbeat_at"]),
        )
        found.append(info)
    return sorted(found, key=lambda worker: worker.id)


def handlers() -> Op[list[HandlerInfo]]:
    """All published handlers, by name. A handler stays listed after its last worker stops."""
    found = (yield from read_hash("handlers")).fields
    return [HandlerInfo.decode(name, found[name]) for name in sorted(found)]


def _queues(reply: dict[str, Any], live: Sequence[WorkerInfo]) -> list[QueueInfo]:
    queues: dict[str, QueueInfo] = {}

    def queue(name: str) -> QueueInfo:
        if name not in queues:
            queues[name] = QueueInfo(
                name=name,
                paused=False,
                workers=0,
                counts=dict.fromkeys(State, 0),
                held=Counter(),
                suspended=Counter(),
            )
        return queues[name]

    for field, count in pairs(reply["counts"]).items():
        name, state = field.split(" ")
        queue(name).counts[known(State, state)] = int(count)
    for field, count in pairs(reply["suspended"]).items():
        name, waiting_for = field.split(" ")
        queue(name).suspended[waiting_for] = int(count)
    for field, count in pairs(reply["step_counts"]).items():
        name, held_by = field.split(" ")
        queue(name).waiting_steps[held_by] = int(count)
    for name, count in pairs(reply["awaiting_fix"]).items():
        queue(name).awaiting_fix = int(count)
    for name in reply["paused"]:
        queue(text(name)).paused = True
    for worker in live:
        for name in worker.queues:
            queue(name).workers += 1
    for row in map(pairs, reply["queues"]):
        info = queue(text(row["name"]))
        info.oldest_ready_seconds = max(reply["now"] - row["ready_since"], 0) / 1000
        info.held.update(pairs(row["held"]))
    return [queues[name] for name in sorted(queues)]


def _metrics(flat: Sequence[Any]) -> tuple[dict[tuple[str, ...], int], dict[tuple[str, ...], int]]:
    """The totals, and the parts of them that name a handler; see lua/storage/counters.lua."""
    totals, parts = Counter[tuple[str, ...]](), dict[tuple[str, ...], int]()
    for field, count in pairs(flat).items():
        match tuple(field.split(" ")):
            case label, metric, handler, detail:
                if handler != _COPIED:
                    parts[label, metric.removesuffix("_of"), handler, detail] = int(count)
                if detail == "completed":
                    totals[label, metric, detail] += int(count)
            case key:
                totals[key] += int(count)
    return dict(totals), parts


def snapshot() -> Op[Fleet]:
    reply, live = pairs((yield Script("read_fleet"))), (yield from workers())
    tripped = Counter(
        {
            (text(row["label"]), state): row[state]
            for row in map(pairs, reply["tripped"])
            for state in ("open", "probing")
        }
    )
    (metrics, handler_metrics), queues = _metrics(reply["metrics"]), _queues(reply, live)
    declared = yield from declared_resources()
    return Fleet(
        now=from_ms(reply["now"]),
        queues=queues,
        workers=live,
        breakers=(yield from tripped_breakers(limit=1)) if tripped else [],
        tripped=tripped,
        paused_handlers=dict(sorted(pairs(reply["paused_handlers"]).items())),
        awaiting_approval=reply["unapproved"] + sum(q.suspended["question"] for q in queues),
        metrics=metrics,
        handler_metrics=handler_metrics,
        handler_labels={tuple(text(each).split(" ")) for each in reply["handler_labels"]},
        held_builds=(yield from held_builds()) if "any_held_builds" in reply else [],
        retrying=reply["retrying"],
        overdue_schedules=pairs(reply["overdue_schedules"]),
        queue_labels=set(map(text, reply["queue_labels"])),
        resource_labels=set(map(text, reply["resource_labels"])),
        declared_resources=declared,
        resources=(yield from limits.read(sorted(declared)[:_RESOURCES_READ])),
        memory=(yield from memory_use.read()),
    )


def runnable() -> Op[dict[str, int]]:
    """For each queue that may have any, how many tasks more workers could start now."""
    return pairs((yield Script("read_runnable")))


def _event(id: bytes, flat: Sequence[Any]) -> Event:
    details = {name: text(value) for name, value in pairs(flat).items()}
    at, kind, subject = (details.pop(name) for name in ("at", "kind", "subject"))
    return Event(id=text(id), at=from_ms(int(at)), kind=kind, subject=subject, details=details)


def events(after: str | None, count: int) -> Op[list[Event]]:
    """The events after an id, or the newest if `after` is None. They are listed oldest first."""
    if not after:
        return (yield from events_before(None, count))[::-1]
    return [_event(*row) for row in (yield Script("read_events", ["after", after, count]))]


def events_before(id: str | None, count: int) -> Op[list[Event]]:
    """The events before an id, or the newest if `id` is None. They are listed newest first."""
    return [_event(*row) for row in (yield Script("read_events", ["before", id or "", count]))]


def flag_unserved(suspects: set[str]) -> Op[set[str]]:
    """Returns the queues that have ready tasks and no live worker for them.

    An event is written only for those in `suspects`, the result of the previous call. So a worker
    that is merely restarting causes no event.
    """
    return set(map(text, (yield Script("flag_unserved", sorted(suspects)))))


def lease_webhook(digest: str, monitor: str, seconds: float, delivered: str = "") -> Op[str | None]:
    """The last event delivered to a webhook, or None while another monitor serves it."""
    cursor = yield Script("lease_webhook", [digest, monitor, int(seconds * 1000), delivered])
    return text(cursor) if cursor else None
