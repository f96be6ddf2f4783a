"""Retired runners that stay until the work that completed attempts left in them has ended."""

from __future__ import annotations

import asyncio

from rtq._wording.logs import log
from rtq._worker.runner import Runner

# Such work holds no slot, and may hang, so nothing else would bound these processes.
_MAX_RUNNERS, _MAX_SECONDS = 16, 600.0


class LeavingRunners:
    def __init__(self) -> None:
        self._deadlines: dict[Runner, asyncio.TimerHandle] = {}

    def __bool__(self) -> bool:
        return bool(self._deadlines)

    def add(self, runner: Runner) -> None:
        if not runner.has_leftovers:
            self.discard(runner)
            runner.dismiss()
        elif runner not in self._deadlines:
            later = asyncio.get_running_loop().call_later
            self._deadlines[runner] = later(_MAX_SECONDS, self._cut_short, runner)
            if len(self._deadlines) > _MAX_RUNNERS:
                self.make_room()

    def discard(self, runner: Runner) -> None:
        if deadline := self._deadlines.pop(runner, None):
            deadline.cancel()

    def make_room(self) -> None:
        self._cut_short(next(iter(self._deadlines)))

    def _cut_short(self, runner: Runner) -> None:
        log.warning("a thread or a call in a pool that a completed attempt left is cut short")
        self.discard(runner)
        runner.dismiss()
