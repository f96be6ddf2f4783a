"""Applying retention, and finishing what a dead worker left half done."""

from __future__ import annotations

import asyncio

from rtq._duties.contact import Contact
from rtq._store import work


class Housekeeper:
    def __init__(self, contact: Contact, interval: float) -> None:
        self._contact = contact
        self._interval = interval

    async def run(self) -> None:
        while True:
            if not await self._contact.insist(work.tidy):
                await asyncio.sleep(self._interval)
