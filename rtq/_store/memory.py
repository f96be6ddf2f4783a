"""A link to fakeredis in this process: the real scripts, with no server."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

import hiredis

from rtq._core import extras
from rtq._core.errors import InvalidState
from rtq._store import address, tasks
from rtq._store.connections import Connections
from rtq._store.link import Link
from rtq._store.ops import AwaitEnd, Op
from rtq._store.primary import Primary
from rtq._store.wire import Command, pack

T = TypeVar("T")


def _fake_connection() -> Any:
    extras.require("testing", "fakeredis", "lupa")
    import fakeredis

    pool: Any = fakeredis.FakeRedis(server=fakeredis.FakeServer(), protocol=2).connection_pool
    return pool.connection_class(**pool.connection_kwargs)


class _MemoryConnections(Connections):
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


class MemoryLink(Link):
    def __init__(self, namespace: str) -> None:
        connections = partial(_MemoryConnections, _fake_connection(), threading.Lock())
        nowhere = address.parse("unix:///memory?wait_replicas=0")
        super().__init__(nowhere, namespace, connections=connections)

    async def arun(self, op: Op[T]) -> T:
        return self.run(op)

    def _result_wait(self, request: AwaitEnd) -> NoReturn:
        rule = "and in a sandbox only drain() runs tasks"
        info = next(iter(self.run(tasks.infos([request.id]))), None)
        if info is None or info.finished_at:
            raise InvalidState(f"run {request.id} is running, {rule}")
        problem = f"task {info.id} is {info.state}, {rule}"
        if info.attempts and (last := info.attempts[-1]).error:
            problem += f". Attempt {last.number} ended as {last.outcome}: {last.error}"
        if any(wait.until for wait in info.waiting_on):
            problem += ". drain(skip_waits=True) moves the clock past its wait"
        raise InvalidState(problem)
