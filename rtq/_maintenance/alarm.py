"""A sleep that can be cut short."""

from __future__ import annotations

import asyncio
import math
from contextlib import AbstractContextManager

from rtq._connections.link import Link


class Alarm:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._rung = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def ring(self) -> None:
        self._rung.set()

    def ring_within(self, seconds: float) -> None:
        when = self._loop.time() + seconds
        if when < (self._timer.when() if self._timer else math.inf):
            self._disarm()
            self._timer = self._loop.call_at(when, self.ring)

    def on_hint(
        self, link: Link, topic: str, audience: str = "workers"
    ) -> AbstractContextManager[None]:
        return link.listen(audience, topic, lambda: self._loop.call_soon_threadsafe(self.ring))

    async def sleep(self, seconds: float) -> None:
        """Return after `seconds`, or as soon as the alarm has rung since the last sleep."""
        if seconds > 0 and not self._rung.is_set():
            self.ring_within(seconds)
            await self._rung.wait()
        self._disarm()
        self._rung.clear()

    def _disarm(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
