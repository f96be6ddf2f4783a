"""Reading a few fields of each task in a run, which is enough to draw or search a large run."""

from __future__ import annotations

import math
from typing import NamedTuple

from rtq._connections.ops import Op, Script, pairs, text

_PAGE = 250


class Member(NamedTuple):
    """A task of a run. A field that the task lacks is empty text."""

    id: str
    serial: str
    is_pooled: str
    """Set if this task's spending is already part of the `spent` of the task `above` it."""
    state: str
    reason: str
    spent: str
    spawner: str
    origin: str
    suspended: str
    """What its handler waits for."""
    place: str
    """The index that lists it, such as "held". Empty if its state implies the index."""
    is_discarded: str
    """Set if its spawner was retried from the step that spawned it, or from an earlier one."""
    lane: str

    @property
    def name(self) -> str:
        return self.lane.split(" ", 3)[2]

    @property
    def above(self) -> str:
        """The task that created this one, as a subtask or as a follow-up."""
        return self.spawner or self.origin


def page(run: str, after: str = "") -> Op[tuple[list[Member], str | None]]:
    """The tasks after the serial `after`, oldest first, and the next page's `after` if any."""
    reply = pairs((yield Script("outline_run", [run, after or 0, _PAGE])))
    lines = filter(None, text(reply["lines"]).split("\n"))
    members = [Member._make(line.split(" ", len(Member._fields) - 1)) for line in lines]
    return members, text(reply["last"]) if "last" in reply else None


def pages(run: str, after: str, enough: float) -> Op[tuple[list[Member], str | None]]:
    """As `page`, but it reads on until it has `enough` tasks, or the run has no more."""
    found, last = yield from page(run, after)
    while last and len(found) < enough:
        more, last = yield from page(run, last)
        found += more
    return found, last


def members(run: str) -> Op[list[Member]]:
    return (yield from pages(run, "", math.inf))[0]
