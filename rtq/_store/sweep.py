"""Going through tasks in small pieces, for a search that may have to look at millions."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from rtq._connections.ops import Op, Script, text
from rtq._store import stored
from rtq._store.listing import Listing, Position


class Sweep(Listing):
    """A listing that gives only ids, so that the caller chooses how much of each task to read.

    Look at the `upcoming` ids, and call `pass_one` for each that has been dealt with.
    """

    _scanned = 0
    _position: Position | None = None

    @property
    def passed(self) -> int:
        """About how many tasks the sweep has gone past, whether they matched or not."""
        return self._scanned - len(self._found)

    @property
    def cursor(self) -> str | None:
        """Where a later sweep should begin, or None if this one is done."""
        if self._found and self._position:
            return self._position.cursor()
        return self._sources[0].cursor() if self._sources else None

    def upcoming(self, count: int) -> Op[list[str]]:
        """Up to `count` of the next ids, from one call at most. Only `done` tells the end."""
        if not self._found:
            self._position = self._sources[0]
            yield from self._scan()
            self._scanned += len(self._found)
        return [id for id, _ in islice(self._found, count)]

    def pass_one(self) -> None:
        _, self._position = self._found.popleft()

    def _matches(self, lane: str) -> bool:
        matches = super()._matches(lane)
        self._scanned += not matches
        return matches

    def _is_newest_first(self, index: str) -> bool:
        """List children before their parents. Otherwise a bulk cancel would cancel a parent in one
        piece, and so fail the children that a later piece was to cancel."""
        return index == "blocked" or super()._is_newest_first(index)


class Brief(NamedTuple):
    """The fields of a task that a search needs. A field that the task lacks is empty."""

    payload: bytes
    state: str
    reason: str
    cause: str
    place: str
    """The index that lists it, such as "held". Empty if its state implies the index."""
    suspended: str
    tenant: str
    enqueued_at: str
    finished_at: str
    lane: str
    sequence: str


def briefs(ids: Sequence[str], *, with_payloads: bool) -> Op[list[Brief | None]]:
    """The briefs of the first `ids`, as many as fit one call. A missing task gives None."""
    flat = yield Script("read_briefs", [int(with_payloads), *ids])
    payloads = yield from stored.load_for_report(flat[1::2])
    return [
        Brief(payload, *text(line).split("\n")) if line else None
        for line, payload in zip(flat[::2], payloads, strict=True)
    ]
