"""Running operations against Redis, sync or async.

`Link._moves` turns an operation into moves: send a command, sleep, or wait for a hint. It holds all
the logic of retrying, so only the moves need both a sync and an async form.
"""

from __future__ import annotations

import asyncio
import copy
import math
import os
import threading
import time
from collections.abc import Awaitable, Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from rtq._codec.vault import Vault
from rtq._connections import faults
from rtq._connections.address import Address
from rtq._connections.caller import ScriptCaller
from rtq._connections.hints import Hints
from rtq._connections.ops import AwaitEnd, Blocking, GetVault, Op, RawCommand, Script, Sleep
from rtq._connections.pool import Connections
from rtq._connections.primary import ClusterPrimary, Primary
from rtq._connections.replicas import Replicas
from rtq._connections.senders import Admission, Sender
from rtq._connections.sentinel import SentinelPrimary
from rtq._connections.wire import Command
from rtq._core import background
from rtq._core.errors import Error, Unavailable, WritesRefused

T = TypeVar("T")

_TO_REDIS = (Script, RawCommand)

# A server that has never answered is more likely a mistake in the URL than an outage.
_FIRST_PATIENCE_SECONDS = 0.3


class _Move(Protocol):
    def run(self) -> Any: ...
    def arun(self) -> Awaitable[Any]: ...


_Moves: TypeAlias = Generator[_Move, Any, T]


class _Send(NamedTuple):
    sender: Any
    command: Command
    behind: tuple[Command, ...]

    def run(self) -> Any:
        return self.sender.send(self.command, self.behind)

    def arun(self) -> Any:
        return self.sender.send(self.command, self.behind)


class _Sleep(NamedTuple):
    seconds: float

    def run(self) -> None:
        time.sleep(self.seconds)

    async def arun(self) -> None:
        await asyncio.sleep(self.seconds)


class _Blocking(NamedTuple):
    functions: Sequence[Callable[[], Any]]

    def run(self) -> list[Future[Any]]:
        others = [*map(background.start, self.functions[1:])]
        (first := background.Pending[Any]()).settle(self.functions[0])
        for each in others:
            each.exception()
        return [first, *others]

    async def arun(self) -> list[Future[Any]]:
        futures = [*map(background.start, self.functions)]
        for each in futures:
            with suppress(Exception):
                await asyncio.wrap_future(each)
        return futures


class _ResultWait(ExitStack):
    """Waits for hints about one task. The first wait only subscribes, and returns at once, so that
    the caller looks again: the task may have finished before the subscription began."""

    def __init__(self, link: Link, topic: str) -> None:
        super().__init__()
        self._link, self._topic = link, topic
        self._rung: Any = None
        self.seconds = 0.0

    def _listen(self, ring: Callable[[], object]) -> None:
        self.enter_context(self._link.listen("results", self._topic, ring))

    def run(self) -> None:
        if self._rung is None:
            self._rung = threading.Event()
            self._listen(self._rung.set)
        else:
            self._rung.wait(self.seconds)
            self._rung.clear()

    async def arun(self) -> None:
        loop = asyncio.get_running_loop()
        if self._rung is None:
            rung = self._rung = asyncio.Event()
            self._listen(lambda: loop.call_soon_threadsafe(rung.set))
        else:
            alarm = loop.call_later(self.seconds, self._rung.set)
            try:
                await self._rung.wait()
            finally:
                alarm.cancel()
            self._rung.clear()


def _primary(address: Address, namespace: str) -> Primary:
    if address.kind == "cluster":
        return ClusterPrimary(address, namespace)
    return SentinelPrimary(address) if address.kind == "sentinel" else Primary(address)


class Link:
    """The way to one namespace on one server.

    Every script is safe to repeat, so a call that fails is sent again: at least once, and for up to
    `patience` seconds. If the server has never answered, the link gives up sooner.
    """

    has_other_clients = True
    """Can anything change while this process waits? In the sandbox, nothing can."""

    def __init__(
        self,
        address: Address,
        namespace: str,
        *,
        patience: float = 5.0,
        vault: Vault | None = None,
        connections: Callable[[Primary], Connections] = Connections,
    ) -> None:
        self.address = address
        self.namespace = namespace
        self.vault = vault or Vault()
        self.prefix = f"rtq:{{{namespace}}}:"
        self._scripts = ScriptCaller(self.prefix)
        self.patience = patience
        self._has_answered = False
        self._make_connections = connections
        self._pid = 0
        self._enter_process()

    def _enter_process(self) -> None:
        """A forked child starts afresh: the parent's sockets, locks and threads are not its own."""
        if self._pid != os.getpid():
            self._primary = _primary(self.address, self.namespace)
            self._hints: dict[str, Hints] = {}
            self._use_own_connections()
            self._pid = os.getpid()

    def _use_own_connections(self) -> None:
        self._connections = self._make_connections(self._primary)
        self._connections.address = self.address
        self._admission = Admission(self._connections)
        # WAIT blocks its connection, and must not hold up other calls.
        self._replicated_admission = Admission(self._connections)
        self._replicas = Replicas(self.address, self.prefix)

    def dedicated(self, timeout: float = math.inf) -> Link:
        """A link to the same namespace with its own connections, so its calls never wait behind
        this link's. It gives up on a silent connection after `timeout`, or the URL's if that is
        shorter."""
        self._enter_process()
        link = copy.copy(self)
        link.address = replace(self.address, timeout=min(self.address.timeout, timeout))
        link._use_own_connections()
        return link

    def close(self) -> None:
        """Hang up. A later call connects again."""
        self._enter_process()
        self._connections.close()
        self._primary.close()

    def listen(
        self, audience: str, topic: str, ring: Callable[[], object]
    ) -> AbstractContextManager[None]:
        """Call `ring`, on another thread, at each hint and whenever one may have been missed."""
        self._enter_process()
        hints = self._hints.get(audience) or self._hints.setdefault(
            audience, Hints(self._primary, f"{self.prefix}hints:{audience}")
        )
        return hints.listen(topic, ring)

    def run(self, op: Op[T]) -> T:
        self._enter_process()
        moves, answer = self._moves(op), None
        try:
            while True:
                answer = moves.send(answer).run()
        except StopIteration as done:
            value: T = done.value
            return value
        finally:
            moves.close()

    async def arun(self, op: Op[T]) -> T:
        self._enter_process()
        moves, answer = self._moves(op), None
        try:
            while True:
                answer = await moves.send(answer).arun()
        except StopIteration as done:
            value: T = done.value
            return value
        finally:
            moves.close()

    def _moves(self, op: Op[T], sender: Sender | None = None) -> _Moves[T]:
        """Each request waits to be admitted by a sender, unless the caller passes one that has
        already admitted it."""
        result_wait = None
        try:
            request = next(op)
            while True:
                if isinstance(request, _TO_REDIS):
                    try:
                        reply = yield from (
                            self._carry_out(request, sender)
                            if sender
                            else self._when_admitted(request)
                        )
                    except Error as error:
                        request = op.throw(error)
                        continue
                elif isinstance(request, GetVault):
                    reply = self.vault
                elif isinstance(request, Sleep):
                    reply = yield _Sleep(request.seconds)
                elif isinstance(request, Blocking):
                    reply = yield _Blocking(request.functions)
                else:
                    result_wait = result_wait or self._result_wait(request)
                    result_wait.seconds = request.seconds
                    reply = yield result_wait
                request = op.send(reply)
        except StopIteration as done:
            value: T = done.value
            return value
        finally:
            if result_wait:
                result_wait.close()

    def _result_wait(self, request: AwaitEnd) -> _ResultWait:
        return _ResultWait(self, f"stream {request.id}" if request.or_streams else request.id)

    def _when_admitted(self, request: Script | RawCommand) -> _Moves[Any]:
        waits = request.replicate and self._replicas.are_awaited()
        queued_at = time.monotonic()
        sender: Sender = yield self._replicated_admission if waits else self._admission
        # If Redis became unavailable while this call was queued, fail now. Otherwise each batch of
        # queued calls would wait for its own timeout.
        if sender.gave_up_at > queued_at:
            sender.release()
            if isinstance(sender.gave_up_on, WritesRefused):
                raise copy.copy(sender.gave_up_on)
            raise Unavailable(f"not sent, as the calls ahead of it failed: {sender.gave_up_on}")
        try:
            return (yield from self._carry_out(request, sender))
        except Unavailable as error:
            # A copy has no traceback, which would keep the caller's frames alive.
            sender.gave_up_on, sender.gave_up_at = copy.copy(error), time.monotonic()
            raise
        finally:
            sender.release()

    def _carry_out(self, request: Script | RawCommand, sender: Sender) -> _Moves[Any]:
        if isinstance(request, Script):
            return self._moves(self._scripts.call(request), sender)
        return self._deliver(request, sender)

    def _deliver(self, request: RawCommand, sender: Sender) -> _Moves[Any]:
        deadline, pause = time.monotonic() + _FIRST_PATIENCE_SECONDS, 0.0
        while True:
            if request.replicate:
                reply = yield from self._write(request.command, sender)
            else:
                (reply,) = yield _Send(sender, request.command, ())
            if not isinstance(reply, Exception):
                self._has_answered = True
                return reply
            error = faults.translate(reply, self.address, has_answered=self._has_answered)
            if self._has_answered and not pause:
                # Count the patience from the first failure, because noticing a silent connection
                # has already taken a whole timeout.
                deadline = time.monotonic() + self.patience
            if not isinstance(error, Unavailable) or time.monotonic() + pause >= deadline:
                raise error
            yield _Sleep(pause)
            pause = min(pause * 2 or 0.05, 0.5)

    def _write(self, command: Command, sender: Sender) -> _Moves[Any]:
        """Send a write, and wait for replicas to have it. Returns its reply, or the failure."""
        behind = self._replicas.commands()
        reply, *others = yield _Send(sender, command, behind)
        if isinstance(reply, Exception) or not behind:
            return reply
        replies = dict(zip(behind, others, strict=True))
        if failure := self._replicas.failure(replies):
            return failure
        if self._replicas.settle(replies):
            return reply
        # The primary turns out to have a replica. Waiting for it now covers the write above too.
        confirmed = yield from self._write(("PING",), sender)
        return confirmed if isinstance(confirmed, Exception) else reply
