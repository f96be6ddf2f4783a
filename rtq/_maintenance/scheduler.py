"""Firing schedules. Every worker tries each tick, and Redis lets one through."""

from __future__ import annotations

from collections.abc import Sequence

from rtq._connections.ops import Op
from rtq._core.errors import InvalidInput
from rtq._declarations.manifest import Manifest
from rtq._maintenance.alarm import Alarm
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import fleet
from rtq._store.schedules import Ticker
from rtq._wording.logs import log

# The server's clock can jump, and this machine's can drift from it.
_LOOK_AGAIN_SECONDS = 10.0


def fire_due(tickers: Sequence[Ticker]) -> Op[float]:
    """Returns the seconds until the next tick."""
    now = yield from fleet.now_ms()
    soonest = now + _LOOK_AGAIN_SECONDS * 1000
    for ticker in tickers:
        try:
            soonest = min(soonest, (yield from ticker.advance(now)))
        except InvalidInput as error:
            if ticker.problem != str(error):
                log.error("the schedule %s cannot fire: %s", ticker.schedule.name, error)
            ticker.problem = str(error)
        else:
            ticker.problem = None
    return (soonest - now) / 1000


class Scheduler:
    def __init__(self, store: RetryingStore, manifest: Manifest) -> None:
        self._store = store
        self._tickers = [Ticker(schedule, manifest.app) for schedule in manifest.schedules]
        self._alarm = Alarm()

    def declare_again(self) -> None:
        """Store the schedules again, since Redis may have lost its data."""
        for ticker in self._tickers:
            ticker.is_declared = False
        self._alarm.ring()

    async def fire(self) -> float:
        return await self._store.run(lambda: fire_due(self._tickers))

    async def run(self) -> None:
        while self._tickers:
            await self._alarm.sleep(await self.fire())
