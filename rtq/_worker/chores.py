"""Calling an integration's chores, such as sending the rows of Django's outbox."""

from __future__ import annotations

import asyncio

from rtq._calls.calls import CHORES
from rtq._codec import values
from rtq._wording.logs import log
from rtq._worker.side_calls import SideCalls

_INTERVAL_SECONDS = 5.0
_TIMEOUT_MS = 120_000


class Chores:
    """Chores are the app's code, so a runner calls them."""

    def __init__(self, calls: SideCalls) -> None:
        self._calls = calls
        self._problem: str | None = None

    async def run(self) -> None:
        while True:
            await self.finish()
            await asyncio.sleep(_INTERVAL_SECONDS)

    async def finish(self) -> None:
        """Call them until none has more to do."""
        while not self._calls.shutting_down and await self._call():
            pass

    async def _call(self) -> bool:
        report = await self._calls.call(CHORES, "chores", None, _TIMEOUT_MS)
        if report.outcome == "completed":
            self._problem = None
            return bool(values.decode(report.value))
        if report.outcome != "interrupted":
            problem = report.error
            if problem != self._problem:
                log.error("%s; the worker will keep trying", problem)
            self._problem = problem
        return False
