"""Events by topic, in pages from the newest back."""

from __future__ import annotations

import re

from rtq._connections.ops import Op
from rtq._core import units
from rtq._models.fleet import Event
from rtq._store import fleet

TOPICS = ("task", "run", "sequence", "approval", "breaker", "limit", "queue", "worker", "schedule")

_READ_AT_ONCE = 500
# The topic of any other kind is its first word.
_TOPICS_OF = {
    "task_approved": ("approval", "task"),
    "task_rejected": ("approval", "task"),
    "tasks_held": ("task",),
    "dependants_failed": ("task",),
    "record_lost": ("task",),
    "signals_unread": ("task",),
    "limits_set": ("limit",),
    "limits_cleared": ("limit",),
    "no_worker": ("queue",),
    "data_lost": ("worker",),
    "tick_skipped": ("schedule",),
}


def topics(event: Event) -> tuple[str, ...]:
    return _TOPICS_OF.get(event.kind, (event.kind.split("_")[0],))


def page(topic: str | None, before: str | None, count: int) -> Op[tuple[list[Event], bool]]:
    """Up to `count` events before an id, newest first, and whether there are older ones.

    A rare topic makes this read every event, of which Redis keeps about 10,000.
    """
    if before and not re.fullmatch(r"[1-9][0-9]{0,17}-[0-9]{1,18}", before):
        raise units.refuse("before", "the id of an event", before)
    found: list[Event] = []
    size = _READ_AT_ONCE if topic else count + 1
    while len(found) <= count and (read := (yield from fleet.events_before(before, size))):
        found += (event for event in read if not topic or topic in topics(event))
        before = read[-1].id
    return found[:count], len(found) > count
