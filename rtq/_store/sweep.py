"""Going through tasks a little at a time, for a search that may have to pass over millions."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from rtq._connections.ops import Op, Script, text
from rtq._core import units
from rtq._store.listing import Listing, Position

_POSITION = re.compile(
    r"""(lanes|run)\n.*\n\d{0,18}\n.*
      | (blocked|unapproved|suspended|held|gated|running|failed|cancelled|completed|kept|asking)
        \n\n(\n|\d{1,18}\n[0-9a-f]{12}\ .*)""",
    re.VERBOSE | re.ASCII,
)


def position_of(cursor: str) -> Position:
    """Unlike a cursor of `rtq list`, this may point at the very start of an index."""
    try:
        parts = json.loads(base64.urlsafe_b64decode(cursor + "=="))
        if _POSITION.fullmatch("\n".join(parts).encode().decode()):
            return Position(*parts)
    except (TypeError, ValueError, RecursionError):
        pass
    raise units.refuse("the cursor", "one that the console gave", cursor)


class Sweep(Listing):
    """The ids that a listing would read whole. Each operation makes one call at most."""

    _scanned = 0
    _position: Position | None = None

    @property
    def passed(self) -> int:
        """About how many tasks it has left behind, whether they matched or not."""
        return self._scanned - len(self._found)

    @property
    def cursor(self) -> str | None:
        """Where to go on from, unless it is done."""
        if self._found and self._position:
            return self._position.cursor()
        return self._sources[0].cursor() if self._sources else None

    def upcoming(self, count: int) -> Op[list[str]]:
        """Up to `count` of the next ids; possibly none, though there are more to come."""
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
        """Children come before their parents, or a cancel in pieces would fail those to come."""
        return index == "blocked" or super()._is_newest_first(index)


class Brief(NamedTuple):
    """What a search needs of a task. What the task lacks is empty."""

    payload: bytes
    state: str
    reason: str
    cause: str
    place: str
    """Its index, if its state does not imply one."""
    suspended: str
    tenant: str
    enqueued_at: str
    finished_at: str
    lane: str


def briefs(ids: Sequence[str], *, with_payloads: bool) -> Op[list[Brief | None]]:
    """Of as many of the first `ids` as one call reads. That of no task is None."""
    flat = yield Script("read_briefs", [int(with_payloads), *ids])
    return [
        Brief(payload, *text(line).split(" ", len(Brief._fields) - 2)) if line else None
        for line, payload in zip(flat[::2], flat[1::2], strict=True)
    ]
