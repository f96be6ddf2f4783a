"""The hash seed that a namespace's runners share, so that replays see a set in the same order.

A process gets its seed as it starts, but only the app's import tells which Redis has the seed. So
the first runner starts with a guess, and is started again if that was wrong.
"""

from __future__ import annotations

import asyncio
import os
import secrets
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial

from rtq._connections import address
from rtq._connections.link import Link
from rtq._core.errors import Error
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import work
from rtq._worker.settings import Settings

_LOOK_AHEAD_SECONDS = 1.0


async def guess(settings: Settings) -> int | None:
    """None if the user has chosen a seed. A random guess is right in a new namespace."""
    if os.environ.get("PYTHONHASHSEED"):
        return None
    stored = None
    if settings.url:  # The app can override $RTQ_URL, but not --url.
        namespace = settings.namespace or address.default_namespace()
        link = Link(address.parse(settings.url), namespace)
        with closing(link), suppress(Error, TimeoutError, ValueError):
            read = link.arun(work.read_hash_seed(link.prefix))
            stored = await asyncio.wait_for(read, _LOOK_AHEAD_SECONDS)
    return stored or 1 + secrets.randbelow(2**32 - 1)  # 0 would turn randomization off.


async def agree(
    store: RetryingStore,
    guessed: int | None,
    after_error: Callable[[Error], Awaitable[None]] | None = None,
) -> int | None:
    propose = partial(work.agree_on_hash_seed, guessed or 0)
    return guessed and await store.run(propose, after_error=after_error)
