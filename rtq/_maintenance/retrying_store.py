"""Redis for a worker or a monitor: a call is repeated until it works, and a fault logged once."""

from __future__ import annotations

import asyncio
import copy
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from rtq._codec.vault import Vault
from rtq._connections.address import Address
from rtq._connections.link import Link
from rtq._connections.ops import Op
from rtq._core.errors import Error, Misconfigured, NewerFormat, Unavailable, WritesRefused
from rtq._core.units import format_duration
from rtq._models.fleet import Finding
from rtq._store import checks
from rtq._wording.logs import log

T = TypeVar("T")

# Without a minimum, a tiny lease would make every round trip over a slow network time out.
_MIN_TIMEOUT_SECONDS = 0.5


@dataclass(eq=False, slots=True)
class _Call:
    late_at: float = math.inf
    """If the call is still unanswered at this time, heartbeats may not be getting through."""
    error: Error | None = None


@dataclass(slots=True)
class _Contact:
    """The state of this process's contact with Redis, which its dedicated stores share."""

    calls: set[_Call] = field(default_factory=set)
    steady_since: float = -math.inf
    lost_at: float | None = None
    outage: str | None = None
    """The kind of outage that was last logged: away, or why writes are refused."""


class RetryingStore:
    """`lease` is the heartbeat TTL. It sets how soon to try again, and what counts as a stall."""

    def __init__(
        self, address: Address, namespace: str, lease: float, vault: Vault | None = None
    ) -> None:
        self.link = Link(address, namespace, patience=0.1, vault=vault)
        self._lease = lease
        self._contact = _Contact()

    def dedicated(self) -> RetryingStore:
        """A store with its own connection, so that its calls never wait behind this one's."""
        store = copy.copy(self)
        # A heartbeat is sent a third into the lease. This leaves a third for a new connection.
        store.link = self.link.dedicated(timeout=max(self._lease / 3, _MIN_TIMEOUT_SECONDS))
        return store

    @property
    def steady_for(self) -> float:
        """Seconds since Redis was last away, stalled or refusing writes."""
        now, contact = time.monotonic(), self._contact
        stalled = any(now > call.late_at for call in contact.calls)
        return 0 if stalled else now - contact.steady_since

    async def run(
        self,
        make_op: Callable[[], Op[T]],
        *,
        fatal: type[Error] | tuple[type[Error], ...] = (),
        after_error: Callable[[Error], Awaitable[None]] | None = None,
    ) -> T:
        """Run an operation until it succeeds, or raises `NewerFormat` or one of `fatal`."""
        call, pause = _Call(), 0.02
        self._contact.calls.add(call)
        try:
            while True:
                # A shorter stall than a third of the lease cannot make a lease lapse.
                call.late_at = min(call.late_at, time.monotonic() + self._lease / 3)
                try:
                    result = await self.link.arun(make_op())
                    break
                except Error as error:
                    if isinstance(error, (NewerFormat, fatal)):
                        raise
                    if isinstance(error, Unavailable):
                        self._note_outage(call, error)
                    else:
                        self._note_error(call, error)
                    if after_error:
                        await after_error(error)
                await asyncio.sleep(pause)
                pause = min(pause * 2, self._lease / 6, 1)
        finally:
            self._contact.calls.remove(call)
            self._end_stall(call)
        self._end_outage()
        return result

    def _note_outage(self, call: _Call, error: Unavailable) -> None:
        contact = self._contact
        call.error, call.late_at = error, -math.inf
        contact.lost_at = contact.lost_at or time.monotonic()
        outage = error.cause if isinstance(error, WritesRefused) else "away"
        if outage != contact.outage:
            contact.outage = outage
            log.warning("waiting for Redis: %s", error)

    def _note_error(self, call: _Call, error: Error) -> None:
        if all(str(each.error) != str(error) for each in self._contact.calls):
            log.error("%s, which rtq will keep retrying: %s", type(error).__name__, error)
        call.error = error
        if isinstance(error, Misconfigured):  # A refused login or ACL stops heartbeats too.
            call.late_at = -math.inf
        else:
            self._end_stall(call)
            self._end_outage()

    def _end_stall(self, call: _Call) -> None:
        if time.monotonic() > call.late_at:
            self._contact.steady_since = time.monotonic()
        call.late_at = math.inf

    def _end_outage(self) -> None:
        contact = self._contact
        if contact.lost_at and not any(isinstance(c.error, Unavailable) for c in contact.calls):
            away_for = format_duration(time.monotonic() - contact.lost_at)
            log.warning("Redis is back after %s", away_for)
            contact.lost_at = contact.outage = None

    async def examine_server(self, *, wait: bool) -> list[Finding]:
        """Raises if rtq cannot work on the server."""
        fatal = Misconfigured if wait else Error
        findings = await self.run(lambda: checks.examine(self.link.prefix), fatal=fatal)
        for finding in findings:
            # Redis may soon take writes again. The first write logs the refusal, and waits.
            if finding.level == "error" and not (wait and finding.check == "writes"):
                raise Misconfigured(finding.message)
        return findings


def log_findings(findings: list[Finding]) -> None:
    for finding in findings:
        if finding.level not in ("ok", "error"):
            (log.warning if finding.level == "warning" else log.info)("%s", finding.message)
