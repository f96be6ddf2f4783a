"""Applying retention, and finishing what a dead worker left half done."""

from __future__ import annotations

import asyncio

from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import work


async def run(store: RetryingStore, interval: float) -> None:
    while True:
        if not await store.run(work.tidy):
            await asyncio.sleep(interval)
