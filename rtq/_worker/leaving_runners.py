"""Retired runners, which may stay to finish the work that completed attempts left in them."""

from __future__ import annotations

import asyncio

from rtq._runner.messages import Finish
from rtq._wording.logs import log
from rtq._worker.runner import Runner

# Such work holds no slot and may hang, so only these limits bound the processes that it keeps.
_MAX_RUNNERS, _MAX_SECONDS = 16, 600.0


class LeavingRunners:
    def __init__(self) -> None:
        self._deadlines: dict[Runner, asyncio.TimerHandle] = {}
        self._with_leftovers: list[Runner] = []

    def add(self, runner: Runner) -> None:
        if not (runner in self._deadlines or runner.is_dismissed or runner.is_dying):
            later = asyncio.get_running_loop().call_later
            self._deadlines[runner] = later(_MAX_SECONDS, self._cut_short, runner)
            runner.send(Finish())

    def note_leftovers(self, runner: Runner) -> None:
        if runner in self._deadlines:
            self._with_leftovers.append(runner)
            if len(self._with_leftovers) > _MAX_RUNNERS:
                self.make_room()

    def discard(self, runner: Runner) -> None:
        if deadline := self._deadlines.pop(runner, None):
            deadline.cancel()
        if runner in self._with_leftovers:
            self._with_leftovers.remove(runner)

    def dismiss(self, runner: Runner) -> None:
        self.discard(runner)
        runner.dismiss()

    def make_room(self) -> None:
        if self._with_leftovers:
            self._cut_short(self._with_leftovers[0])

    def _cut_short(self, runner: Runner) -> None:
        log.warning("a thread or a call in a pool that a completed attempt left is cut short")
        self.dismiss(runner)
