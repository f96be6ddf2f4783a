"""Running an attempt's flows, sync or async, and suspending once all that is left of them waits.

A flow is a generator, so each durable call is written once. It yields a `Future`, to get its
result; a `Work`, to have it called; or a `Block`, when it has met a wait that is not over.
"""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from rtq._core.endings import AttemptEnded, Suspended
from rtq._core.errors import InvalidInput, InvalidState
from rtq._replay import branches

T = TypeVar("T")

# How long the other branches get to make their next call: turns of the event loop, or for a thread,
# seconds. Going from one call to the next through a gather takes about three turns.
_QUIET_TURNS, _QUIET_SECONDS = 20, 0.05


class Work(NamedTuple):
    function: Callable[[], Any]


class Block(NamedTuple):
    """Raises `Suspended`, or returns after `seconds` if a step is running, to look again."""

    key: str
    waiting_for: str
    seconds: float


Flow: TypeAlias = Generator["Future[Any] | Work | Block", Any, T]


def mapped(flow: Flow[Any], convert: Callable[[Any], T]) -> Flow[T]:
    return convert((yield from flow))


class Activity:
    def __init__(self, root: branches.Branch) -> None:
        self.root = root
        self.is_concurrent = False
        self.is_suspended = False
        self.blocked: dict[str, str] = {}
        """What each wait that is not over waits for, by its key."""
        self.working = 0
        """How many steps' functions are running."""
        self._is_closed = False
        self._busy = self._changes = 0
        self._changed = threading.Condition()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._sleepers: set[asyncio.Future[None]] = set()
        self._on_idle: asyncio.Future[None] | None = None

    def require_open(self) -> None:
        if self.is_suspended:
            raise Suspended
        if self._is_closed:
            raise AttemptEnded

    def close(self) -> None:
        """The handler has ended. What it left waiting stops, and suspends nothing."""
        self._is_closed = True
        self._wake_all()

    async def drain(self) -> None:
        """Wait until the steps in flight have been stored."""
        while self._busy:
            self._loop = asyncio.get_running_loop()
            self._on_idle = self._loop.create_future()
            if self._busy:
                await self._on_idle

    def run(self, flow: Flow[T]) -> T:
        resume: Callable[[], Any] = flow.__next__
        with self.in_flight():
            while True:
                try:
                    request = resume()
                except StopIteration as done:
                    return cast(T, done.value)
                try:
                    resume = partial(flow.send, self._serve(request))
                except BaseException as error:
                    resume = partial(flow.throw, error)

    async def arun(self, flow: Flow[T]) -> T:
        resume: Callable[[], Any] = flow.__next__
        self._loop = asyncio.get_running_loop()
        with self.in_flight():
            while True:
                try:
                    request = resume()
                except StopIteration as done:
                    return cast(T, done.value)
                try:
                    resume = partial(flow.send, await self._aserve(request))
                except BaseException as error:
                    resume = partial(flow.throw, error)

    def _serve(self, request: Future[Any] | Work | Block) -> Any:
        if isinstance(request, Future):
            return request.result()
        if isinstance(request, Block):
            return self._block(request)
        self._count(0, working=1)
        try:
            result = request.function()
        finally:
            self._count(0, working=-1)
        if inspect.iscoroutine(result):
            result.close()
            raise InvalidInput("the function is async, so await ctx.astep(...) instead")
        return result

    async def _aserve(self, request: Future[Any] | Work | Block) -> Any:
        if isinstance(request, Future):
            return await asyncio.wrap_future(request)
        if isinstance(request, Block):
            return await self._ablock(request)
        self._count(0, working=1)
        try:
            result = request.function()
            return await result if inspect.isawaitable(result) else result
        finally:
            self._count(0, working=-1)

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        """The attempt does not suspend meanwhile, unless this blocks."""
        self.is_concurrent = self.is_concurrent or branches.current() is not self.root
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, busy: int, working: int = 0) -> None:
        with self._changed:
            self._busy += busy
            self.working += working
            self._changes += 1
            self._changed.notify_all()
            if self._loop and not self._busy and (self._sleepers or self._on_idle):
                self._on_loop(self._suspend_if_quiet, self._changes, _QUIET_TURNS)

    def _on_loop(self, function: Callable[..., object], *args: object) -> None:
        if self._loop and self._loop is asyncio._get_running_loop():
            self._loop.call_soon(function, *args)
        elif self._loop:
            with suppress(RuntimeError):  # A sync handler's own loop has closed.
                self._loop.call_soon_threadsafe(function, *args)

    def _suspend_if_quiet(self, changes: int, turns: int) -> None:
        if changes != self._changes:
            return
        if self._on_idle:
            _wake(self._on_idle)
        elif turns and self.is_concurrent:
            self._on_loop(self._suspend_if_quiet, changes, turns - 1)
        else:
            self._suspend()

    def _suspend(self) -> None:
        self.is_suspended = self.is_suspended or not self._is_closed
        self._wake_all()

    def _wake_all(self) -> None:
        with self._changed:
            self._changed.notify_all()
            for sleeper in self._sleepers:
                self._on_loop(_wake, sleeper)

    def has_stopped(self) -> bool:
        return self.is_suspended or self._is_closed

    def _block(self, block: Block) -> None:
        if self._busy > 1 and asyncio._get_running_loop():
            raise InvalidState("this wait would block the steps in flight; await its async twin")
        self.blocked[block.key] = block.waiting_for
        self._count(-1)
        try:
            with self._changed:
                while not self.has_stopped():
                    changes, pause = self._changes, _QUIET_SECONDS * self.is_concurrent
                    was_woken = self._changed.wait(block.seconds if self._busy else pause)
                    if not self._busy and changes == self._changes:
                        self._suspend()
                    elif self.working and not was_woken:
                        break
        finally:
            self._unblock(block)
        self.require_open()

    async def _ablock(self, block: Block) -> None:
        loop = asyncio.get_running_loop()
        self.blocked[block.key] = block.waiting_for
        sleeper: asyncio.Future[None] = loop.create_future()
        timer: asyncio.TimerHandle

        def look_again() -> None:
            nonlocal timer
            if self.working:
                _wake(sleeper)
            else:
                timer = loop.call_later(block.seconds, look_again)

        timer = loop.call_later(block.seconds, look_again)
        with self._changed:
            self._sleepers.add(sleeper)
            self._count(-1)
        try:
            if not self.has_stopped():
                await sleeper
        finally:
            timer.cancel()
            with self._changed:
                self._sleepers.remove(sleeper)
            self._unblock(block)
        self.require_open()

    def _unblock(self, block: Block) -> None:
        self._count(1)
        if not self.is_suspended:
            del self.blocked[block.key]


def _wake(sleeper: asyncio.Future[None]) -> None:
    if not sleeper.done():
        sleeper.set_result(None)
