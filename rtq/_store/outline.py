"""A run's tasks in outline: enough to draw or search a large run without reading each whole."""

from __future__ import annotations

from typing import NamedTuple

from rtq._connections.ops import Op, Script, pairs, text

_PAGE = 250


class Member(NamedTuple):
    """A task of a run. A field that the task lacks is empty text."""

    id: str
    serial: str
    is_pooled: str
    """The task above it counts this one's spending in its own."""
    state: str
    reason: str
    spent: str
    spawner: str
    origin: str
    suspended: str
    """What its handler waits for."""
    place: str
    """Its index, if its state does not imply one."""
    is_discarded: str
    """Its spawner was retried from a step before the spawn."""
    lane: str

    @property
    def name(self) -> str:
        return self.lane.split(" ", 3)[2]

    @property
    def above(self) -> str:
        return self.spawner or self.origin


def page(run: str, after: str = "") -> Op[tuple[list[Member], str | None]]:
    """Tasks after a serial, oldest first, and the serial after which to go on."""
    reply = pairs((yield Script("outline_run", [run, after or 0, _PAGE])))
    lines = filter(None, text(reply["lines"]).split("\n"))
    members = [Member._make(line.split(" ", len(Member._fields) - 1)) for line in lines]
    return members, text(reply["last"]) if "last" in reply else None


def members(run: str) -> Op[list[Member]]:
    found, after = yield from page(run)
    while after:
        more, after = yield from page(run, after)
        found += more
    return found
