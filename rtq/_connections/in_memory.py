"""Connections to fakeredis in this process, which runs the real scripts with no server."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import hiredis

from rtq._connections.pool import Connections
from rtq._connections.primary import Primary
from rtq._connections.wire import Command, pack
from rtq._core import extras


def fake_connection() -> Any:
    extras.require("testing", "fakeredis", "lupa")
    import fakeredis

    pool: Any = fakeredis.FakeRedis(server=fakeredis.FakeServer(), protocol=2).connection_pool
    return pool.connection_class(**pool.connection_kwargs)


class MemoryConnections(Connections):
    def __init__(self, fake: Any, lock: threading.Lock, primary: Primary) -> None:
        super().__init__(primary)
        self._fake, self._lock = fake, lock

    def send(self, commands: Sequence[Command]) -> list[Any]:
        with self._lock:
            return [self._reply_to(command) for command in commands]

    def _reply_to(self, command: Command) -> Any:
        from redis import ResponseError  # It comes with fakeredis.

        try:
            self._fake.send_packed_command([pack(command)], check_health=False)
            return self._fake.read_response()
        except ResponseError as error:
            return hiredis.ReplyError(str(error))
        except BaseException:
            self._fake.disconnect()  # Or the next command would get this one's reply.
            raise
