"""Following a task's stream. lua/storage/streams.lua has its format."""

from __future__ import annotations

import codecs
import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from rtq._core import units, values
from rtq._core.models import StreamEntry
from rtq._store import tasks
from rtq._store.ops import AwaitEnd, Op, Run, split_row

_CURSORS_PER_ATTEMPT = 2**32
_SILENCE_SECONDS = 2.0
_Decoder = codecs.getincrementaldecoder("utf-8")


class Follower:
    """The entries after a cursor. Run `next_entries` until `done`."""

    def __init__(self, id: str, after: object) -> None:
        self.done = False
        self._id = id
        # A cursor often comes back as text, from a URL or a header.
        if isinstance(after, str) and after.isascii() and after.isdigit() and len(after) < 20:
            after = int(after)
        self._cursor = 0 if after is None else units.whole("after", after, 0, 2**53)
        self._starts: dict[int, datetime] = {}
        self._decoder = _Decoder("replace")  # A character may be split between rows.
        self._is_in_gap = False
        self._heard_at = -math.inf

    def next_entries(self) -> Op[list[StreamEntry]]:
        """Waits until there are some, or the task has finished."""
        hint = AwaitEnd(self._id, or_streams=True)
        return tasks.until(self._look, lambda found: bool(found) or self.done, hint, math.inf)

    def _look(self) -> Op[list[StreamEntry]]:
        """Hints are asked for again after a silence, in case a failover has lost the request."""
        if time.monotonic() > self._heard_at + _SILENCE_SECONDS:
            yield from tasks.catch_up([self._id])
            yield Run("watch_stream", [self._id])
        entries = yield from self.read()
        self._heard_at = time.monotonic()
        return entries

    @property
    def _attempt(self) -> int:
        return self._cursor // _CURSORS_PER_ATTEMPT

    def read(self) -> Op[list[StreamEntry]]:
        """The next of those that are stored now, if any."""
        entries: list[StreamEntry] = []
        while not entries:
            reply = yield from tasks.look_up(self._id, Run("read_stream", [self._id, self._cursor]))
            if reply["attempt"] > max(self._starts, default=self._attempt):
                attempts = (yield from tasks.info(self._id)).attempts
                self._starts = {each.number: each.started_at for each in attempts}
            entries += self._gap_up_to(reply.get("trimmed", 0))
            for row in reply["rows"]:
                entries += self._entries_of(*split_row(row))
            if "more" not in reply:
                entries += self._starts_up_to(reply["attempt"])
                self.done = "finished" in reply
                break
        return entries

    def _entry(self, cursor: int, kind: str, value: Any, at: datetime | None) -> StreamEntry:
        self._cursor, self._is_in_gap = cursor, kind == "gap"
        at = at or datetime.now(UTC)
        return StreamEntry(cursor=cursor, attempt=self._attempt, kind=kind, value=value, at=at)

    def _starts_up_to(self, attempt: int) -> Iterator[StreamEntry]:
        """These are not stored, so a task that emits nothing pays nothing."""
        for number in range(self._attempt + 1, attempt + 1):
            self._decoder.reset()
            cursor = number * _CURSORS_PER_ATTEMPT
            yield self._entry(cursor, "attempt", None, self._starts.get(number))

    def _gap_up_to(self, cursor: int) -> Iterator[StreamEntry]:
        if cursor > self._cursor and not self._is_in_gap:
            yield self._entry(cursor, "gap", None, None)
        self._cursor = max(self._cursor, cursor)

    def _entries_of(self, fields: dict[str, str], body: bytes) -> Iterator[StreamEntry]:
        last, at = int(fields["cursor"]), units.from_ms(int(fields["at"]))
        first = last - int(fields["count"]) + 1
        yield from self._starts_up_to(last // _CURSORS_PER_ATTEMPT)
        yield from self._gap_up_to(first - 1)
        if fields["kind"] == "emit":
            for cursor, value in enumerate(values.decode_all(body), first):
                if cursor > self._cursor:
                    yield self._entry(cursor, "emit", value, at)
        elif fields["kind"] == "output" and body:
            if len(body) < int(fields["length"]) and not self._is_in_gap:
                yield self._entry(self._cursor, "gap", None, at)
            yield self._entry(last, "output", self._decoder.decode(body), at)
        else:  # Output that is no longer stored, or a kind that only a later release knows.
            yield from self._gap_up_to(last)
