"""Following a task's stream. lua/storage/stream_rows.lua has the format of its rows."""

from __future__ import annotations

import codecs
import heapq
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple

from rtq._codec import values
from rtq._codec.envelopes import REFERENCE
from rtq._codec.errors import BlobsUnavailable
from rtq._codec.keys import Keys
from rtq._connections.ops import AwaitEnd, Op, Script, Sleep, split_row
from rtq._core import units
from rtq._core.errors import TaskNotFound
from rtq._models.tasks import StreamEntry
from rtq._store import sealing, stored, tasks
from rtq._store.rows import time_or_none
from rtq._store.step_rows import StepRow

CURSORS_PER_ATTEMPT = 2**32
_PARTS = ("rows", "printed", "marks")
_BLOBS_PER_PAGE = 8
_SILENCE_SECONDS = 2.0
_Decoder = codecs.getincrementaldecoder("utf-8")


class _Write(NamedTuple):
    """What one write added to a stream: a number of `entries`. `cursor` is that of the last."""

    cursor: int
    entries: int
    kind: str
    at_ms: int
    body: bytes
    lacks_start: bool = False
    """The start of this output, which release 1.1 stored, has since been dropped."""


def _writes_in(rows: Iterable[bytes]) -> Iterator[_Write]:
    for fields, body in map(split_row, rows):
        kind, at_ms = fields["kind"].removeprefix("scattered_"), int(fields["at"])
        if "pieces" not in fields:
            lacks_start = len(body) < int(fields.get("length", 0))
            yield _Write(
                int(fields["cursor"]), int(fields["count"]), kind, at_ms, body, lacks_start
            )
            continue
        cursor, end = int(fields["first"]) - 1, 0
        for piece in fields["pieces"].split(" "):
            numbers = [*map(int, piece.split(","))]
            # A piece may leave out its last two numbers, which are then 0 and 1.
            ms, length, skipped, count = (*numbers, *(0, 1)[len(numbers) - 2 :])
            cursor, at_ms, end = cursor + skipped + count, at_ms + ms, end + length
            yield _Write(cursor, count, kind, at_ms, body[end - length : end])


def has_question(page: dict[str, Any]) -> bool:
    rows = (row for part in _PARTS for row in page[part] if b"question" in row)
    return any(write.kind == "question" for write in _writes_in(rows))


def _question_or_answer(kind: str, row: StepRow) -> dict[str, Any]:
    step, id = row.info(), row.question_id
    if kind == "answer":
        return {"id": id, "approved": step.result.approved, "note": step.result.note}
    until = time_or_none(row.fields.get("ends_at"))
    return {"id": id, "text": step.name, "about": step.about, "until": until}


class Follower:
    """Reads a stream's entries after a cursor. Run `next_entries` until `done`."""

    needs_store = True
    """While the blob store is away, raise. Otherwise a value in a blob would be passed over."""

    def __init__(self, id: str, after: object) -> None:
        self.done = False
        self.has_more = False
        """Redis has entries that the last `read` did not fetch."""
        self._id = id
        # A cursor often comes back as text, from a URL or a header.
        if isinstance(after, str) and after.isascii() and after.isdigit() and len(after) < 20:
            after = int(after)
        self._cursor = 0 if after is None else units.whole("after", after, 0, 2**53)
        self._starts: dict[int, datetime] = {}
        self._decoder = _Decoder("replace")  # A character may be split between rows.
        self._keys, self._blobs = Keys(), dict[bytes, bytes]()
        self._is_in_gap = False
        self._heard_at = -math.inf

    def next_entries(self, timeout: float = math.inf) -> Op[list[StreamEntry]]:
        """Wait until there are new entries, or the task has finished, or the timeout."""
        deadline = tasks.deadline_after(timeout)
        return tasks.until(self._look, lambda found: bool(found) or self.done, self.hint, deadline)

    @property
    def hint(self) -> AwaitEnd:
        return AwaitEnd(self._id, or_streams=True)

    def _look(self) -> Op[list[StreamEntry]]:
        # Ask for hints at first, and again after a silence, in case a failover lost the request.
        if time.monotonic() > self._heard_at + _SILENCE_SECONDS:
            yield from tasks.catch_up([self._id])
            yield Script("watch_stream", [self._id])
        entries = yield from self.read()
        self._heard_at = time.monotonic()
        return entries

    @property
    def cursor(self) -> int:
        return self._cursor

    @property
    def _attempt(self) -> int:
        return self._cursor // CURSORS_PER_ATTEMPT

    def read(self, most: int | None = None) -> Op[list[StreamEntry]]:
        """The next entries, without waiting. One reply may hold a hundred thousand, so `most`
        limits how many are decoded."""
        entries: list[StreamEntry] = []
        while not entries:
            reply = yield from tasks.look_up(
                self._id, Script("read_stream", [self._id, self._cursor])
            )
            entries += yield from self.entries_of_page(reply, most)
            self.has_more = "more" in reply
            if not self.has_more:
                self.done = "finished" in reply
                break
        return entries

    def entries_of_page(self, page: dict[str, Any], most: int | None) -> Op[list[StreamEntry]]:
        """`page` is as lua/storage/stream_pages.lua gives it.

        Every call to Redis comes before the cursor moves. If one fails, no entry is passed over.
        """
        if page["attempt"] > max(self._starts, default=self._attempt):
            with suppress(TaskNotFound):  # It has been erased since the page was read.
                attempts = (yield from tasks.info(self._id)).attempts
                self._starts = {each.number: each.started_at for each in attempts}
        self._keys, self._blobs = (yield from stored.keys()), (yield from self._load_blobs(page))
        return [*islice(self._entries_in(page), most)]

    def _load_blobs(self, page: dict[str, Any]) -> Op[dict[bytes, bytes]]:
        """If the page has many, it is ended early, so that they do not fill the memory."""
        emits = _writes_in(row for row in page["rows"] if REFERENCE in row)
        found = [e for e in emits if e.body.startswith(REFERENCE) and e.cursor > self._cursor]
        if found[_BLOBS_PER_PAGE:]:
            page["more"] = min(page.get("more", math.inf), found[_BLOBS_PER_PAGE - 1].cursor)
        wanted = [each.body for each in found[:_BLOBS_PER_PAGE]]
        try:
            loaded = yield from stored.load_for_report(
                wanted, math.inf, needs_store=self.needs_store
            )
        except BlobsUnavailable:
            yield Sleep(0.5)  # A follower tries again at once, and a folder fails at once.
            raise
        return dict(zip(wanted, loaded, strict=True))

    def _entries_in(self, reply: dict[str, Any]) -> Iterator[StreamEntry]:
        trimmed = reply.get("trimmed", 0)
        for write in heapq.merge(*(_writes_in(reply[part]) for part in _PARTS)):
            if write.cursor > reply.get("more", math.inf):
                return
            if write.cursor > self._cursor:  # A packed row may begin before the cursor.
                if write.cursor > trimmed:
                    yield from self._gap_up_to(trimmed)
                yield from self._entries_of(write)
        if "more" not in reply:
            yield from self._gap_up_to(trimmed)
            yield from self._starts_up_to(reply["attempt"])

    def _entry(self, cursor: int, kind: str, value: Any, at: datetime | None) -> StreamEntry:
        self._cursor, self._is_in_gap = cursor, kind == "gap"
        at = at or datetime.now(UTC)
        return StreamEntry(cursor=cursor, attempt=self._attempt, kind=kind, value=value, at=at)

    def _starts_up_to(self, attempt: int, kept: int | None = None) -> Iterator[StreamEntry]:
        """An entry for the start of each attempt. These are made here, so that a task which emits
        nothing has no stream in Redis. If `kept` is given, the last voids the entries after it."""
        for number in range(self._attempt + 1, attempt + 1):
            self._decoder.reset()
            cursor = number * CURSORS_PER_ATTEMPT
            counts_to = kept if kept is not None and number == attempt else self._cursor
            yield self._entry(cursor, "attempt", counts_to, self._starts.get(number))

    def _gap_up_to(self, cursor: int) -> Iterator[StreamEntry]:
        if cursor > self._cursor and not self._is_in_gap:
            yield self._entry(cursor, "gap", None, None)
        self._cursor = max(self._cursor, cursor)

    def _entries_of(self, write: _Write) -> Iterator[StreamEntry]:
        last, at = write.cursor, units.from_ms(write.at_ms)
        if write.kind == "attempt" and not write.entries:
            yield from self._starts_up_to(last // CURSORS_PER_ATTEMPT, int(write.body))
            return
        first = last - write.entries + 1
        yield from self._starts_up_to(last // CURSORS_PER_ATTEMPT)
        yield from self._gap_up_to(first - 1)
        if write.kind == "emit":
            body = self._blobs.get(write.body) or self._keys.try_decrypt(write.body)
            for cursor, value in enumerate(values.decode_all(body, write.entries), first):
                if cursor > self._cursor:
                    yield self._entry(cursor, "emit", value, at)
        elif write.kind == "attempt":  # A step is tried again, within one attempt.
            yield self._entry(last, "attempt", int(write.body), at)
        elif write.kind in ("question", "answer"):
            row = sealing.step_for_report(StepRow.of(write.body), self._keys)
            value = _question_or_answer(write.kind, row)
            yield self._entry(last, write.kind, value, at)
        elif write.kind == "output" and write.body:
            if write.lacks_start and not self._is_in_gap:
                yield self._entry(self._cursor, "gap", None, at)
            printed, _ = sealing.opened_output(write.body, self._keys)
            yield self._entry(last, "output", self._decoder.decode(printed), at)
        else:  # Output that is no longer stored, or a kind that only a later release knows.
            yield from self._gap_up_to(last)
