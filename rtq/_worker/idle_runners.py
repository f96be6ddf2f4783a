"""Runners that wait for an attempt, and leave if none comes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from rtq._connections.ops import handler_of
from rtq._worker.attempt import ClaimedAttempt
from rtq._worker.runner import Runner

_IDLE_SECONDS = 30.0


class IdleRunners:
    """The newest is taken first, so that spare runners stay idle long enough to leave."""

    def __init__(self, dismiss: Callable[[Runner], object]) -> None:
        self._dismiss = dismiss
        self._loop = asyncio.get_running_loop()
        self._since: dict[Runner, float] = {}
        self._sweep: asyncio.TimerHandle | None = None

    def __bool__(self) -> bool:
        return bool(self._since)

    def add(self, runner: Runner) -> None:
        self._since[runner] = self._loop.time()
        if not self._sweep:
            self._sweep = self._loop.call_later(_IDLE_SECONDS, self._dismiss_old)

    def discard(self, runner: Runner) -> None:
        self._since.pop(runner, None)

    def take(self) -> Runner:
        return self._since.popitem()[0]

    def take_for(self, attempt: ClaimedAttempt) -> Runner | None:
        handler = handler_of(attempt.claim.lane)
        own = self._take_if(lambda runner: runner.reserved_for == handler)
        return own or self._take_if(lambda runner: not runner.reserved_for)

    def take_unused(self) -> Runner | None:
        return self._take_if(lambda runner: not runner.attempts_given)

    def _take_if(self, fits: Callable[[Runner], bool]) -> Runner | None:
        runner = next(filter(fits, reversed(self._since)), None)
        if runner:
            del self._since[runner]
        return runner

    def _dismiss_old(self) -> None:
        """One runner stays, so that the next task need not wait for an import."""
        self._sweep = None
        for runner, since in list(self._since.items())[:-1]:
            if since + _IDLE_SECONDS > self._loop.time():
                self._sweep = self._loop.call_at(since + _IDLE_SECONDS, self._dismiss_old)
                return
            self._dismiss(runner)
