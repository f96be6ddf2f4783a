"""Entering the app's lifespans as a runner starts, and leaving them as it exits."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from rtq._api.hooks import Hook, name_of
from rtq._core.text import describe
from rtq._runner.hooks import aentered, entered
from rtq._runner.loop import Loop
from rtq._wording.logs import log


async def _stay_inside(
    hook: Hook, inside: asyncio.Future[contextvars.Context], leave: asyncio.Event
) -> None:
    async with aentered("lifespan", [hook]):
        inside.set_result(contextvars.copy_context())
        await leave.wait()


class Lifespans(ExitStack):
    """Plain lifespans run outside the event loop, as plain handlers do. `on_lost` is called if an
    async lifespan ends early, as when a task in its task group fails."""

    def __init__(self, loop: Loop, on_lost: Callable[[str], object]) -> None:
        super().__init__()
        self._loop = loop
        self._on_lost = on_lost

    def enter(self, hooks: Sequence[Hook]) -> None:
        for hook in hooks:
            is_async = inspect.isasyncgenfunction(hook)
            manager = self._in_own_task(hook) if is_async else entered("lifespan", [hook])
            self.callback(self._leave, hook, own := ExitStack())
            own.enter_context(manager)

    @staticmethod
    def _leave(hook: Hook, own: ExitStack) -> None:
        """Logs an error and goes on, since the next lifespan may clean up without a `finally`."""
        try:
            own.close()
        except BaseException as error:
            log.exception("the lifespan %s raised %s", name_of(hook), describe(error))

    @contextmanager
    def _in_own_task(self, hook: Hook) -> Iterator[None]:
        """Task groups and cancel scopes must be left by the task that entered them."""
        inside, leave = self._loop.native.create_future(), asyncio.Event()
        task = self._loop.start(_stay_inside(hook, inside, leave))
        self._loop.wait([task, inside])
        if task.done():
            task.result()
        for variable, value in inside.result().items():
            variable.set(value)
        lost = f"the lifespan {name_of(hook)} has ended early"
        task.add_done_callback(lambda _: leave.is_set() or self._on_lost(lost))
        yield
        leave.set()
        self._loop.wait([task])
        task.result()
