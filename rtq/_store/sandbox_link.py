"""The sandbox's link: it stores in this process, and explains a wait that could never end."""

from __future__ import annotations

import threading
from functools import partial
from typing import NoReturn, TypeVar

from rtq._codec.vault import Vault
from rtq._connections import address
from rtq._connections.in_memory import MemoryConnections, fake_connection
from rtq._connections.link import Link
from rtq._connections.ops import AwaitEnd, Op
from rtq._core.errors import InvalidState
from rtq._store import tasks

T = TypeVar("T")


class MemoryLink(Link):
    has_other_clients = False

    def __init__(self, namespace: str, vault: Vault | None = None) -> None:
        connections = partial(MemoryConnections, fake_connection(), threading.Lock())
        nowhere = address.parse("unix:///memory?wait_replicas=0")
        super().__init__(nowhere, namespace, vault=vault, connections=connections)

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
