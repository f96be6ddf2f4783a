"""Concurrent branches get their results in the order in which those were stored.

That holds for the first attempt and for a replay alike, so a race has the same winner in both.
"""

from __future__ import annotations

import bisect
import threading
import time
from dataclasses import dataclass, field

from rtq._replay.activity import Activity, Bell, Flow, Pause, Settle
from rtq._replay.branches import Branch
from rtq._replay.entries import EFFECTS, Entry
from rtq._store.step_rows import StepRow

# A replay lets the event loop run this often, so that other attempts on it are not frozen.
_YIELD_SECONDS = 0.005


@dataclass(order=True, slots=True)
class _Result:
    order: tuple[float, ...]
    bell: Bell = field(default_factory=Bell, compare=False)


class Races:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._lock = threading.Lock()
        self._queue: list[_Result] = []
        self._last: tuple[Branch, int] | None = None
        """The branch that got the last result, and how many calls it had made by then."""
        self._last_number = 0
        self._yield_at = time.monotonic() + _YIELD_SECONDS

    def take_turn(self, entry: Entry, row: StepRow) -> Flow[None]:
        """Returns when the handler is to get this row's result."""
        # A wait gets its number when it begins, so that says nothing of when it ended.
        number = int(row.fields.get("number", 0)) if entry.kind in EFFECTS else 0
        branch = entry.place.branch
        if entry.is_async and time.monotonic() > self._yield_at:
            yield Settle(1)
            self._yield_at = time.monotonic() + _YIELD_SECONDS
        if entry.can_pause and not self._activity.tree.is_alone(branch, entry.identity.outer):
            yield from self._queue_up(_Result(row.order), branch, number)
        self._last, self._last_number = (branch, branch.calls), max(number, self._last_number)

    def _queue_up(self, mine: _Result, branch: Branch, number: int) -> Flow[None]:
        with self._lock:
            bisect.insort(self._queue, mine)
        try:
            while not self._activity.is_cut_short:
                if self._queue[0] is not mine:
                    yield Pause(None, mine.bell, ends_at_stop=False)
                    continue
                # A result takes about three turns of the loop to pass each gather or wait above it.
                last = self._last
                depth = len(list((last[0] if last else branch).line()))
                yield Settle(2 + 3 * depth, lambda: self._is_next(branch, number))
                if self._queue[0] is mine and self._last is last:
                    return
        finally:
            with self._lock:
                at = bisect.bisect_left(self._queue, mine)
                while self._queue[at] is not mine:
                    at += 1
                del self._queue[at]
                if self._queue and at == 0:
                    self._queue[0].bell.ring()

    def _is_next(self, branch: Branch, number: int) -> bool:
        """No earlier result can still come, and the last one's branch has run on."""
        last, calls = self._last or (branch, 0)
        return 0 < number <= self._last_number + 1 and (last is branch or last.calls > calls)
