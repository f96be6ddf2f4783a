"""Following a sequence's stream: the streams of its turns, one after another.

Nothing is stored twice. lua/storage/turns.lua lists the turns, and each points into its task's own
stream. A follower writes nothing, so one that follows an empty sequence leaves no key.
"""

from __future__ import annotations

import math
import re
from datetime import UTC, datetime
from typing import Any, NamedTuple

from rtq._connections.ops import AwaitEnd, Op, Script, pairs
from rtq._core import units
from rtq._models.sequences import SequenceEntry
from rtq._models.tasks import State, StreamEntry, known
from rtq._store import tasks
from rtq._store.sequences import Turn
from rtq._store.streams import CURSORS_PER_ATTEMPT, Follower

_END = 2**53 - 1
"""The place of a turn's `end` entry, after any entry of its task."""
_CURSOR = re.compile(r"([01][0-9a-f]{13})-([01][0-9a-f]{13})")


class Cursor(NamedTuple):
    turn: int
    place: int
    """A cursor of the task's own stream."""

    def __str__(self) -> str:
        return f"{self.turn:014x}-{self.place:014x}"

    @classmethod
    def of(cls, after: object) -> Cursor:
        if after is None or after == "":  # A browser sends an empty Last-Event-ID at first.
            return cls(0, _END)
        if not (found := isinstance(after, str) and _CURSOR.fullmatch(after.strip())):
            raise units.refuse("after", "the cursor of an entry of a sequence's stream", after)
        return cls(int(found[1], 16), int(found[2], 16))


class SequenceFollower:
    """Reads a sequence's entries after a cursor."""

    turn_follower = Follower
    """The class that reads the entries of each turn."""

    def __init__(self, key: str, after: object) -> None:
        self._key = key
        self._cursor = Cursor.of(after)
        self._in_turn: tuple[int, Follower] | None = None
        self._is_in_gap = False
        self._saw_no_sequence = False
        """The sequence has been seen to be empty, so its next turn follows no gap."""

    def next_entries(self, timeout: float = math.inf) -> Op[list[SequenceEntry]]:
        """Wait until there are new entries. At the timeout, there are none."""
        return tasks.until(self.read, bool, self.hint, tasks.deadline_after(timeout))

    @property
    def hint(self) -> AwaitEnd:
        return AwaitEnd(f"sequence {self._key}", or_streams=True)

    def read(self, most: int | None = None) -> Op[list[SequenceEntry]]:
        """The next entries of one turn, without waiting. There are none if it has caught up.
        `most` limits how many of the task's are decoded."""
        while True:
            turn, place = before = self._cursor
            start = (turn + 1, 0) if place == _END else (turn, place)
            reply = pairs((yield Script("read_sequence_stream", [self._key, *start])))
            entries = yield from self._entries_in(reply, most)
            if entries or self._cursor == before:
                return entries

    def _entries_in(self, reply: dict[str, Any], most: int | None) -> Op[list[SequenceEntry]]:
        if "turn" not in reply:
            self._saw_no_sequence = not reply["last_turn"]
            return self._gap_up_to(Cursor(reply["last_turn"] or self._cursor.turn, _END))
        turn = Turn.of(reply["turn"])
        if "page" not in reply:
            return self._gap_up_to(Cursor(turn.number, _END))
        if turn.number > self._cursor.turn and not self._comes_next(turn):
            return self._gap_up_to(Cursor(turn.number, 0))
        page, follower = pairs(reply["page"]), self._follower_of(turn)
        found = yield from follower.entries_of_page(page, most)
        entries = [self._entry_of(turn, each) for each in found]
        self._cursor = Cursor(turn.number, follower.cursor)
        if turn.state and "more" not in page and len(found) != most:
            entries.append(self._end_of(turn, turn.state))
        self._is_in_gap &= not entries
        return entries

    def _comes_next(self, turn: Turn) -> bool:
        if self._saw_no_sequence and not turn.previous:
            return True
        return self._cursor == (turn.previous, _END)

    def _follower_of(self, turn: Turn) -> Follower:
        if not (self._in_turn and self._in_turn[0] == turn.number):
            place = self._cursor.place if self._cursor.turn == turn.number else 0
            self._in_turn = turn.number, self.turn_follower(turn.task, max(place, _start_of(turn)))
        return self._in_turn[1]

    def _entry_of(self, turn: Turn, entry: StreamEntry) -> SequenceEntry:
        value = entry.value
        if entry.kind == "attempt":  # Other tasks' entries may lie between two turns of one task.
            value = str(Cursor(turn.number, max(value, _start_of(turn))))
        return SequenceEntry(
            cursor=str(Cursor(turn.number, entry.cursor)),
            task=turn.task,
            attempt=entry.attempt,
            kind=entry.kind,
            value=value,
            at=entry.at,
        )

    def _end_of(self, turn: Turn, state: str) -> SequenceEntry:
        self._cursor, self._saw_no_sequence = Cursor(turn.number, _END), False
        return SequenceEntry(
            cursor=str(self._cursor),
            task=turn.task,
            attempt=turn.last or 0,
            kind="end",
            value=known(State, state),
            at=units.from_ms(turn.at_ms),
        )

    def _gap_up_to(self, cursor: Cursor) -> list[SequenceEntry]:
        if cursor <= self._cursor:
            return []
        is_new, self._is_in_gap, self._cursor = not self._is_in_gap, True, cursor
        at = datetime.now(UTC)
        gap = SequenceEntry(cursor=str(cursor), task=None, attempt=0, kind="gap", value=None, at=at)
        return [gap] if is_new else []


def _start_of(turn: Turn) -> int:
    """The cursor, in its task's stream, just before a turn's first entry."""
    return (turn.after + 1) * CURSORS_PER_ATTEMPT - 1
