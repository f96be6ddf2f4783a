"""Streams for a program that follows them over a network, and may be cut off at any entry."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from rtq._connections.ops import Op
from rtq._core.errors import TaskDropped
from rtq._models.sequences import SequenceEntry
from rtq._models.tasks import FINISHED, StreamEntry
from rtq._operator.tasks.transcript import QuestionMaskingFollower
from rtq._store import identity
from rtq._store.sequence_streams import SequenceFollower
from rtq._store.streams import CURSORS_PER_ATTEMPT

# One reply may hold a hundred thousand entries. Decoding them all would hold up other readers.
_ENTRIES_AT_ONCE = 1000


class TaskFeed(QuestionMaskingFollower):
    """A task's stream. As a turn of a sequence does, it closes with an `end` entry.

    That entry has the last cursor of the task's last attempt. So a reader's cursor tells whether
    it has seen the end, and still comes before anything that a retry adds.
    """

    source: int | None = None
    """The serial of the task that the last entries came from, or None if that is not known."""

    def read(self, most: int | None = _ENTRIES_AT_ONCE) -> Op[list[StreamEntry]]:
        try:
            entries = yield from super().read(most)
        except TaskDropped:  # It has completed with keep=False, so only its end is left to tell.
            entries, self.done = [], True
        if entries:  # The end comes in a read of its own, so that an outage cannot lose these.
            self.done = False
        elif self.done and (self.cursor + 1) % CURSORS_PER_ATTEMPT:
            self.done, self.source = False, None
            state = (yield from identity.read("task", self._id)).state
            if state in FINISHED:  # Otherwise it has just been retried.
                self.done, last = True, (self._attempt + 1) * CURSORS_PER_ATTEMPT - 1
                return [self._entry(last, "end", state, datetime.now(UTC))]
        return entries

    def entries_of_page(self, page: dict[str, Any], most: int | None) -> Op[list[StreamEntry]]:
        self.source = page.get("serial")
        return super().entries_of_page(page, most)


class SequenceFeed(SequenceFollower):
    turn_follower = QuestionMaskingFollower
    done = False
    """A sequence can always get another task."""

    @property
    def source(self) -> int:
        """The number of the turn that the last entries came from. No later sequence has it."""
        return self._cursor.turn

    def read(self, most: int | None = _ENTRIES_AT_ONCE) -> Op[list[SequenceEntry]]:
        return super().read(most)


def await_entries(feed: TaskFeed | SequenceFeed, timeout: float) -> Op[list[Any]]:
    """Like `next_entries`, with one read fewer if it has to wait, since it subscribes first."""
    yield feed.hint
    return (yield from feed.next_entries(timeout))
