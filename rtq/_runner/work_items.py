"""The kinds of side work: how to tell whether each still runs, and how to stop it.

An item holds only a weak reference to its future, thread or task, whose result may be large.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from weakref import ref

from rtq._runner import app_code

# A call that has not started after this long is waiting behind other calls.
_QUEUED_SECONDS = 0.25
# A task that runs asyncio's code or rtq's, as from `create_task(queue.get())`, is the app's own.
_NEVER_HELPERS = (os.path.dirname(asyncio.__file__), os.path.dirname(os.path.dirname(__file__)))


class WorkItem:
    def __init__(self, *, is_certain: bool) -> None:
        self.is_certain = is_certain
        """False if it may be another attempt's, or a helper that is meant to outlive attempts."""
        self.noted_at = time.monotonic()

    def is_running(self) -> bool:
        raise NotImplementedError

    def stop(self) -> bool:
        """Stop it, if that is possible. Returns whether this may have harmed other attempts."""
        return False

    def is_kept(self) -> bool:
        """Once it has ended: might something that outlives the attempt still refer to it?"""
        return True


class Suspect(WorkItem):
    """Work that cannot be stopped, and that may not be the attempt's own."""

    def __init__(self, subject: Any, is_running: Callable[[Any], object]) -> None:
        super().__init__(is_certain=False)
        self._subject, self._is_running = ref(subject), is_running

    def is_running(self) -> bool:
        return (subject := self._subject()) is not None and bool(self._is_running(subject))


class PoolCall(WorkItem):
    """A call in the event loop's default pool."""

    def __init__(self, future: Future[Any]) -> None:
        super().__init__(is_certain=True)
        self._future = ref(future)

    def is_running(self) -> bool:
        return bool((future := self._future()) and not future.done())

    def is_queued(self) -> bool:
        future = self._future()
        is_pending = future and not (future.running() or future.done())
        return bool(is_pending) and time.monotonic() > self.noted_at + _QUEUED_SECONDS

    def stop(self) -> bool:
        if self.is_queued() and (future := self._future()):
            future.cancel()
        return False


class SideTask(WorkItem):
    """An asyncio task. One that runs a library's coroutine may be a client's keep-alive."""

    def __init__(self, task: asyncio.Task[Any], coroutine: object) -> None:
        file = code.co_filename if (code := getattr(coroutine, "cr_code", None)) else ""
        super().__init__(is_certain=app_code.is_own(file) or file.startswith(_NEVER_HELPERS))
        self.task = ref(task)
        self._is_cancelled = False

    def is_running(self) -> bool:
        return bool((task := self.task()) and not task.done())

    def stop(self) -> bool:
        if self._is_cancelled or not (task := self.task()):
            return False
        self._is_cancelled = True
        return task.cancel()

    def is_kept(self) -> bool:
        return self.task() is not None
