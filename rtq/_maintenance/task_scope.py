"""Background asyncio tasks that all end when one fails."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any


class TaskScope:
    """Like a TaskGroup, but it cancels its tasks at the end, and does not wrap their errors."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._outcome: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def start(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def finish(self, error: BaseException | None = None) -> None:
        if self._outcome.done():
            return
        if error:
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(None)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            self.finish(task.exception())

    async def run(self, work: Coroutine[Any, Any, object]) -> None:
        """Run until `work` ends, `finish` is called or any task fails; then cancel the rest."""
        self.start(work).add_done_callback(lambda _: self.finish())
        try:
            await self._outcome
        finally:
            while self._tasks:
                for task in self._tasks:
                    task.cancel()
                await asyncio.wait(self._tasks, timeout=0.1)
