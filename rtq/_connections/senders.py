"""How concurrent calls share connections. Each thread takes its own; a loop's tasks share one.

An event loop admits 256 calls at a time, and the rest queue with no timeout. A call stays admitted
while it retries or uploads a script, which bounds the load that retries put on a server.

`send(command, behind)` returns the command's reply, followed by the replies to the `behind`
commands, such as WAIT. If several calls share a round trip, each of those is sent once, at the end.
"""

from __future__ import annotations

import asyncio
import math
import threading
import weakref
from contextlib import suppress
from typing import Any, NamedTuple

from rtq._connections import faults, wire
from rtq._connections.pool import Connections
from rtq._connections.wire import Command, Connection
from rtq._core.errors import Unavailable

_CALLS_AT_ONCE = 256
# An event loop keeps its connection for this long after its last call. Registering the socket and a
# timer for every call would cost more than the call itself.
_LINGER_SECONDS = 1.0


class Sender:
    gave_up_at = -math.inf
    gave_up_on = Unavailable()
    """When and why a caller last gave up."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    def release(self) -> None:
        """The call is over, so admit the next one."""


class ThreadSender(Sender):
    """Sends one call from a thread. Threads are few, so they are always admitted."""

    def send(self, command: Command, behind: tuple[Command, ...]) -> list[Any]:
        return self._connections.send([command, *behind])


class _Call(NamedTuple):
    packed: bytes
    behind: tuple[Command, ...]
    replies: asyncio.Future[list[Any]]


class LoopSender(Sender):
    """Sends an event loop's calls. Those made during one round trip go together in the next.

    It uses callbacks, because an asyncio task could be cancelled along with a caller, or be left
    pending when the loop closes. Only the loop and calls in flight refer to the sender, so it and
    its connection are freed with the loop.
    """

    def __init__(self, connections: Connections) -> None:
        super().__init__(connections)
        self._loop = asyncio.get_running_loop()
        self._room = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._connection: Connection | None = None
        self._connecting = False
        self._waiting: list[_Call] = []
        self._sent: list[_Call] = []
        self._behind: list[Command] = []
        self._replies_due = 0
        self._quiet_for = 0.0
        self._tick = min(connections.address.timeout, _LINGER_SECONDS) / 5

    async def admit(self) -> None:
        await self._room.acquire()

    def release(self) -> None:
        if not self._loop.is_closed():
            self._room.release()

    def send(self, command: Command, behind: tuple[Command, ...]) -> asyncio.Future[list[Any]]:
        replies = self._loop.create_future()
        self._waiting.append(_Call(wire.pack(command), behind, replies))
        self._send_waiting()
        return replies

    def _send_waiting(self) -> None:
        if self._sent or self._connecting or not self._waiting:
            return
        if self._connection and not self._connections.is_current(self._connection):
            self._let_go()
        connection = self._connection or self._take_connection()
        if connection:
            self._sent = [call for call in self._waiting if not call.replies.cancelled()]
            self._waiting = []
            self._behind = [*dict.fromkeys(each for call in self._sent for each in call.behind)]
            commands = [*(call.packed for call in self._sent), *map(wire.pack, self._behind)]
            self._replies_due = len(commands)
            self._write(connection, b"".join(commands))

    def _take_connection(self) -> Connection | None:
        """An idle connection, or None while a thread opens one."""
        if connection := self._connections.take_idle():
            self._hold(connection)
            return connection
        self._connecting = True
        try:  # Use a new thread, because the program may have filled the loop's executor.
            threading.Thread(target=self._connect, name="rtq-connect", daemon=True).start()
        except RuntimeError:  # The interpreter is exiting, or has too many threads.
            self._connect()
        return None

    def _connect(self) -> None:
        outcome: Connection | Exception
        try:
            outcome = self._connections.take()
        except Exception as failure:
            outcome = failure.with_traceback(None)
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._on_connected, outcome)

    def _on_connected(self, outcome: Connection | Exception) -> None:
        self._connecting = False
        if isinstance(outcome, Exception):
            self._fail(outcome)
        else:
            self._hold(outcome)
            self._send_waiting()

    def _hold(self, connection: Connection) -> None:
        self._connection, self._quiet_for = connection, 0
        connection.set_timeout(0)
        self._loop.add_reader(connection.fileno(), self._read, connection)
        self._loop.call_later(self._tick, self._check, weakref.ref(connection))

    def _let_go(self) -> Connection | None:
        connection, self._connection = self._connection, None
        if connection:
            self._loop.remove_reader(connection.fileno())
            self._loop.remove_writer(connection.fileno())
        return connection

    def _write(self, connection: Connection, data: bytes = b"") -> None:
        self._quiet_for = 0
        try:
            connection.write(data)
        except wire.WOULD_BLOCK:
            self._loop.add_writer(connection.fileno(), self._write, connection)
        except OSError as failure:
            self._fail(failure)
        else:
            if not data:
                self._loop.remove_writer(connection.fileno())

    def _read(self, connection: Connection) -> None:
        self._quiet_for = 0
        try:
            replies = connection.read(self._replies_due or 1)
            if not self._sent:
                raise ConnectionError("the server sent a reply that no call awaits")
        except wire.WOULD_BLOCK:
            return
        except faults.CAUGHT as failure:
            self._fail(failure)
            return
        if faults.need_new_connection(replies):
            self._connections.distrust(self._let_go())
        self._answer(replies)

    def _check(self, held: weakref.ref[Connection]) -> None:
        """Give an idle connection back, and give up on a silent one."""
        connection = held()
        if connection is None or connection is not self._connection:
            return
        if self._sent and self._quiet_for >= self._connections.address.timeout:
            self._fail(TimeoutError())
        elif not self._sent and self._quiet_for >= _LINGER_SECONDS:
            self._let_go()
            self._connections.give_back(connection)
        else:
            # Count ticks rather than elapsed time. Otherwise a handler that blocked the loop would
            # make the server look silent.
            self._quiet_for += self._tick
            self._loop.call_later(self._tick, self._check, held)

    def _fail(self, failure: Exception) -> None:
        self._connections.distrust(self._let_go())
        self._sent, self._waiting = self._sent + self._waiting, []
        self._behind = [*{each for call in self._sent for each in call.behind}]
        self._answer([failure.with_traceback(None)] * (len(self._sent) + len(self._behind)))

    def _answer(self, replies: list[Any]) -> None:
        sent, self._sent, self._replies_due = self._sent, [], 0
        shared = dict(zip(self._behind, replies[len(sent) :], strict=False))
        for call, reply in zip(sent, replies, strict=False):
            if not call.replies.cancelled():
                call.replies.set_result([reply, *map(shared.get, call.behind)])
        self._send_waiting()


class Admission:
    """The move that waits until a call is admitted, and returns its thread's or loop's sender."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        # Held weakly, so that no event loop is kept alive.
        self._of_loops = weakref.WeakValueDictionary[int, LoopSender]()

    def run(self) -> Sender:
        return ThreadSender(self._connections)

    async def arun(self) -> Sender:
        loop = asyncio.get_running_loop()
        if not (sender := self._of_loops.get(id(loop))):
            sender = self._of_loops[id(loop)] = LoopSender(self._connections)
        await sender.admit()
        return sender
