"""Deleting blobs that nothing has referred to for seven days."""

from __future__ import annotations

import asyncio

from rtq._connections.link import Link
from rtq._core.errors import Error, NewerFormat
from rtq._core.text import plural
from rtq._store import blob_sweep
from rtq._wording.logs import log


async def run(link: Link, interval: float) -> None:
    """This takes a plain link, since a `RetryingStore` would count a long sweep as a stall."""
    while True:
        try:
            if deleted := await link.arun(blob_sweep.sweep_if_due(link.prefix)):
                log.info("deleted %s that nothing refers to", plural(deleted, "blob"))
        except NewerFormat:
            raise
        except Error as error:
            log.warning("blobs could not be swept, which will be tried again: %s", error)
            await asyncio.sleep(30 * interval)
        await asyncio.sleep(interval)
