"""What an attempt sets going beside its handler: calls in pools, threads, tasks and programs.

A retry must not run beside these. But a library's long-lived helper, such as the thread of a
connection pool or an exporter, belongs to no attempt, whichever happened to start it. So a thread
or a task counts only if the app's own code started it, or is running in it.
"""

from __future__ import annotations

import asyncio
import contextvars
import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakSet, ref

from rtq._runner import app_code, programs

T = TypeVar("T")

COMPLETED_WAIT_SECONDS = 2.0
"""How long a result waits for calls in pools. The worker's patience is longer."""

CALL_LEFT = "a handler left a call running in a pool; await or enqueue it"

# A call that has not started after this long is behind others, and not just on its way.
_QUEUED_SECONDS = 0.25
_CONDITION_WAIT = threading.Condition.wait.__code__

active: contextvars.ContextVar[SideWork | None] = contextvars.ContextVar("side_work", default=None)
shielded: WeakSet[asyncio.Future[Any]] = WeakSet()
_of_threads: WeakKeyDictionary[threading.Thread, SideWork] = WeakKeyDictionary()
_lock = threading.RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


class Piece:
    """One call, thread, task or program."""

    may_be_helper = True
    """If so, an attempt that completes may leave it running."""
    delays_exit = False
    """If so, its runner waits for it before leaving."""

    def has_ended(self) -> bool:
        raise NotImplementedError

    def is_working(self) -> bool:
        """Is it running, and the attempt's own rather than a helper?"""
        return not self.has_ended()

    def stop(self) -> ref[Any] | None:
        """Stop it, if that can be done. Returns its handle, if others may be relying on it."""
        return None


class PoolCall(Piece):
    may_be_helper, delays_exit = False, True

    def __init__(self, future: Future[Any]) -> None:
        self._future = ref(future)  # Its result may be large.
        self._made_at = time.monotonic()

    def has_ended(self) -> bool:
        return not (future := self._future()) or future.done()

    def is_queued(self) -> bool:
        future = self._future()
        is_pending = future and not (future.running() or future.done())
        return bool(is_pending) and time.monotonic() > self._made_at + _QUEUED_SECONDS

    def stop(self) -> None:
        if self.is_queued() and (future := self._future()):
            future.cancel()


class PoolJob(Piece):
    """In a pool of `multiprocessing`, which has no futures."""

    may_be_helper, delays_exit = False, True

    def __init__(self, is_over: Callable[[], bool]) -> None:
        self._is_over = is_over

    def has_ended(self) -> bool:
        return self._is_over()


def _is_waiting_for_work(frame: FrameType) -> bool:
    """Is this thread waiting on a queue or an event, or idle in a server or an endless loop?"""
    if app_code.package_of(frame) != "selectors":
        return frame.f_code is _CONDITION_WAIT
    callers = {each.f_code.co_name for each in app_code.stack(frame)}
    return bool(callers & {"run_forever", "serve_forever"}) and "run_until_complete" not in callers


class Thread(Piece):
    def __init__(self, thread: threading.Thread, starter: FrameType) -> None:
        self._thread = ref(thread)
        self.delays_exit = not thread.daemon
        self._is_own = app_code.runs_in(starter)

    def has_ended(self) -> bool:
        return not ((thread := self._thread()) and thread.is_alive())

    def is_working(self) -> bool:
        if not ((thread := self._thread()) and thread.is_alive()):
            return False
        frame = sys._current_frames().get(thread.ident or 0)
        can_idle = thread.daemon and not isinstance(thread, threading.Timer)
        if can_idle and frame and _is_waiting_for_work(frame):
            return False
        return self._is_own or any(map(app_code.runs_in, app_code.stack(frame)))


class Task(Piece):
    def __init__(self, task: asyncio.Task[Any], starter: FrameType) -> None:
        self.task = ref(task)
        self._is_own = app_code.runs_in(starter)
        self._is_stopped = False

    def has_ended(self) -> bool:
        return not (task := self.task()) or task.done()

    def is_working(self) -> bool:
        if not (task := self.task()) or task.done():
            return False
        awaited: Any = task.get_coro()
        while not self._is_own and (frame := getattr(awaited, "cr_frame", None)):
            self._is_own, awaited = app_code.runs_in(frame), awaited.cr_await
        return self._is_own

    def stop(self) -> ref[Any] | None:
        if self._is_stopped or not (task := self.task()):
            return None
        self._is_stopped = True
        task.cancel()
        return self.task


class Greenlet(Piece):
    def __init__(self, greenlet: Any) -> None:
        self._greenlet = ref(greenlet)

    def has_ended(self) -> bool:
        return (greenlet := self._greenlet()) is None or greenlet.dead


class Program(Piece):
    def __init__(self, handle: T, pid: int, status_of: Callable[[T], int | None]) -> None:
        self._handle: Any = handle
        self._pid = pid
        self._status_of = status_of
        self._killed: set[int] = set()

    def has_ended(self) -> bool:
        try:
            if self._handle and self._status_of(self._handle) is None:
                return False
        except ValueError:  # multiprocessing, once the handle is closed.
            pass
        self._handle = None
        return not (self._killed and programs.any_running(self._killed))

    def stop(self) -> ref[Any] | None:
        if self._killed:
            return None
        self._killed = programs.kill_tree(self._pid)
        if self._killed:
            return ref(self._handle)
        self._handle = None
        return None


class SideWork:
    # Most attempts have none, so these cost nothing until there is some.
    pieces: tuple[()] | list[Piece] = ()
    is_over = False
    _prune_at = 16
    _contexts: dict[ref[threading.Thread], contextvars.Context] | None = None

    def add(self, piece: Piece) -> None:
        with _lock:
            self.pieces = self.pieces or []
            if len(self.pieces) >= self._prune_at:
                self.pieces = [each for each in self.pieces if not each.has_ended()]
                self._prune_at = 2 * len(self.pieces) + 16
            self.pieces.append(piece)

    def add_thread(self, thread: threading.Thread) -> None:
        """What that thread sets going is the attempt's too."""
        _of_threads[thread] = self

    def call(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Make a call in a pool's thread, which is not to keep the context variables it sets."""
        with _lock:
            self._contexts = contexts = self._contexts or {}
        thread = ref(threading.current_thread())  # Its number may be reused in another pool.
        if (context := contexts.get(thread)) is None:
            context = contexts[thread] = contextvars.copy_context()
            context.run(active.set, self)
        return context.run(function, *args, **kwargs)

    def unfinished(self, *, completed: bool) -> list[Piece]:
        with untracked():
            pieces = [each for each in self.pieces if not (completed and each.may_be_helper)]
            return [each for each in pieces if each.is_working()]

    def stop(self) -> list[ref[Any]]:
        """Stop what can be stopped. Returns the handles that others may be relying on."""
        with untracked():
            pieces = self.unfinished(completed=False)
            # A shielded task is to run to its end, and any of the others may be its own.
            if any(isinstance(each, Task) and each.task() in shielded for each in pieces):
                return []
            return [*filter(None, [each.stop() for each in pieces])]

    def is_starved(self) -> bool:
        """Is it waiting for a pool that is full of others' calls?"""
        calls = [each for each in self.unfinished(completed=True) if isinstance(each, PoolCall)]
        return bool(calls) and all(each.is_queued() for each in calls)

    def close(self) -> None:
        self.is_over, self.pieces, self._contexts = True, (), None


_NOBODY = SideWork()
_NOBODY.close()


def current() -> SideWork | None:
    work = active.get() or _of_threads.get(threading.current_thread())
    return None if work is None or work.is_over else work


@contextmanager
def untracked() -> Iterator[None]:
    token = active.set(_NOBODY)
    try:
        yield
    finally:
        active.reset(token)


def any_kept(handles: list[ref[Any]]) -> bool:
    """Does something that outlives the attempt, such as a global, still refer to one of these?"""
    if any(each() for each in handles):
        gc.collect()
    return any(each() for each in handles)
