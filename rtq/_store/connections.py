"""Connections to the one server that holds a namespace.

A namespace lives in a single hash slot. So Sentinel and Cluster differ from a plain server only in
how the primary is found, and WAIT, INFO and pub/sub always reach the node that has the data.
"""

from __future__ import annotations

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any, TypeAlias

import hiredis
import redis
import redis.asyncio
from redis.crc import key_slot

from rtq._store.address import Address
from rtq._store.ops import Argument

Command: TypeAlias = tuple[Argument, ...]
Node: TypeAlias = tuple[str, int]

_MAX_PER_LOOP = 32
# redis-py packs async commands in Python, which costs more than all else in a large batch.
_pack: Callable[[Any], bytes] = hiredis.pack_command


def _connection(module: Any, address: Address, node: Node, **options: Any) -> Any:
    """An unopened connection from `redis` or `redis.asyncio`. It never retries by itself."""
    options = {"db": address.db, "protocol": 2, **address.login} | options
    options["socket_connect_timeout"] = min(address.timeout, 3)
    if address.kind == "unix":
        return module.UnixDomainSocketConnection(path=address.path, **options)
    kind = module.Connection if address.tls is None else module.SSLConnection
    return kind(host=node[0], port=node[1], **options, **(address.tls or {}))


def _ask_seed(address: Address, seed: Node, key: str) -> Node | None:
    login = address.sentinel_login if address.kind == "sentinel" else address.login
    connection = _connection(redis, address, seed, socket_timeout=1, db=0, **login)
    try:
        if address.kind == "sentinel":
            connection.send_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", address.path)
            found = connection.read_response()
        else:
            connection.send_command("CLUSTER", "SLOTS")
            slot, ranges = key_slot(key.encode()), connection.read_response()
            found = next((owner for low, high, owner, *_ in ranges if low <= slot <= high), None)
    finally:
        connection.disconnect()
    return ((found[0] or b"").decode() or seed[0], int(found[1])) if found else None


class _LoopPool:
    """An async connection belongs to one event loop, and is closed when that shuts down."""

    def __init__(self) -> None:
        self.idle: deque[tuple[int, Any]] = deque()
        self.room = asyncio.Semaphore(_MAX_PER_LOOP)
        self.keeper = self._keep(self.idle)

    @staticmethod
    async def _keep(idle: deque[tuple[int, Any]]) -> AsyncGenerator[None]:
        try:
            yield  # A loop finalises its async generators as it shuts down.
        finally:
            while idle:
                await idle.pop()[1].disconnect(nowait=True)


class Connections:
    def __init__(self, address: Address, key: str) -> None:
        self._address = address
        self._key = key
        self._seeds = deque(address.hosts)
        self._node: Node | None = None
        self._generation = 0
        self._pid = os.getpid()
        self._idle: deque[tuple[int, Any]] = deque()
        self._pools: dict[asyncio.AbstractEventLoop, _LoopPool] = {}

    def reset(self) -> None:
        """Distrust every open connection, and find the primary anew."""
        self._node = None
        self._generation += 1

    def close(self) -> None:
        self.reset()
        while self._idle:
            self._idle.pop()[1].disconnect()

    def _locate(self) -> Node:
        address = self._address
        if address.kind not in ("sentinel", "cluster"):
            return address.hosts[0] if address.hosts else ("", 0)
        problem: Exception = redis.ConnectionError("no node knows which server is the primary")
        # The next search asks another seed first, in case this one's view is out of date.
        seeds = list(self._seeds)
        self._seeds.rotate(-1)
        for seed in seeds:
            try:
                if node := _ask_seed(address, seed, self._key):
                    return node
            except redis.RedisError as error:
                problem = error
        raise problem

    def new(self) -> Any:
        node = self._node = self._node or self._locate()
        return _connection(redis, self._address, node, socket_timeout=self._address.timeout)

    def send(self, commands: Sequence[Command]) -> list[Any]:
        """Send commands one after another on one connection."""
        if self._pid != os.getpid():  # After a fork, the sockets are the parent's.
            self._pid, self._idle, self._pools = os.getpid(), deque(), {}
        try:
            generation, connection = self._idle.pop()
        except IndexError:
            generation, connection = -1, None
        if generation != self._generation:
            if connection:
                connection.disconnect()
            generation, connection = self._generation, self.new()
        try:
            replies = []
            for command in commands:
                connection.send_packed_command([_pack(command)], check_health=False)
                replies.append(connection.read_response())
        except redis.ResponseError:
            raise
        except BaseException:
            connection.disconnect()  # A reply may still be on its way.
            raise
        finally:
            self._idle.append((generation, connection))
        return replies

    async def _pool(self) -> _LoopPool:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            for closed in [each for each in list(self._pools) if each.is_closed()]:
                self._pools.pop(closed, None)
            self._pools[loop] = _LoopPool()
            await anext(self._pools[loop].keeper)
        return self._pools[loop]

    async def asend(self, commands: Sequence[Command]) -> list[Any]:
        pool = await self._pool()
        # The wait for a connection counts too, or a crowd of callers would wait without bound.
        async with asyncio.timeout(self._address.timeout), pool.room:
            connection: Any
            generation, connection = pool.idle.pop() if pool.idle else (-1, None)
            if generation != self._generation:
                if connection:
                    await connection.disconnect(nowait=True)
                generation = self._generation
                node = self._node = self._node or await asyncio.to_thread(self._locate)
                # With a timeout of its own, redis-py can swallow a cancel on Python 3.11.
                connection = _connection(redis.asyncio, self._address, node, socket_timeout=None)
            try:
                replies = []
                for command in commands:
                    await connection.send_packed_command(_pack(command), False)
                    replies.append(await connection.read_response())
            except redis.ResponseError:
                raise
            except BaseException:
                await connection.disconnect(nowait=True)
                raise
            finally:
                pool.idle.append((generation, connection))
        return replies
