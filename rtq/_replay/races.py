"""Concurrent branches get their results in the order in which those were stored.

That holds for the first attempt and for a replay alike, so a race has the same winner in both.
"""

from __future__ import annotations

import bisect
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter

from rtq._attempts.endings import AttemptEnded
from rtq._codec.envelopes import MARK
from rtq._replay.activity import Activity, Bell, Flow, Pause, Settle
from rtq._replay.branches import Branch
from rtq._replay.downloads import Downloads
from rtq._replay.entries import Entry, Record
from rtq._replay.matching import Matcher
from rtq._store.step_rows import StepRow

# A replay lets the event loop run this often, so that other attempts on it are not frozen.
_YIELD_SECONDS = 0.005
# A step's start is stored as its end less its duration, and both are rounded.
_SLACK_MS = 3
_TIMER_PAUSE_SECONDS, _TIMER_SLACK_SECONDS = 0.005, 1.0


@dataclass(order=True, slots=True)
class _QueuedResult:
    order: tuple[float, ...]
    bell: Bell = field(default_factory=Bell, compare=False)


class Races:
    def __init__(self, activity: Activity, matcher: Matcher) -> None:
        self._activity, self._matcher = activity, matcher
        self._records = matcher.records.values()
        self._lock = threading.Lock()
        self._queue: list[_QueuedResult] = []
        self._last: tuple[Branch, int] | None = None
        """The branch that got the last result, and how many calls it had made by then."""
        self.last_number = 0
        """The highest number of any row whose result the handler has got."""
        self._returned: set[str] = set()
        self._yield_at = time.monotonic() + _YIELD_SECONDS

    def let_timers_fire(self, entry: Entry) -> Flow[None]:
        """Delay a stored step's result if an ancestor branch made a call while the step first ran.

        That branch may have stopped waiting for the step, as `asyncio.wait` does at its timeout,
        and must do so again. So wait until it repeats that call, or for about as long as it took.
        """
        row, branch = entry.row, entry.place.branch
        if not (row and branch.parent and entry.kind == "step" and entry.can_pause):
            return
        began, ended = int(row.fields["started_at"]), int(row.fields["ended_at"])
        for above in list(branch.line())[1:]:
            calls = self._calls_by_branch.get((entry.identity.outer, above.path), [])
            at = bisect.bisect_left(calls, ended - _SLACK_MS, key=itemgetter(0))
            if at and calls[at - 1][0] > began:
                started_at, call = calls[at - 1]
                deadline = entry.began_at + (started_at - began) / 1000 + _TIMER_SLACK_SECONDS
                while not (self._matcher.is_met(call) or time.monotonic() > deadline):
                    yield Pause(_TIMER_PAUSE_SECONDS)
                    self._activity.require_open()

    @cached_property
    def _calls_by_branch(self) -> dict[tuple[str | None, str | None], list[tuple[int, Record]]]:
        """For each enclosing step and branch: its stored calls, by when they started."""
        found: dict[tuple[str | None, str | None], list[tuple[int, Record]]] = {}
        rows = [(int(each.row.fields["started_at"]), each) for each in self._records if each.row]
        for started_at, each in sorted(rows, key=itemgetter(0)):
            found.setdefault((each.identity.outer, each.branch), []).append((started_at, each))
        return found

    def wait_for_earlier(self, entry: Entry, row: StepRow, downloads: Downloads) -> Flow[StepRow]:
        """Returns the row, with its value loaded, when the handler is to get its result."""
        branch = entry.place.branch
        is_alone = self._activity.tree.is_alone(branch, entry.identity.outer)
        is_racing = entry.can_pause and not is_alone
        with self._in_queue(_QueuedResult(row.order)) if is_racing else nullcontext() as mine:
            if row.value.startswith(MARK):  # Inside the queue, so a slow blob loses no race.
                row = yield from downloads.loaded(row)
            if entry.is_async and time.monotonic() > self._yield_at:
                yield Settle(1)
                self._yield_at = time.monotonic() + _YIELD_SECONDS
            if mine:
                yield from self._until_first(mine, entry)
            self._last = branch, branch.calls
            self.last_number = max(int(row.fields.get("number", 0)), self.last_number)
            self._returned.add(entry.row_key)
        return row

    def replay(self, row_keys: set[str]) -> None:
        """These rows' results are to be returned again, and the stored calls have changed."""
        self._returned -= row_keys
        for name in ("_calls_by_branch", "_stored_results"):
            vars(self).pop(name, None)

    @contextmanager
    def _in_queue(self, mine: _QueuedResult) -> Iterator[_QueuedResult]:
        with self._lock:
            bisect.insort(self._queue, mine)
        try:
            yield mine
        finally:
            with self._lock:
                at = bisect.bisect_left(self._queue, mine)
                while self._queue[at] is not mine:
                    at += 1
                del self._queue[at]
                if self._queue and at == 0:
                    self._queue[0].bell.ring()

    def _until_first(self, mine: _QueuedResult, entry: Entry) -> Flow[None]:
        while not self._activity.is_cut_short:
            if self._queue[0] is not mine:
                yield Pause(None, mine.bell, ends_at_stop=False)
                continue
            # A result takes about three loop iterations to pass each gather or wait above it.
            last = self._last
            depth = len(list((last[0] if last else entry.place.branch).line()))
            yield Settle(2 + 3 * depth, lambda: self._need_not_wait(mine, entry))
            if self._queue[0] is mine and self._last is last:
                return
        raise AttemptEnded

    def _need_not_wait(self, mine: _QueuedResult, entry: Entry) -> bool:
        """True if the branch with the last result has gone on, and no earlier result is due."""
        branch = entry.place.branch
        last, calls = self._last or (branch, 0)
        if last is not branch and last.calls == calls:
            return False
        if not entry.is_async:  # Waiting is slow in a thread, so wait only if a number is missing.
            return mine.order[-1] <= self.last_number + 1
        earlier = self._stored_results.get(entry.identity.outer, [])
        while earlier and earlier[-1][1] in self._returned:
            earlier.pop()
        return not earlier or earlier[-1][0] >= mine.order

    @cached_property
    def _stored_results(self) -> dict[str | None, list[tuple[tuple[float, ...], str]]]:
        """For each enclosing step: the order and row key of its results, the earliest last."""
        found: dict[str | None, list[tuple[tuple[float, ...], str]]] = {}
        for each in self._records:
            if each.row and each.row.has_ended and not each.has("cancelled"):
                found.setdefault(each.identity.outer, []).append((each.row.order, each.row_key))
        return {outer: sorted(results, reverse=True) for outer, results in found.items()}
