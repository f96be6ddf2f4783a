"""A link's connections to the primary. Each is lent to one thread or event loop at a time."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from rtq._connections import faults
from rtq._connections.address import Node
from rtq._connections.primary import Primary
from rtq._connections.wire import Command, Connection

_MAX_IDLE = 32


class Connections:
    def __init__(self, primary: Primary) -> None:
        self.address = primary.address
        self._primary = primary
        # A connection closes itself when it is dropped, so those beyond `maxlen` need no care.
        self._idle: deque[Connection] = deque(maxlen=_MAX_IDLE)

    def close(self) -> None:
        self._idle.clear()

    def is_current(self, connection: Connection) -> bool:
        return connection.node == self._primary.known()

    def take_idle(self) -> Connection | None:
        """An idle connection to the primary, or None. This never blocks."""
        node = self._primary.known()
        return self._idle_to(node) if node else None

    def take(self) -> Connection:
        node = self._primary.known() or self._primary.find()
        return self._idle_to(node) or self._primary.connect(node)

    def _idle_to(self, node: Node) -> Connection | None:
        try:
            while (connection := self._idle.pop()).node != node or self._is_stale(connection):
                connection.close()
        except IndexError:
            return None
        return connection

    def _is_stale(self, connection: Connection) -> bool:
        max_idle = self.address.max_idle
        return max_idle is not None and time.monotonic() > connection.idle_since + max_idle

    def give_back(self, connection: Connection) -> None:
        connection.idle_since = time.monotonic()
        self._idle.append(connection)

    def distrust(self, failed: Connection | None) -> None:
        """Drop all connections after one has failed. The same cause has probably broken the idle
        ones, and the primary may have moved."""
        if failed:
            failed.close()
        self._idle.clear()
        self._primary.doubt()

    def send(self, commands: Sequence[Command]) -> list[Any]:
        """Make one blocking round trip. If it fails, the exception is returned for each command."""
        connection = None
        try:
            connection = self.take()
            replies = connection.ask(commands, self.address.timeout)
        except faults.CAUGHT as failure:
            self.distrust(connection)
            return [failure.with_traceback(None)] * len(commands)
        if faults.need_new_connection(replies):
            self.distrust(connection)
        else:
            self.give_back(connection)
        return replies
