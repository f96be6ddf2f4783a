"""Streams for a program that follows them over a network, and may be cut off at any entry."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from rtq._connections.ops import Op
from rtq._models.sequences import SequenceEntry
from rtq._models.tasks import FINISHED, StreamEntry
from rtq._operator.tasks.transcript import masked_entries
from rtq._store import identity
from rtq._store.sequence_streams import SequenceFollower
from rtq._store.streams import CURSORS_PER_ATTEMPT, Follower

# One reply may hold a hundred thousand entries. Decoding them all would hold up other readers.
_ENTRIES_AT_ONCE = 1000


class TaskFeed(Follower):
    """A task's stream. As a turn of a sequence does, it closes with an `end` entry.

    That entry has the last cursor of the task's last attempt. So a reader's cursor tells whether
    it has seen the end, and still comes before anything that a retry adds.
    """

    def read(self, most: int | None = _ENTRIES_AT_ONCE) -> Op[list[StreamEntry]]:
        entries = yield from super().read(most)
        if entries:  # The end comes in a read of its own, so that an outage cannot lose these.
            self.done = False
        elif self.done and (self.cursor + 1) % CURSORS_PER_ATTEMPT:
            self.done = False
            state = (yield from identity.read("task", self._id)).state
            if state in FINISHED:  # Otherwise it has just been retried.
                self.done, last = True, (self._attempt + 1) * CURSORS_PER_ATTEMPT - 1
                return [self._entry(last, "end", state, datetime.now(UTC))]
        return entries

    def masked(self, entries: list[Any]) -> Op[list[Any]]:
        return masked_entries(entries, self._id)


class SequenceFeed(SequenceFollower):
    done = False
    """A sequence can always get another task."""

    def read(self, most: int | None = _ENTRIES_AT_ONCE) -> Op[list[SequenceEntry]]:
        return super().read(most)

    def masked(self, entries: list[Any]) -> Op[list[Any]]:
        return masked_entries(entries)
