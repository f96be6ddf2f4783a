"""A long-running process's contact with Redis: it waits out an outage, and says so once."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable
from typing import TypeVar

from rtq._core.errors import Error, Misconfigured, NewerFormat, Unavailable
from rtq._core.logs import log
from rtq._core.units import format_duration
from rtq._store import checks
from rtq._store.address import Address
from rtq._store.link import Link
from rtq._store.ops import Op

T = TypeVar("T")


class Contact:
    """`lease` is the heartbeat TTL. It sets how soon to try again, and what counts as a stall."""

    def __init__(self, address: Address, namespace: str, lease: float) -> None:
        self.link = Link(address, namespace, patience=0.1)
        self._lease = lease
        self._lost_at: float | None = None
        self._steady_since = -math.inf
        self._struggling = 0

    @property
    def steady_for(self) -> float:
        """Seconds since Redis was last away or stalled."""
        return 0 if self._struggling else time.monotonic() - self._steady_since

    async def insist(self, make_op: Callable[[], Op[T]], *, fatal: type[Error] = NewerFormat) -> T:
        """Run an operation until it succeeds."""
        began, pause, failed = time.monotonic(), 0.02, False
        try:
            while True:
                try:
                    return await self.link.arun(make_op())
                except fatal:
                    raise
                except Error as error:
                    if not failed:
                        failed = True
                        self._struggling += 1
                        self._announce(error)
                await asyncio.sleep(pause)
                pause = min(pause * 2, self._lease / 6, 1)
        finally:
            now = time.monotonic()
            if failed or now - began > self._lease / 2:
                self._steady_since = now
            if failed:
                self._struggling -= 1
                self._recovered(now)

    def _announce(self, error: Error) -> None:
        if self._lost_at is None:
            self._lost_at = time.monotonic()
            level = log.warning if isinstance(error, Unavailable) else log.error
            level("waiting for Redis: %s", error)

    def _recovered(self, now: float) -> None:
        task = asyncio.current_task()
        if self._lost_at is not None and not self._struggling and not (task and task.cancelling()):
            log.warning("Redis is back after %s", format_duration(now - self._lost_at))
            self._lost_at = None

    async def check_server(self, *, wait: bool) -> None:
        """Log what is unsafe about the server, and raise if rtq cannot work on it."""
        fatal = Misconfigured if wait else Error
        for finding in await self.insist(lambda: checks.examine(self.link.prefix), fatal=fatal):
            if finding.level == "error":
                raise Misconfigured(finding.message)
            if finding.level != "ok":
                (log.warning if finding.level == "warning" else log.info)("%s", finding.message)
