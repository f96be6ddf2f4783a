"""Side work: the pool calls, threads, asyncio tasks and programs that an attempt starts.

A retry must not run beside the side work of the attempt before it. Public hooks report some of it:

    asyncio tasks                  the event loop's task factory
    calls in the default pool      `DefaultPool`, which serves `asyncio.to_thread`
    programs from `subprocess`     an audit hook
    greenlets                      gevent's spawn callback

No hook reports a new thread, a call in another pool, or a process that starts in another way. Those
are searched for once an attempt has failed. They are only suspects, as their owner is unknown.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from rtq._replay.step_timeout import note_pool_call
from rtq._runner import app_code, pools, programs
from rtq._runner.work_items import PoolCall, SideTask, Suspect, WorkItem

T = TypeVar("T")

# From Python 3.14, multiprocessing starts its processes through a server, with the second event.
_FORKS = ("os.fork", "_posixsubprocess.fork_exec")

active: contextvars.ContextVar[SideWork | None] = contextvars.ContextVar("side_work", default=None)


class SideWork:
    """The side work of one attempt. Any thread may add to it."""

    is_over = has_forked = False
    _prune_at = 16

    def __init__(self, older_threads: list[threading.Thread] | None = None) -> None:
        """Attempts that begin together can share one list of the threads that are there."""
        self.began = time.monotonic()
        self.items: set[WorkItem] = set()
        self.older_threads = older_threads or threading.enumerate()

    def add(self, item: WorkItem) -> None:
        self.items.add(item)
        if len(self.items) >= self._prune_at:
            self.items -= {each for each in self.items.copy() if not each.is_running()}
            self._prune_at = 2 * len(self.items) + 16

    def running(self) -> list[WorkItem]:
        if self is _last_to_start_a_program:
            _assign_new_programs()
        return [each for each in self.items.copy() if each.is_running()]

    def certain(self) -> list[WorkItem]:
        """What is running, and is known to be this attempt's work."""
        return [each for each in self.running() if each.is_certain]

    def suspects(self, ended_at: float) -> list[WorkItem]:
        """All that is running, and may be the work of this attempt, whose handler has ended."""
        _assign_new_programs()
        unowned = [each for each in _unowned.running() if each.noted_at >= self.began]
        threads = _as_suspects(each for each in self.new_threads() if not _is_helper(each))
        return self.running() + unowned + threads + pools.calls(ended_at)

    def new_threads(self) -> set[threading.Thread]:
        return set(threading.enumerate()).difference(self.older_threads)

    def has_own_thread(self) -> bool:
        """Is a new thread running the app's code? Daemons do not count, as they may be helpers."""
        functions = (pools.function_of(each) for each in self.new_threads() if not each.daemon)
        return not all(map(_is_library_function, functions))

    def is_starved(self) -> bool:
        """Is the attempt waiting for the default pool, which other attempts' calls have filled?"""
        calls = [each for each in self.running() if isinstance(each, PoolCall)]
        return bool(calls) and all(each.is_queued() for each in calls)

    def close(self) -> None:
        self.is_over = True
        if self.has_forked or self is _last_to_start_a_program:
            _assign_new_programs()  # If they were found later, another attempt would be suspected.


_unowned = SideWork()
"""What was started outside any attempt's context, as by a thread or by a lifespan's task."""
_all_attempts = SideWork()
"""Has the default pool's calls, and knows the threads that were there before the first attempt."""
_last_to_start_a_program: SideWork | None = None


def leftovers() -> list[WorkItem]:
    """What attempts have left running, and an ordinary program would finish before it exits."""
    threads = (each for each in _all_attempts.new_threads() if not each.daemon)
    own_threads = _as_suspects(each for each in threads if not pools.is_pool_thread(each))
    return own_threads + _all_attempts.running() + pools.calls(time.monotonic())


def current() -> SideWork | None:
    work = active.get()
    return None if work is None or work.is_over else work


def _assign_new_programs() -> None:
    """The audit event for a program comes before it has a pid, so the two are matched afterwards.

    If one child has appeared since the last event, it belongs to the attempt that caused the event.
    """
    global _last_to_start_a_program
    starter, _last_to_start_a_program = _last_to_start_a_program, None
    found = programs.find_new()
    children = [each for each in found if each.parent_pid == os.getpid()]
    for program in found:
        if starter and children == [program]:
            program.is_certain = True
            starter.add(program)
        else:
            _unowned.add(program)


def _is_library_function(function: object) -> bool:
    code = getattr(function, "__code__", None)
    return bool(code and not app_code.is_own(code.co_filename))


def _is_helper(thread: threading.Thread) -> bool:
    """A pool's worker is not side work, and nor is a library's daemon, such as an exporter."""
    is_library = _is_library_function(pools.function_of(thread))
    return is_library and (thread.daemon or pools.is_pool_thread(thread))


def _as_suspects(threads: Iterable[threading.Thread]) -> list[WorkItem]:
    return [Suspect(each, lambda thread: thread.is_alive()) for each in threads]


def _note_greenlet(greenlet: Any) -> None:
    if not _is_library_function(getattr(greenlet, "_run", None)):
        (current() or _unowned).add(Suspect(greenlet, lambda each: not each.dead))


def _audit(event: str, _args: object) -> None:
    global _last_to_start_a_program
    if event == "subprocess.Popen":
        _assign_new_programs()
        _last_to_start_a_program = current()
    elif event in _FORKS and (work := current()):
        work.has_forked = True


class DefaultPool(ThreadPoolExecutor):
    """The event loop's default pool, which notes the attempt that makes each call."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads, pools.DEFAULT_POOL)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = super().submit(fn, *args, **kwargs)
        pools.accounted_for.add(future)
        note_pool_call(future)
        _all_attempts.add(call := PoolCall(future))
        (current() or _unowned).add(call)
        return future


def watch(loop: asyncio.AbstractEventLoop) -> None:
    """Install the hooks. What the app's import and lifespans have started is no attempt's work."""
    global _all_attempts
    apps_factory: Any = loop.get_task_factory()

    def factory(loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = (
            apps_factory(loop, coro, **options)
            if apps_factory
            else asyncio.Task(coro, loop=loop, **options)
        )
        if work := current():
            work.add(SideTask(task, coro))
        return task

    _all_attempts = SideWork()
    programs.find_new()
    if pools.exist():
        pools.accounted_for.update(pools.futures())
    loop.set_task_factory(factory)
    sys.addaudithook(_audit)
    if gevent := sys.modules.get("gevent"):
        gevent.Greenlet.add_spawn_callback(_note_greenlet)
