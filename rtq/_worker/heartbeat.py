"""Joining the fleet, and renewing the worker's and its attempts' leases."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from rtq._duties.alarm import Alarm
from rtq._duties.contact import Contact
from rtq._store import work
from rtq._store.ops import STEP, Op, chunks
from rtq._worker.slots import Slots


class Heartbeat:
    def __init__(
        self,
        worker: str,
        lease: float,
        contact: Contact,
        slots: Slots,
        join: Callable[[], Op[None]],
    ) -> None:
        self._worker = worker
        self._lease = lease
        self._contact = contact
        self._slots = slots
        self._join = join
        self._alarm = Alarm()

    async def join(self) -> None:
        await self._contact.insist(self._join)

    def beat_within(self, seconds: float) -> None:
        self._alarm.ring_within(seconds)

    async def run(self) -> None:
        with self._alarm.on_hint(self._contact.link, f"revoked {self._worker}"):
            while True:
                await self._alarm.sleep(self._lease / 3)
                await self._beat()

    async def _beat(self) -> None:
        held = list(self._slots.held.values())
        for attempts in list(chunks(held, 2 * STEP)) or [[]]:
            claims = [attempt.claim for attempt in attempts]
            renewed = await self._contact.insist(partial(work.heartbeat, self._worker, claims))
            for position in renewed.must_stop:
                self._slots.disown(attempts[position])
            if renewed.vouch_in is not None:
                self.beat_within(renewed.vouch_in)
            if not renewed.joined:
                await self.join()
