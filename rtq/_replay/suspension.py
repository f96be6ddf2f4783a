"""Waits that are not over: the attempt suspends once nothing else is under way.

Resuming costs a replay, which grows with the task's past. So an attempt with a long past first
waits in place for a while. Otherwise a handler with many short waits would take quadratic time.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from rtq._attempts import writes
from rtq._connections.ops import text
from rtq._core.errors import InvalidState
from rtq._replay.activity import Activity, Bell, Flow, Pause, Settle
from rtq._replay.entries import Entry
from rtq._replay.safe_points import SafePoints
from rtq._replay.writer import Writer

# A task that waits for several things is reported as waiting for the first of these kinds.
# What a step waits for, such as a backoff, comes after them.
_KINDS = {"question": 0, "signal": 1, "task": 2, "sleep": 3}
# How long the other branches get to make their next call, in iterations of the event loop.
_QUIET_ITERATIONS = 20
# Roughly what a replay takes for each stored call, and for each wait that is open beside others.
_SECONDS_PER_CALL, _SECONDS_PER_OPEN_WAIT = 0.00005, 0.005
# Limits on waiting in place, as multiples of the time that a replay takes. The first is for one
# sleep, which is sure to end. The second is for all of an attempt's waits, as they hold a slot.
_REPLAYS_PER_SLEEP, _REPLAYS_PER_ATTEMPT = 40, 400
_MIN_SECONDS, _MAX_SECONDS, _MAX_SECONDS_PER_ATTEMPT = 0.02, 5.0, 60.0
_FIRST_REST, _LAST_REST = 0.002, 0.1
# While a step runs, the attempt cannot suspend, so it asks now and then whether a wait can end.
_FIRST_POLL, _LAST_POLL = 0.5, 30.0
# A step that waits to start is work that is held up, so for that it asks more often.
_FIRST_POLL_FOR_STEP, _LAST_POLL_FOR_STEP = 0.02, 0.5


@dataclass(eq=False, slots=True)
class _Sleeper:
    waiting_for: str
    stay_until: float | None
    bell: Bell = field(default_factory=Bell)
    is_due: bool = False


class Suspension:
    """One waiting branch, the watcher, polls Redis for all of them, and decides to suspend."""

    def __init__(
        self,
        activity: Activity,
        safe_points: SafePoints,
        writer: Writer,
        *,
        may_wait_in_place: bool,
    ) -> None:
        self._activity, self._safe_points, self._writer = activity, safe_points, writer
        self._lock = threading.RLock()
        self._may_wait_in_place = may_wait_in_place
        self._sleepers: dict[str, _Sleeper] = {}
        """By their rows' keys. They are kept after the attempt suspends, for its report."""
        self._most_sleepers = 0
        self._watcher: _Sleeper | None = None
        self._poll_after, self._poll_at = _FIRST_POLL, math.inf
        self._rested = self._rested_in_all = 0.0

    def fields(self) -> dict[str, object]:
        """For the report of an attempt that has suspended."""
        kinds = {key: each.waiting_for for key, each in self._sleepers.items()}
        return {
            "waiting_for": min(kinds.values(), key=_rank, default="sleep"),
            "question": next((key for key in kinds if kinds[key] == "question"), None),
        }

    def until_due(
        self, entry: Entry, waiting_for: str, stay_until: float | None = None
    ) -> Flow[None]:
        """Returns once the wait may be able to end. Raises `Suspended` otherwise.

        A step that waits to start gives `stay_until`. The attempt does not suspend before then.
        """
        activity, sleeper = self._activity, _Sleeper(waiting_for, stay_until)
        if not entry.can_pause and activity.busy > 1:
            raise InvalidState("this wait would block the steps in flight; await its async twin")
        with self._lock:
            self._sleepers[entry.row_key] = sleeper
            self._most_sleepers = max(self._most_sleepers, len(self._sleepers))
            self._poll_after = _FIRST_POLL if stay_until is None else _FIRST_POLL_FOR_STEP
            self._poll_at = time.monotonic() + self._poll_after
            if self._watcher and stay_until is not None:
                self._watcher.bell.ring()
        entry.place.branch.is_parked = True
        try:
            with activity.idle():
                if not entry.can_pause:
                    activity.suspend()
                while not (sleeper.is_due or activity.has_stopped):
                    if self._becomes_watcher(sleeper):
                        yield from self._watch(entry, sleeper.bell)
                    else:
                        yield Pause(None, sleeper.bell)
        finally:
            entry.place.branch.is_parked = False
            if not activity.is_suspended:
                self._remove(entry.row_key)
        activity.require_open()

    def wake(self, row_keys: Iterable[str]) -> None:
        """These waits may be able to end."""
        with self._lock:
            for sleeper in filter(None, map(self._sleepers.get, row_keys)):
                sleeper.is_due, self._rested = True, 0
                sleeper.bell.ring()

    def _stay_until(self) -> float | None:
        """None unless a step waits to start."""
        times = [each.stay_until for each in list(self._sleepers.values())]
        return max((each for each in times if each is not None), default=None)

    def _becomes_watcher(self, sleeper: _Sleeper) -> bool:
        with self._lock:
            if self._watcher is None:
                self._watcher, self._activity.on_idle = sleeper, sleeper.bell
            return self._watcher is sleeper

    def _remove(self, row_key: str) -> None:
        with self._lock:
            if self._sleepers.pop(row_key) is self._watcher:
                self._watcher = None
            if not self._watcher and self._sleepers:
                next(iter(self._sleepers.values())).bell.ring()

    def _watch(self, entry: Entry, bell: Bell) -> Flow[None]:
        activity = self._activity
        if activity.busy:
            if time.monotonic() < self._poll_at:
                yield Pause(self._poll_at - time.monotonic(), bell)
            else:
                longest = _LAST_POLL if self._stay_until() is None else _LAST_POLL_FOR_STEP
                self._poll_after = min(2 * self._poll_after, longest)
                next_in = yield from self._poll(is_resting=False)
                self._poll_at = time.monotonic() + min(self._poll_after, next_in or _LAST_POLL)
            return
        changes = activity.changes
        if not activity.tree.is_alone(entry.place.branch, None):
            yield Settle(_QUIET_ITERATIONS, lambda: changes != activity.changes)
        if changes != activity.changes:
            return
        seconds = yield from self._time_to_rest()
        if any(each.is_due for each in list(self._sleepers.values())):
            yield Settle(1)
        elif seconds:
            self._rested += seconds
            self._rested_in_all += seconds
            yield Pause(seconds, bell)
        elif changes == activity.changes:
            activity.suspend()

    def _time_to_rest(self) -> Flow[float]:
        """How long to wait in place before asking again, or 0 if it is better to suspend."""
        replay = self._activity.calls * _SECONDS_PER_CALL
        replay += (self._most_sleepers - 1) * _SECONDS_PER_OPEN_WAIT
        for_sleep = min(replay * _REPLAYS_PER_SLEEP, _MAX_SECONDS)
        allowance = min(replay * _REPLAYS_PER_ATTEMPT, _MAX_SECONDS_PER_ATTEMPT)
        is_worth_it = for_sleep >= _MIN_SECONDS and self._rested_in_all < allowance
        is_ending = self._safe_points.ending or self._safe_points.is_shutting_down
        stays = (self._stay_until() or 0) > time.monotonic()
        if is_ending or not (self._may_wait_in_place and (is_worth_it or stays)):
            return 0
        next_in = yield from self._poll(is_resting=True)
        pause = min(max(self._rested / 2, _FIRST_REST), _LAST_REST)
        if stays:
            return min(next_in or pause, pause)
        only_sleeps = all(each.waiting_for == "sleep" for each in list(self._sleepers.values()))
        if 0 < next_in <= for_sleep - self._rested:
            return min(next_in, _LAST_REST if only_sleeps else pause)
        return pause if not only_sleeps and self._rested + pause < min(replay, _MAX_SECONDS) else 0

    def _poll(self, *, is_resting: bool) -> Flow[float]:
        """Wake the waits that can end. Returns the seconds until the next deadline, if any."""
        reply = yield from self._writer.write(writes.PollWaits(is_resting))
        keys = set(map(text, reply["keys"]))
        with self._lock:
            if "many" in keys:  # Too many waits listen for one signal for Redis to list their keys.
                self._may_wait_in_place = False
                signals = {k for k, each in self._sleepers.items() if each.waiting_for == "signal"}
                keys |= set() if is_resting else signals
            self.wake(keys)
        return float(reply["next_in_ms"] / 1000 if "next_in_ms" in reply else math.inf)


def _rank(kind: str) -> int:
    return _KINDS.get(kind, len(_KINDS))
