"""`async` mode: many attempts on one event loop."""

from __future__ import annotations

import asyncio
import gc
import math
import os
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from contextvars import Context

from rtq._api import current
from rtq._api.job import Job
from rtq._attempts.messages import Message
from rtq._attempts.reports import Report
from rtq._replay import branches
from rtq._runner import leftovers, memory, messages, pools, side_work
from rtq._runner.baseline import Baseline
from rtq._runner.execute import Executor
from rtq._runner.pipe import Pipe
from rtq._runner.side_work import SideWork
from rtq._runner.work_items import SideTask, WorkItem

# A library can swallow a cancel, so it is repeated. The gap leaves time for a clean-up.
_CANCEL_AGAIN_SECONDS = 1.0
# Reports of attempts this short are batched. Others go at once, as a neighbour may block the loop.
_SHORT_SECONDS = 0.005
# How long side work has to end by itself, and then how long it has to end once it is stopped.
_SETTLE_SECONDS = 1.0
_ANYIO_DEFAULT_THREADS = 40


def _to_stop(work: SideWork, report: Report) -> list[WorkItem]:
    """The side work to stop. After a failure, it includes tasks that libraries started."""
    if report.is_pause:
        return work.certain()
    return [each for each in work.running() if each.is_certain or isinstance(each, SideTask)]


class AsyncRunner:
    def __init__(
        self, pipe: Pipe, executor: Executor, baseline: Baseline, max_memory: int | None
    ) -> None:
        self._pipe = pipe
        self._executor = executor
        self._baseline = baseline
        self._max_memory = max_memory
        self._handlers: dict[int, tuple[asyncio.Task[None], SideWork, Context]] = {}
        self._lingering: set[int] = set()
        """The jobs whose handlers have ended, and whose side work may not have."""
        self._stopping: set[int] = set()
        """The jobs that have stopped side work, and may yet send `StoppedShared`."""
        self._done: list[tuple[int, Report]] = []

    async def serve(self, threads: int) -> None:
        self._loop = asyncio.get_running_loop()
        branches.watch(self._loop)
        if anyio := sys.modules.get("anyio"):  # Its pool serves starlette's `run_in_threadpool`.
            limiter = anyio.to_thread.current_default_thread_limiter()
            if limiter.total_tokens == _ANYIO_DEFAULT_THREADS:
                limiter.total_tokens = max(threads, _ANYIO_DEFAULT_THREADS)
        self._closed = asyncio.Event()
        fd = self._pipe.socket.fileno()
        is_blocking = os.get_blocking(fd)
        self._loop.add_reader(fd, self._read)
        os.set_blocking(fd, is_blocking)  # uvloop makes it non-blocking, which breaks `sendall`.
        self._handle(self._pipe.unread)
        await self._closed.wait()

    def _read(self) -> None:
        try:
            self._handle(self._pipe.receive())
        except EOFError:
            self._loop.remove_reader(self._pipe.socket.fileno())
            self._closed.set()

    def _handle(self, received: list[Message]) -> None:
        for message in received:
            match message:
                case messages.RunJobs(jobs):
                    threads = threading.enumerate()
                    for job in jobs:
                        self._start(job, SideWork(threads))
                case messages.StopJob(job_id, kill_after):
                    # A task that is cancelled before its first step would never report.
                    self._loop.call_soon(self._stop, job_id, kill_after)
                case messages.Finish():
                    leftovers.finish(self._pipe)

    def _start(self, job: Job, work: SideWork) -> None:
        context = self._baseline.new_context()
        # Not `create_task`, because the app's task factory might run it at once.
        task = asyncio.Task(self._run(job, work), loop=self._loop, context=context)
        self._handlers[job.job_id] = task, work, context

    def _stop(self, job_id: int, kill_after: float) -> None:
        if job_id in self._handlers and self._handlers[job_id][1].is_starved():
            self._pipe.send(messages.Starved(job_id))
        self._cancel(job_id, kill_after or _CANCEL_AGAIN_SECONDS)

    def _cancel(self, job_id: int, again_in: float = _CANCEL_AGAIN_SECONDS) -> None:
        if job_id in self._handlers:
            task, _, context = self._handlers[job_id]
            if (attempt := context.get(current.active)) and attempt._execution.journal:
                attempt._execution.journal.activity.cut_short()
            task.cancel()
            self._loop.call_later(again_in, self._cancel, job_id)

    async def _run(self, job: Job, work: SideWork) -> None:
        side_work.active.set(work)
        began = time.monotonic()  # Not `work.began`, which counts the wait behind its neighbours.
        report = await self._executor.arun(job)
        del self._handlers[job.job_id]
        if report.outcome != "completed":
            self._lingering.add(job.job_id)
            await self._end_own_work(job, report, work)
            if not report.is_pause:
                await self._wait_for_suspects(job, report, work)
                await self._wait_for_excuses()
            self._lingering.remove(job.job_id)
        work.close()
        # Attempts share the folder and the streams, so those are restored only when none runs.
        if not (self._handlers or self._lingering) and (problem := self._baseline.restore()):
            self._pipe.send(messages.Retire(problem))
        self._done.append((job.job_id, report))
        if time.monotonic() - began > _SHORT_SECONDS:
            self._flush()
        elif len(self._done) == 1:
            self._loop.call_soon(self._flush)

    async def _end_own_work(self, job: Job, report: Report, work: SideWork) -> None:
        if not (items := _to_stop(work, report)):
            return
        self._pipe.send(messages.Lingering(job.job_id, report))
        # A suspended handler's branches unwind by themselves, and a shielded task can finish.
        await self._wait_for(items, _SETTLE_SECONDS)
        while (items := _to_stop(work, report)) and not self._closed.is_set():
            if stopped := [each for each in items if each.stop()]:
                await self._report_if_shared(job, stopped)
            await self._wait_for(items, 0.1)

    async def _report_if_shared(self, job: Job, stopped: list[WorkItem]) -> None:
        """Tell the worker if stopped work was shared, such as a browser that a global holds."""
        self._stopping.add(job.job_id)
        unharmed = list(self._lingering)
        await self._wait_for(stopped, _SETTLE_SECONDS)
        await _sleep(0.02)  # The loop lets go of a task a little after it ends.
        ended = [each for each in stopped if not each.is_running()]
        if any(each.is_kept() for each in ended):
            gc.collect()
        if any(each.is_kept() for each in ended):
            self._pipe.send(messages.StoppedShared(unharmed))
        self._stopping.remove(job.job_id)

    async def _wait_for_suspects(self, job: Job, report: Report, work: SideWork) -> None:
        """Wait for work whose owner is unknown. It is never stopped: it may be a neighbour's."""
        while not self._closed.is_set():
            ended_at = time.monotonic()
            if pools.exist():
                await _sleep(0.02)  # Attempts that fail meanwhile share one search of the heap.
            if not (suspects := work.suspects(ended_at)):
                return
            self._pipe.send(messages.Lingering(job.job_id, report, is_in_doubt=True))
            await self._wait_for(suspects, math.inf)
            if self._handlers:  # Another search would find the neighbours' next calls, for ever.
                return

    async def _wait_for_excuses(self) -> None:
        """Side work that a neighbour is stopping may have caused this failure, so wait to know.
        Later stops are ignored, or an outage would keep the attempt here for ever."""
        earlier = set(self._stopping)
        while earlier & self._stopping:
            await _sleep(0.01)

    async def _wait_for(self, items: Iterable[WorkItem], seconds: float) -> None:
        deadline, pause = time.monotonic() + seconds, 0.001
        while items := [each for each in items if each.is_running()]:
            if time.monotonic() > deadline or self._closed.is_set():
                return
            await _sleep(pause := min(2 * pause, 0.05))

    def _flush(self) -> None:
        if self._done and not self._closed.is_set():
            done, self._done = self._done, []
            if excess := memory.excess(self._max_memory):
                self._pipe.send(messages.Retire(excess))
            self._pipe.send(messages.JobsDone(done))


async def _sleep(seconds: float) -> None:
    """Ignores a cancel that was meant for the handler, and came after it had ended."""
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(seconds)
