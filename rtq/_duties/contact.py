"""A long-running process's contact with Redis: it waits out an outage, and says so once."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable
from typing import TypeVar

from rtq._core.errors import Error, Misconfigured, NewerFormat, RedisFull, Unavailable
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
        self._failing = self._away = 0
        """How many operations are being repeated, and how many of those find Redis away."""

    @property
    def steady_for(self) -> float:
        """Seconds since Redis was last away or stalled."""
        return 0 if self._away else time.monotonic() - self._steady_since

    async def insist(self, make_op: Callable[[], Op[T]], *, fatal: type[Error] = NewerFormat) -> T:
        """Run an operation until it succeeds."""
        began, pause, failed, away = time.monotonic(), 0.02, False, False
        try:
            while True:
                try:
                    result = await self.link.arun(make_op())
                    break
                except fatal:
                    raise
                except Error as error:
                    if not failed:
                        failed = True
                        self._failing += 1
                        self._announce(error)
                    # A full server still takes heartbeats, so the reaper need not hold back.
                    if not (away or isinstance(error, RedisFull)):
                        away = True
                        self._away += 1
                await asyncio.sleep(pause)
                pause = min(pause * 2, self._lease / 6, 1)
        finally:
            self._failing, self._away = self._failing - failed, self._away - away
            if away or time.monotonic() - began > self._lease / 2:
                self._steady_since = time.monotonic()
        if self._lost_at is not None and not self._failing:
            lasted = format_duration(time.monotonic() - self._lost_at)
            log.warning("Redis is back after %s", lasted)
            self._lost_at = None
        return result

    def _announce(self, error: Error) -> None:
        if self._lost_at is None:
            self._lost_at = time.monotonic()
            level = log.warning if isinstance(error, Unavailable) else log.error
            level("waiting for Redis: %s", error)

    async def check_server(self, *, wait: bool) -> None:
        """Log what is unsafe about the server, and raise if rtq cannot work on it."""
        fatal = Misconfigured if wait else Error
        for finding in await self.insist(lambda: checks.examine(self.link.prefix), fatal=fatal):
            if finding.level == "error":
                raise Misconfigured(finding.message)
            if finding.level != "ok":
                (log.warning if finding.level == "warning" else log.info)("%s", finding.message)
