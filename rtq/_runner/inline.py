"""Running lifespans and async handlers inside a test's own process, for the sandbox."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Coroutine, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from rtq._api.hooks import Hook
from rtq._runner.execute import RunAsync
from rtq._runner.hooks import aentered, entered


def on_a_new_loop(work: Coroutine[Any, Any, Any]) -> Any:
    if asyncio._get_running_loop() is None:
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as thread:  # An async test has called `drain`.
        return thread.submit(contextvars.copy_context().run, asyncio.run, work).result()


def runner_for(lifespans: Sequence[Hook], loop: asyncio.AbstractEventLoop) -> RunAsync:
    """How another thread runs async handlers: on the loop of the async lifespans, if any."""
    if not any(map(inspect.isasyncgenfunction, lifespans)):
        return on_a_new_loop
    return lambda work: asyncio.run_coroutine_threadsafe(work, loop).result()


@contextmanager
def inside(lifespans: Sequence[Hook]) -> Iterator[RunAsync]:
    """Enter the lifespans, and yield the function that runs async handlers inside them."""
    if not any(map(inspect.isasyncgenfunction, lifespans)):
        with entered("lifespan", lifespans):
            yield on_a_new_loop
        return
    ready, leave = Future[Any](), threading.Event()

    async def live() -> None:
        async with aentered("lifespan", lifespans):
            run_async = runner_for(lifespans, asyncio.get_running_loop())
            ready.set_result((run_async, contextvars.copy_context()))
            await asyncio.to_thread(leave.wait)

    with ThreadPoolExecutor(1) as thread:
        life = thread.submit(asyncio.run, live())
        try:
            wait([life, ready], return_when=FIRST_COMPLETED)
            if life.done():
                life.result()
            run_async, context = ready.result()
            for variable, value in context.items():
                variable.set(value)
            yield run_async
        finally:
            leave.set()
    life.result()
