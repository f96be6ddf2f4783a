"""Keeping a request open: until its client leaves, its token expires, or the server is to stop.

ASGI does not tell an app that its server is to stop. The server just waits for open responses, so
one stream would keep it up for ever. So this listens for the signals, and passes them on.
"""

from __future__ import annotations

import asyncio
import math
import signal
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from types import FrameType
from typing import Any

from starlette.types import Receive

# A server takes requests for a moment after the signal. One that takes them later has not stopped.
_STOPPING_SECONDS = 2.0

_open: set[asyncio.Task[Any]] = set()


class _OnSignal:
    signalled_at = -math.inf

    def __init__(self, servers_own: Callable[[int, FrameType | None], object]) -> None:
        self._servers_own = servers_own

    def __call__(self, number: int, frame: FrameType | None) -> None:
        _OnSignal.signalled_at = time.monotonic()
        for task in list(_open):
            with suppress(RuntimeError):  # Its event loop has closed.
                task.get_loop().call_soon_threadsafe(task.cancel)
        self._servers_own(number, frame)


def _listen_for_signals() -> None:
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(number)
            if callable(handler) and not isinstance(handler, _OnSignal):
                signal.signal(number, _OnSignal(handler))


async def _hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def keep_open(work: Coroutine[Any, Any, object], receive: Receive, seconds: float) -> None:
    """Do the work, unless it is cut short, or takes longer than `seconds`."""
    _listen_for_signals()
    working, listening = asyncio.create_task(work), asyncio.create_task(_hang_up(receive))
    _open.add(working)
    if time.monotonic() < _OnSignal.signalled_at + _STOPPING_SECONDS:
        working.cancel()
    try:
        timeout = None if seconds == math.inf else seconds
        await asyncio.wait(
            [working, listening], timeout=timeout, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        _open.remove(working)
        working.cancel()
        listening.cancel()
    if working.done() and not working.cancelled():
        working.result()
