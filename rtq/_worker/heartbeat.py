"""Renewing the worker's and its attempts' leases."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from rtq._connections.ops import SLICE, Op, chunks
from rtq._core.errors import Error
from rtq._maintenance.alarm import Alarm
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import work
from rtq._worker import refusals
from rtq._worker.attempt import ClaimedAttempt
from rtq._worker.open_attempts import OpenAttempts


class Heartbeat:
    """`store` must be a dedicated one, so that no other call can delay a heartbeat."""

    def __init__(
        self,
        worker: str,
        lease: float,
        store: RetryingStore,
        attempts: OpenAttempts,
        join_again: Callable[[], Awaitable[None]],
    ) -> None:
        self._worker = worker
        self._lease = lease
        self._store = store
        self._attempts = attempts
        self._join_again = join_again
        self._alarm = Alarm()
        self._is_joined = True

    def beat_within(self, seconds: float) -> None:
        self._alarm.ring_within(seconds)

    async def run(self) -> None:
        renew_all = partial(refusals.send_all, self._store, send=self._renew, refuse=self._refuse)
        with self._alarm.on_hint(self._store.link, "revoked", f"worker:{self._worker}"):
            while True:
                await self._alarm.sleep(self._lease / 3)
                batches = list(chunks(list(self._attempts.open.values()), 2 * SLICE)) or [[]]
                # All at once: on a busy loop, a round trip for each chunk would outlast the lease.
                await asyncio.gather(*map(renew_all, batches))
                if not self._is_joined:
                    await self._join_again()

    def _refuse(self, attempt: ClaimedAttempt, error: Error) -> None:
        self._attempts.stop(attempt, refusals.report("its heartbeat", error))

    async def _renew(self, attempts: Sequence[ClaimedAttempt], errors: refusals.ErrorTypes) -> None:
        claims = [attempt.claim for attempt in attempts]
        asked_at = 0.0

        def ask() -> Op[work.Renewed]:
            nonlocal asked_at
            asked_at = asyncio.get_running_loop().time()
            return work.heartbeat(self._worker, claims)

        renewed = await self._store.run(ask, fatal=errors)
        for position in renewed.must_stop:
            self._attempts.abort(attempts[position])
        for position in renewed.must_wind_down:
            self._attempts.wind_down(attempts[position])
        for position, attempt in enumerate(attempts):
            if attempt.claim.stop_on_partition and position not in renewed.must_stop:
                self._attempts.partition_guard.renewed(attempt, asked_at)
        if renewed.probe_alive_in is not None:
            self.beat_within(renewed.probe_alive_in)
        self._is_joined = renewed.joined
