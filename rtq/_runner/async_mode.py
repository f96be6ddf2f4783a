"""`async` mode: many attempts on one event loop."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rtq._api.context import Job
from rtq._runner import memory
from rtq._runner.execute import Executor
from rtq._runner.loop import side_work
from rtq._runner.pipe import Pipe

# Libraries can swallow a cancel, so it is sent again; but not so soon as to cut a clean-up short.
_CANCEL_AGAIN_SECONDS = 1.0
# Only the reports of attempts this short wait for each other, since a neighbour may block the loop.
_SHORT_SECONDS = 0.005


class AsyncRunner:
    def __init__(self, pipe: Pipe, executor: Executor, max_memory: int | None) -> None:
        self._max_memory = max_memory
        self._pipe = pipe
        self._executor = executor
        self._running: dict[int, asyncio.Task[None]] = {}
        self._stopping: set[int] = set()
        self._done: list[object] = []

    async def serve(self, pending: list[Any]) -> None:
        self._loop = asyncio.get_running_loop()
        self._closed = asyncio.Event()
        self._loop.add_reader(self._pipe.socket, self._read)
        self._handle(pending)
        await self._closed.wait()

    def _read(self) -> None:
        try:
            self._handle(self._pipe.receive())
        except EOFError:
            self._loop.remove_reader(self._pipe.socket)
            self._closed.set()

    def _handle(self, messages: list[Any]) -> None:
        for kind, *rest in messages:
            if kind == "stop":
                # After the task's first step, or the cancel would keep it from reporting.
                self._loop.call_soon(self._cancel, rest[0])
            else:
                for job in map(Job._make, rest):
                    self._running[job.job_id] = self._loop.create_task(self._run(job))

    def _cancel(self, job_id: int) -> None:
        if task := self._running.get(job_id):
            self._stopping.add(job_id)
            task.cancel()
            self._loop.call_later(_CANCEL_AGAIN_SECONDS, self._cancel, job_id)

    async def _run(self, job: Job) -> None:
        began = time.monotonic()
        own: list[Callable[[], bool]] = []
        side_work.set(own)
        report = await self._executor.arun(job)
        del self._running[job.job_id]
        if job.job_id in self._stopping:
            self._stopping.remove(job.job_id)
            while not (all(has_ended() for has_ended in own) or self._closed.is_set()):
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.05)
        self._done.append(("done", job.job_id, *report))
        if time.monotonic() - began > _SHORT_SECONDS:
            self._flush()
        elif len(self._done) == 1:
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        done, self._done = self._done, []
        if done and not self._closed.is_set():
            if excess := memory.excess(self._max_memory):
                done.insert(0, ("retire", excess))
            self._pipe.send(*done)
