"""Running an attempt's flows, sync or async, and counting those that are under way.

A flow is a generator, so that one implementation serves sync and async callers. It yields a
`Request`, and is sent the result when that is done.
"""

from __future__ import annotations

import asyncio
import inspect
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from rtq._attempts.endings import AttemptEnded, Suspended
from rtq._core.errors import InvalidInput
from rtq._replay.branches import Branch, Tree, enclosing_step

T = TypeVar("T")

_THREAD_ITERATION_SECONDS = 0.002


class Bell:
    """Ends a `Pause` early. It can be rung from any thread."""

    def __init__(self) -> None:
        self._rung = threading.Event()
        self._wake: Callable[[], object] | None = None

    def ring(self) -> None:
        self._rung.set()
        if wake := self._wake:
            with suppress(RuntimeError):  # A sync handler's own loop has closed.
                wake()

    def wait(self, seconds: float | None) -> None:
        self._rung.wait(seconds)
        self._rung.clear()

    async def await_(self, seconds: float | None) -> None:
        loop, rung = asyncio.get_running_loop(), asyncio.Event()
        self._wake = partial(loop.call_soon_threadsafe, rung.set)
        timer = None if seconds is None else loop.call_later(seconds, rung.set)
        try:
            if not self._rung.is_set():
                await rung.wait()
        finally:
            self._wake = None
            self._rung.clear()
            if timer:
                timer.cancel()


class Work(NamedTuple):
    """Call a step's function."""

    function: Callable[[], Any]
    on_cancel: Callable[[], bool]
    """Called if the step's branch is cancelled. Returns whether the step is to finish anyway."""


class Pause(NamedTuple):
    """Do nothing for so many seconds, or until the bell rings or the attempt stops."""

    seconds: float | None
    bell: Bell | None = None
    ends_at_stop: bool = True
    """If false, a suspension does not have to end the pause. Cutting the attempt short does."""


class Settle(NamedTuple):
    """Let other branches run for so many iterations of the event loop, or until `is_enough`."""

    iterations: int
    is_enough: Callable[[], bool] = lambda: False


class IsAsync:
    """Answered at once: is the flow's caller awaiting it, rather than blocking on it?"""


Request: TypeAlias = Future[Any] | Work | Pause | Settle | IsAsync
Flow: TypeAlias = Generator[Request, Any, T]


def mapped(flow: Flow[Any], convert: Callable[[Any], T]) -> Flow[T]:
    return convert((yield from flow))


class Activity:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.calls = 0
        """How many steps, spawns and waits the handler has begun in this attempt."""
        self.busy = 0
        """How many calls are doing work. Waits are not counted. The attempt suspends only at 0."""
        self.changes = 0
        """This rises whenever a call begins or ends."""
        self.changed_at = time.monotonic()
        self.on_idle: Bell | None = None
        self.is_suspended = False
        self.is_closed = False
        self.is_cut_short = False
        self._lock = threading.Lock()
        self._bells: set[Bell] = set()
        self._step_tasks: set[asyncio.Task[Any]] = set()

    @property
    def has_stopped(self) -> bool:
        """Whether calls are refused. Inside a step they are refused only after `cut_short`."""
        return self.is_cut_short if enclosing_step.get() else self.is_suspended or self.is_closed

    def require_open(self) -> None:
        if self.has_stopped:
            raise Suspended if self.is_suspended else AttemptEnded

    def suspend(self) -> None:
        """From now on, every step, spawn and wait raises `Suspended`."""
        self.is_suspended = self.is_suspended or not self.is_closed
        self.tree.is_unwinding = True
        self._ring_all()

    def close(self) -> None:
        """The handler has ended. Its open waits stop, without suspending the task."""
        self.is_closed = True
        self._ring_all()

    def cut_short(self) -> None:
        """The attempt must stop now, without waiting for its steps in flight."""
        self.is_cut_short = self.tree.is_unwinding = True
        self.close()
        for task in list(self._step_tasks):
            task.get_loop().call_soon_threadsafe(task.cancel)

    def drain(self) -> Flow[None]:
        """Wait until the steps in flight have been stored."""
        self.on_idle = Bell()
        with self.idle():
            while self.busy and not self.is_cut_short:
                yield Pause(None, self.on_idle, ends_at_stop=False)

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        """Count the caller as `busy` inside this block, so that the attempt cannot suspend."""
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    @contextmanager
    def idle(self) -> Iterator[None]:
        """Inside this block the caller does not count as `busy`, so the attempt may suspend."""
        self._count(-1)
        try:
            yield
        finally:
            self._count(1)

    def run(self, flow: Flow[T]) -> T:
        resume: Callable[[], Any] = flow.__next__
        with self.in_flight():
            while True:
                try:
                    request = resume()
                except StopIteration as done:
                    return cast(T, done.value)
                try:
                    resume = partial(flow.send, self.serve(request))
                except BaseException as error:
                    resume = partial(flow.throw, error)

    async def arun(self, flow: Flow[T]) -> T:
        resume: Callable[[], Any] = flow.__next__
        delayed: list[asyncio.CancelledError] = []
        with self.in_flight():
            try:
                while True:
                    try:
                        request = resume()
                    except StopIteration as done:
                        return cast(T, done.value)
                    try:
                        resume = partial(flow.send, await self._aserve(request, delayed))
                    except BaseException as error:
                        resume = partial(flow.throw, error)
            finally:
                if delayed:  # A cancel was delayed until the step's result was stored.
                    raise delayed[0]

    def serve(self, request: Request) -> Any:
        if isinstance(request, IsAsync):
            return False
        if isinstance(request, Future):
            return request.result()
        if isinstance(request, Pause):
            with self._ringing(request) as bell:
                return bell.wait(request.seconds)
        if isinstance(request, Settle):
            for _ in range(request.iterations if self.tree.threads else 0):
                if request.is_enough():
                    break
                time.sleep(_THREAD_ITERATION_SECONDS)
            return None
        result = request.function()
        if inspect.iscoroutine(result):
            result.close()
            raise InvalidInput("the function is async, so await ctx.astep(...) instead")
        return result

    async def _aserve(self, request: Request, delayed: list[asyncio.CancelledError]) -> Any:
        if isinstance(request, IsAsync):
            return True
        if isinstance(request, Future):
            return await asyncio.wrap_future(request)
        if isinstance(request, Pause):
            with self._ringing(request) as bell:
                return await bell.await_(request.seconds)
        if isinstance(request, Settle):
            for _ in range(request.iterations):
                if request.is_enough():
                    break
                await asyncio.sleep(0)
            return None
        branch = self.tree.here()
        if self.tree.is_alone(branch, enclosing_step.get()):
            return await _call(request.function)
        return await self._call_apart(request, branch, delayed)

    async def _call_apart(
        self, work: Work, branch: Branch, delayed: list[asyncio.CancelledError]
    ) -> Any:
        """Run a step in a task of its own, so that cancelling its branch need not cancel it."""
        task = asyncio.Task(_call(work.function), loop=asyncio.get_running_loop())
        self.tree.continue_in(task, branch)
        self._step_tasks.add(task)
        task.add_done_callback(self._step_tasks.discard)
        may_finish = False
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as cancel:
                may_finish = may_finish if delayed else work.on_cancel()
                delayed[:] = [cancel]
                if not may_finish:
                    task.cancel()
        return task.result()

    @contextmanager
    def _ringing(self, pause: Pause) -> Iterator[Bell]:
        self._bells.add(bell := pause.bell or Bell())
        if self.is_cut_short or (self.has_stopped and pause.ends_at_stop):
            bell.ring()
        try:
            yield bell
        finally:
            self._bells.discard(bell)

    def _ring_all(self) -> None:
        for bell in list(self._bells):
            bell.ring()

    def _count(self, change: int) -> None:
        with self._lock:
            self.busy += change
            self.changes += 1
            self.changed_at = time.monotonic()
        if not self.busy and (bell := self.on_idle):
            bell.ring()


async def _call(function: Callable[[], Any]) -> Any:
    result = function()
    return await result if inspect.isawaitable(result) else result
