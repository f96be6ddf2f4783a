"""Declaring an app's schedules, and firing all of the namespace's."""

from __future__ import annotations

import math

from rtq._declarations.manifest import Manifest
from rtq._maintenance.alarm import Alarm
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import ticks

# The server's clock can jump, this machine's can drift from it, and a hint can be lost.
_LOOK_AGAIN_SECONDS = 10.0


class Scheduler:
    def __init__(self, store: RetryingStore, manifest: Manifest) -> None:
        self._store = store
        self._manifest = manifest
        self._alarm = Alarm()
        self._is_declared = False
        self._fired_until: int | None = None
        """This worker has seen that every tick up to this time was fired."""

    def declare_again(self) -> None:
        """Store the schedules again, since Redis may have lost its data."""
        self._is_declared = False
        self._alarm.ring()

    async def _declare(self) -> None:
        if not self._is_declared:
            self._is_declared = True
            schedules, app = self._manifest.schedules, self._manifest.app
            await self._store.run(lambda: ticks.declare(schedules, app, self._fired_until))

    async def fire_due(self) -> None:
        await self._declare()
        await self._store.run(ticks.fire_due)

    async def run(self) -> None:
        with self._alarm.on_hint(self._store.link, "schedules"):
            while True:
                await self._declare()
                now, next_look = await self._store.run(ticks.fire_slice)
                if next_look < math.inf:  # Otherwise Redis may have just lost the schedules.
                    self._fired_until = int(min(now, next_look - 1))
                await self._alarm.sleep(min((next_look - now) / 1000, _LOOK_AGAIN_SECONDS))
