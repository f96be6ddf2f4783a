"""Finding attempts whose worker has gone silent. Any number of reapers may run at once."""

from __future__ import annotations

from collections.abc import Callable

from rtq._maintenance.alarm import Alarm
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import work
from rtq._wording.logs import log


class Reaper:
    """Sleeps until the fleet's next lease can lapse, but no longer than `interval`."""

    def __init__(
        self,
        store: RetryingStore,
        interval: float,
        on_orphan: Callable[[str], object] | None = None,
    ) -> None:
        self._on_orphan = on_orphan
        self._store = store
        self._interval = interval
        self._as_of = 0

    async def sweep(self) -> float:
        """Reap all that is overdue. Returns the seconds until the next sweep."""
        store = self._store
        while True:
            reaped = await store.run(lambda: work.reap(self._as_of, store.steady_for))
            self._as_of = reaped.now
            for id in reaped.orphans:
                log.warning("task %s was orphaned: its heartbeat stopped", id)
                if self._on_orphan:
                    self._on_orphan(id)
            for id in reaped.lost_endings:
                log.warning("task %s runs again: Redis lost the ending of its attempt", id)
            if reaped.next_in != 0:
                return min(reaped.next_in or self._interval, self._interval)

    async def run(self) -> None:
        alarm = Alarm()
        with alarm.on_hint(self._store.link, "joined"):
            while True:
                await alarm.sleep(await self.sweep())
