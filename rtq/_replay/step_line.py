"""An attempt's steps that are in line for their needs or for a budget.

Redis keeps the line (see lua/scheduling/step_lanes.lua). When a step's turn comes, the worker gets
a hint and passes it on, so a waiting step does not poll.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from concurrent.futures import Future
from itertools import islice
from typing import Any

from rtq._attempts import reads, writes
from rtq._attempts.messages import Ask
from rtq._connections.ops import text
from rtq._replay.activity import Activity, Bell, Flow, Pause
from rtq._replay.entries import Entry
from rtq._replay.suspension import Suspension

# How many concurrent steps with the same needs may ask Redis at once. The rest wait here.
# Otherwise a `gather` of thousands would ask for every one of them at each resume.
_MAX_ASKING = 16


class StepLine:
    def __init__(self, ask: Ask, activity: Activity, suspension: Suspension) -> None:
        self._ask, self._activity, self._suspension = ask, activity, suspension
        self._bells: dict[str, Bell] = {}
        """For each step that is asking or in line, by its row's key."""
        self._pausing: set[str] = set()
        self._woken: set[str] = set()
        self._askers: defaultdict[object, dict[str, None]] = defaultdict(dict)
        """For each set of needs, the row keys of its steps in the order in which they came."""
        self._listen_once = threading.Lock()

    def enter(self, entry: Entry, needs: object) -> Flow[bool]:
        """Returns once the step may ask Redis, with whether that took a wait. Then call `leave`."""
        key, has_waited = entry.row_key, False
        self._bells.setdefault(key, Bell())
        if entry.is_async and not entry.outer:
            askers = self._askers[needs]
            askers[key] = None
            while key not in islice(askers, _MAX_ASKING):
                yield from self._suspension.until_due(entry, "needs")
                has_waited = True
        return has_waited

    def leave(self, entry: Entry, needs: object) -> None:
        self._bells.pop(entry.row_key, None)
        askers = self._askers.get(needs, {})
        was_asking = entry.row_key in islice(askers, _MAX_ASKING)
        askers.pop(entry.row_key, None)
        if was_asking:
            self._suspension.wake(islice(askers, _MAX_ASKING - 1, _MAX_ASKING))

    def pause(self, entry: Entry, seconds: float) -> Flow[bool]:
        """Wait in place for at most `seconds`. Returns whether the step's turn has come."""
        self.listen()
        self._pausing.add(key := entry.row_key)
        try:
            yield Pause(seconds, self._bells[key])
            return key in self._woken
        finally:
            self._woken.discard(key)
            self._pausing.discard(key)

    def listen(self) -> None:
        if self._listen_once.acquire(blocking=False):
            self._await_turn()

    def _await_turn(self) -> None:
        self._ask(reads.AwaitTurn()).add_done_callback(self._on_turn)

    def _on_turn(self, notice: Future[Any]) -> None:
        if notice.result():
            is_resting = self._activity.busy <= len(self._pausing)
            self._ask(writes.PollWaits(is_resting)).add_done_callback(self._wake)
            self._await_turn()

    def _wake(self, answer: Future[Any]) -> None:
        keys = [*map(text, (answer.result() or {}).get("keys", ()))]
        self._suspension.wake(keys)
        for key in keys:
            if bell := self._bells.get(key):
                self._woken.add(key)
                bell.ring()
