"""A runner's event loop. It lasts as long as the process, as module-level async clients expect."""

from __future__ import annotations

import asyncio
import sys
import warnings
from collections.abc import Collection, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from rtq._runner import interruption, side_work
from rtq._runner.work_items import SideTask

T = TypeVar("T")


def _loop_of_the_app() -> asyncio.AbstractEventLoop:
    """The loop that the app has set, since its clients may be tied to it, or else a new one."""
    with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
        loop = asyncio.get_event_loop()
        if not (loop.is_closed() or loop.is_running()):
            return loop
    return asyncio.new_event_loop()


async def _catching(work: Coroutine[Any, Any, Any], errors: list[BaseException]) -> Any:
    """Put an error in `errors`. If the task held it, the handler's locals would stay alive."""
    try:
        return await work
    except BaseException as error:
        errors.append(error)


class _GeventLoop(asyncio.SelectorEventLoop):
    """Under gevent, all threads are greenlets on the loop's own thread. So the loop must wait in a
    way that lets them run, and their `call_soon` must wake it."""

    def call_soon(self, *args: Any, **options: Any) -> asyncio.Handle:  # type: ignore[override]
        return self.call_soon_threadsafe(*args, **options)


class Loop:
    """It is never closed, since the app's finalizers and `atexit` hooks may yet use it."""

    def __init__(self, threads: int) -> None:
        self.native = _loop_of_the_app()
        if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
            self.native = _GeventLoop()
        if not getattr(self.native, "_default_executor", None):
            self.native.set_default_executor(side_work.DefaultPool(threads))
        asyncio.set_event_loop(self.native)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Avoids `create_task`, because the app's task factory might start the work at once."""
        return asyncio.Task(work, loop=self.native)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Like `asyncio.run`, this leaves none of the attempt's tasks behind."""
        errors: list[BaseException] = []
        task = self.start(_catching(work, errors))
        with interruption.calling(partial(self.native.call_soon_threadsafe, task.cancel)):
            self.wait([task])
        while rest := _tasks_of_the_attempt():
            self.cancel(rest)
        if errors:
            raise errors.pop()
        result: T = task.result()
        return result

    def wait(self, futures: Collection[asyncio.Future[Any]]) -> None:
        """Run the loop until one of these is done."""
        # Playwright's sync driver marks its own loop as this thread's running one.
        other = asyncio._get_running_loop()
        asyncio._set_running_loop(None)
        try:
            while not any(each.done() for each in futures):
                waiter = self.start(asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED))
                while not waiter.done():
                    # `sys.exit` in a task stops the loop. Go on, as the task's awaiter gets it too.
                    with suppress(SystemExit, KeyboardInterrupt, asyncio.CancelledError):
                        self.native.run_until_complete(waiter)
        finally:
            asyncio._set_running_loop(other)

    def cancel(self, tasks: Collection[asyncio.Task[Any]]) -> None:
        for task in tasks:
            task.cancel()
        for task in tasks:
            if not task.done():
                self.wait([task])

    def finish(self) -> None:
        if not self.native.is_closed():
            self.cancel(asyncio.all_tasks(self.native))
            self.wait([self.start(self.native.shutdown_asyncgens())])


def _tasks_of_the_attempt() -> list[asyncio.Task[Any]]:
    work = side_work.current()
    items = [each for each in work.certain() if isinstance(each, SideTask)] if work else []
    return [task for each in items if (task := each.task())]
