"""Waiting until replicas have a write, so that a failover does not lose it.

A WAIT follows the write, in the same round trip. With `wait_replicas=N`, the write waits for N
replicas or raises. By default it waits for one if the primary has any, and never raises. To learn
whether it has any, an INFO also follows a write, at most once a second.
"""

from __future__ import annotations

import math
from time import monotonic
from typing import Any

from rtq._connections import faults
from rtq._connections.address import Address
from rtq._connections.wire import Command
from rtq._core.errors import NotReplicated
from rtq._wording.logs import log

_WAIT_MS = 1000
_SKIP_SECONDS = 30.0
_LOOK_SECONDS = 1.0
# Each command that an ACL refuses makes an entry in the server's ACL log.
_LOOK_SECONDS_IF_REFUSED = 300.0

_LOOK: Command = ("INFO", "replication")


def count_online(info: str) -> int:
    """How many replicas in a reply to INFO can confirm a write. One that is syncing cannot."""
    return info.count(",state=online")


class Replicas:
    """What one link knows of its primary's replicas. Threads share it without a lock, because the
    worst that a race can cause is an extra INFO or log line."""

    def __init__(self, address: Address, prefix: str) -> None:
        self._address = address
        self._required = address.wait_replicas
        self._has_replica = False
        self._look_at = self._skip_until = -math.inf
        # Redis must answer before the connection's own timeout.
        self._wait_ms = math.ceil(address.timeout * 500)
        if self._required is None:
            self._wait_ms = min(self._wait_ms, _WAIT_MS)
        self._wait: Command = ("WAIT", self._required or 1, self._wait_ms)
        # WAIT only covers writes up to its own connection's last one. A call that is repeated on a
        # new connection may write nothing, so a dummy write goes before the WAIT.
        self._confirm = (("SET", f"{prefix}confirm", "", "PX", 1), self._wait)

    def are_awaited(self) -> bool:
        """Whether a write that is sent now waits for a replica."""
        if self._required is None:
            return self._has_replica and monotonic() >= self._skip_until
        return self._required > 0

    def commands(self) -> tuple[Command, ...]:
        """The commands to send after a write, in the same round trip."""
        confirm = self._confirm if self.are_awaited() else ()
        if self._required is None and monotonic() >= self._look_at:
            return (_LOOK, *confirm)
        return confirm

    def failure(self, replies: dict[Command, Any]) -> Exception | None:
        """The error that fails the write, among the replies to `commands`."""
        reply = replies.get(self._wait)
        # A WAIT that a failover ends must fail the write, which is then sent to the new primary.
        if isinstance(reply, Exception) and (self._required or faults.is_temporary(reply)):
            return reply
        return None

    def settle(self, replies: dict[Command, Any]) -> bool:
        """Read the replies to `commands`. Returns False if they reveal a replica that the write did
        not wait for, so the caller must wait now."""
        if _LOOK in replies:
            info = replies[_LOOK]
            is_shown = isinstance(info, bytes)
            self._has_replica = is_shown and count_online(info.decode(errors="replace")) > 0
            is_refused = not is_shown and not faults.is_temporary(info)
            pause = _LOOK_SECONDS_IF_REFUSED if is_refused else _LOOK_SECONDS
            self._look_at = monotonic() + pause
        if self._wait not in replies:
            return not self.are_awaited()
        confirmed = replies[self._wait]
        if self._required and confirmed < self._required:
            raise NotReplicated(
                f"{confirmed} of {self._required} replicas confirmed the write, so a failover "
                "could lose it; send the same calls again to make sure"
            )
        if isinstance(confirmed, Exception):
            self._skip(f"it refused WAIT ({self._address.scrub(str(confirmed))})")
        elif not confirmed:
            self._skip(f"none answered within {self._wait_ms} ms")
        return True

    def _skip(self, why: str) -> None:
        if (now := monotonic()) >= self._skip_until:
            self._skip_until = now + _SKIP_SECONDS
            log.warning(
                "no replica of Redis at %s confirmed a write: %s. For the next %d s rtq does not "
                "wait for one, so a failover could lose new tasks, signals and answers",
                *(self._address, why, _SKIP_SECONDS),
            )
