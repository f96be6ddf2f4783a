"""Noting side work where it begins. Python offers no hooks there, so the functions are wrapped."""

from __future__ import annotations

import asyncio
import functools
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from operator import attrgetter, methodcaller
from types import FrameType
from typing import Any, TypeAlias

from rtq._runner import app_code, side_work
from rtq._runner.patching import when_imported, wrap
from rtq._runner.side_work import Greenlet, PoolCall, PoolJob, Program, Task, Thread, untracked

_Original: TypeAlias = Callable[..., Any]

_ANYIO_THREADS = 40

pool_processes: set[int] = set()
"""The pids of process pools' workers, which are idle once their calls have ended."""


def _caller() -> FrameType:
    """Who called the wrapped function, looking past go-betweens such as `asyncio.gather`."""
    for frame in app_code.stack(sys._getframe()):
        is_wrapper = frame.f_globals.get("__name__") in (__name__, wrap.__module__)
        if not is_wrapper and app_code.package_of(frame) not in ("asyncio", "gevent"):
            return frame
    return sys._getframe()


def _submit_to_threads(
    submit: _Original, pool: Any, function: _Original, /, *args: Any, **kwargs: Any
) -> Any:
    work = side_work.current()
    if work and not type(pool).__name__.startswith("Interpreter"):  # That one pickles its calls.
        function = functools.partial(work.call, function)
    return _submit(submit, pool, function, *args, **kwargs)


def _submit(submit: _Original, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    work = side_work.current()
    with untracked():  # The workers that this may start are the pool's.
        future = submit(pool, *args, **kwargs)
    pool_processes.update(getattr(pool, "_processes", None) or ())
    if work:
        work.add(PoolCall(future))
    return future


def _new_job(init: _Original, job: Any, pool: Any, *args: Any, **kwargs: Any) -> None:
    init(job, pool, *args, **kwargs)
    pool_processes.update(filter(None, (getattr(each, "pid", None) for each in pool._pool)))
    if work := side_work.current():
        number = job._job
        work.add(PoolJob(lambda: number not in pool._cache or pool._state == "TERMINATE"))


def _track_multiprocessing_pools(module: Any) -> None:
    for result in (module.ApplyResult, module.IMapIterator):
        wrap(result, "__init__", _new_job)


def _track_anyio(module: Any, threads: int) -> None:
    """Its pool serves starlette's `run_in_threadpool`, and has no futures."""
    run_sync = module.run_sync

    @functools.wraps(run_sync)
    async def tracked(func: _Original, *args: Any, **options: Any) -> Any:
        if not (work := side_work.current()):
            return await run_sync(func, *args, **options)
        limiter = module.current_default_thread_limiter()
        if limiter.total_tokens == _ANYIO_THREADS:  # The app has not chosen a number.
            limiter.total_tokens = max(threads, _ANYIO_THREADS)
        future = Future[None]()

        def call() -> Any:
            if not future.set_running_or_notify_cancel():
                return None
            side_work.active.set(work)
            try:
                return func(*args)
            finally:
                future.set_result(None)

        work.add(PoolCall(future))
        try:
            with untracked():
                return await run_sync(call, **options)
        finally:
            future.cancel()

    module.run_sync = tracked


def _start_thread(start: _Original, thread: threading.Thread) -> None:
    if work := side_work.current():
        work.add_thread(thread)
    start(thread)
    if work:
        work.add(Thread(thread, _caller()))


def _on_greenlet(greenlet: Any) -> None:
    if (work := side_work.current()) and app_code.runs_in(_caller()):
        work.add(Greenlet(greenlet))


def _start_program(init: _Original, program: Any, /, *args: Any, **kwargs: Any) -> None:
    init(program, *args, **kwargs)
    if work := side_work.current():
        work.add(Program(program, program.pid, methodcaller("poll")))


def _start_process(start: _Original, process: Any) -> None:
    start(process)
    # Libraries start these for their pools.
    if (work := side_work.current()) and app_code.runs_in(_caller()):
        work.add(Program(process, process.pid, attrgetter("exitcode")))


async def _start_on_loop(start: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> Any:
    work = side_work.current()
    with untracked():
        transport, protocol = await start(*args, **kwargs)
    if work:
        work.add(Program(transport, transport.get_pid(), methodcaller("get_returncode")))
    return transport, protocol


def _create_task(create: _Original, *args: Any, **kwargs: Any) -> Any:
    task = create(*args, **kwargs)
    if work := side_work.current():
        work.add(Task(task, _caller()))
    return task


def _shield(shield: _Original, arg: Any) -> Any:
    future = asyncio.ensure_future(arg)
    side_work.shielded.update(getattr(future, "_children", [future]))  # Those of a `gather`.
    return shield(future)


def track_before_import(threads: int) -> None:
    """The app, as it is imported, may keep references to these functions."""
    wrap(ThreadPoolExecutor, "submit", _submit_to_threads)
    wrap(subprocess.Popen, "__init__", _start_program)
    wrap(asyncio, "shield", _shield)
    when_imported(
        {
            "anyio.to_thread": lambda module: _track_anyio(module, threads),
            "concurrent.futures.process": lambda m: wrap(m.ProcessPoolExecutor, "submit", _submit),
            "gevent": lambda module: module.Greenlet.add_spawn_callback(_on_greenlet),
            "multiprocessing.pool": _track_multiprocessing_pools,
            "multiprocessing.process": lambda m: wrap(m.BaseProcess, "start", _start_process),
        }
    )


def track_after_import(loop: asyncio.AbstractEventLoop) -> None:
    """These come last, so that no other wrapper, such as Sentry's, hides who the caller is."""
    wrap(threading.Thread, "start", _start_thread)
    wrap(loop, "create_task", _create_task)
    wrap(loop, "subprocess_exec", _start_on_loop)
    wrap(loop, "subprocess_shell", _start_on_loop)
