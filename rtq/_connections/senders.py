"""How a crowd of callers shares connections: threads take one each, and a loop's tasks share one.

A loop's task first waits for a turn, which has no timeout. It keeps the turn through its retries,
and through loading a script, so the server is asked to do such things only so many times at once.

`send` returns the command's reply, and then the replies to the commands that go `behind` it. Calls
that share a round trip share those commands too: each is sent once, after all the calls.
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

_LOOP_TURNS = 256
# Watching a socket and setting a timer for each call would cost more than the call.
_LINGER_SECONDS = 1.0


class Sender:
    gave_up_at = -math.inf
    gave_up_on = Unavailable()
    """When and why a caller last gave up."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    def end_turn(self) -> None:
        """Let the next caller in."""


class ThreadSender(Sender):
    """Serves one call. A program's threads are few enough for none to wait for a turn."""

    def send(self, command: Command, behind: tuple[Command, ...]) -> list[Any]:
        return self._connections.send([command, *behind])


class _Call(NamedTuple):
    packed: bytes
    behind: tuple[Command, ...]
    replies: asyncio.Future[list[Any]]


class LoopSender(Sender):
    """The calls made during one round trip go together in the next.

    It runs on callbacks, since a task of its own could be cancelled with a caller's, or be left
    pending when the loop closes. Only its calls and the loop refer to it, so it and its connection
    go when the loop is closed or dropped.
    """

    def __init__(self, connections: Connections) -> None:
        super().__init__(connections)
        self._loop = asyncio.get_running_loop()
        self._turns = asyncio.Semaphore(_LOOP_TURNS)
        self._connection: Connection | None = None
        self._connecting = False
        self._waiting: list[_Call] = []
        self._sent: list[_Call] = []
        self._behind: list[Command] = []
        self._replies_due = 0
        self._quiet_for = 0.0
        self._tick = min(connections.address.timeout, _LINGER_SECONDS) / 5

    async def take_turn(self) -> None:
        await self._turns.acquire()

    def end_turn(self) -> None:
        if not self._loop.is_closed():
            self._turns.release()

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
        try:  # Not in the loop's executor, which the program may have filled.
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
                raise ConnectionError("the server spoke out of turn")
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
            # Ticks and not the clock, so that a loop that was busy does not blame the server.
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


class Turns:
    """The move that waits for a turn, and gives the sender for this thread or event loop."""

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
        await sender.take_turn()
        return sender
