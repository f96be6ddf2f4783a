"""`async` mode: many attempts on one event loop."""

from __future__ import annotations

import asyncio
import os
import time
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any
from weakref import ref

from rtq._api import current
from rtq._api.job import Job
from rtq._attempts.reports import Report
from rtq._replay import branches
from rtq._runner import memory, side_work
from rtq._runner.baseline import Baseline
from rtq._runner.execute import Executor
from rtq._runner.leftovers import Leftovers
from rtq._runner.pipe import Pipe
from rtq._runner.side_work import CALL_LEFT, COMPLETED_WAIT_SECONDS, SideWork

# Libraries can swallow a cancel, so it is sent again; but not so soon as to cut a clean-up short.
_CANCEL_AGAIN_SECONDS = 1.0
# Only the reports of attempts this short wait for each other, since a neighbour may block the loop.
_SHORT_SECONDS = 0.005
# For a suspended handler's branches to unwind by themselves, and for stopped side work to end.
_SETTLE_SECONDS = 1.0

_job_of = partial(tuple.__new__, Job)  # `Job._make` costs a hundredth of a short attempt.


class AsyncRunner:
    def __init__(
        self, pipe: Pipe, executor: Executor, baseline: Baseline, max_memory: int | None
    ) -> None:
        self._pipe = pipe
        self._executor = executor
        self._baseline = baseline
        self._max_memory = max_memory
        self._handlers: dict[int, tuple[asyncio.Task[None], SideWork, Context]] = {}
        self._attempts = 0
        """Those whose handlers are running, and those that have only side work left."""
        self._in_doubt: set[SideWork] = set()
        """Stopped side work, while it is unknown whether other attempts were relying on it."""
        self._done: list[object] = []
        self._leftovers = Leftovers(pipe)

    async def serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        branches.watch(self._loop)
        self._closed = asyncio.Event()
        fd = self._pipe.socket.fileno()
        is_blocking = os.get_blocking(fd)
        self._loop.add_reader(fd, self._read)
        os.set_blocking(fd, is_blocking)  # uvloop has changed it, but threads also send.
        self._handle(self._pipe.unread)
        await self._closed.wait()

    def _read(self) -> None:
        try:
            self._handle(self._pipe.receive())
        except EOFError:
            self._loop.remove_reader(self._pipe.socket.fileno())
            self._closed.set()

    def _handle(self, messages: list[Any]) -> None:
        for kind, *rest in messages:
            if kind == "stop":
                # After the task's first step, or the cancel would keep it from reporting.
                self._loop.call_soon(self._stop, *rest)
                continue
            self._attempts += len(rest)
            for job in map(_job_of, rest):
                work, context = SideWork(), self._baseline.new_context()
                # Past the app's task factory, which might run it at once.
                task = asyncio.Task(self._run(job, work), loop=self._loop, context=context)
                self._handlers[job.job_id] = task, work, context

    def _stop(self, job_id: int, kill_after: float) -> None:
        if job_id in self._handlers and self._handlers[job_id][1].is_starved():
            self._pipe.send(("starved", job_id))
        self._cancel(job_id, kill_after or _CANCEL_AGAIN_SECONDS)

    def _cancel(self, job_id: int, again_in: float = _CANCEL_AGAIN_SECONDS) -> None:
        if job_id in self._handlers:
            task, _, context = self._handlers[job_id]
            if (attempt := context.get(current.active)) and attempt._journal:
                attempt._journal.activity.cut_short()
            task.cancel()
            self._loop.call_later(again_in, self._cancel, job_id)

    async def _run(self, job: Job, work: SideWork) -> None:
        began = time.monotonic()
        side_work.active.set(work)
        report = await self._executor.arun(job)
        del self._handlers[job.job_id]
        if work.pieces:
            await self._end_side_work(job, report, work)
            self._leftovers.take_from(work)
            work.close()
        work.is_over = True
        if self._in_doubt and report.outcome != "completed":
            await self._wait_for_doubts()
        self._attempts -= 1
        # What attempts share can be put back only while none is running.
        if not self._attempts and (problem := self._baseline.restore()):
            self._pipe.send(("retire", problem))
        self._done.append((job.job_id, *report))
        if time.monotonic() - began > _SHORT_SECONDS:
            self._flush()
        elif len(self._done) == 1:
            self._loop.call_soon(self._flush)

    async def _end_side_work(self, job: Job, report: Report, work: SideWork) -> None:
        completed = report.outcome == "completed"
        if not work.unfinished(completed=completed):
            return
        self._pipe.send(("lingering", job.job_id, *report))
        if completed:
            if not await self._ends_within(COMPLETED_WAIT_SECONDS, work, completed=True):
                self._pipe.send(("retire", CALL_LEFT))
            return
        if report.is_pause:
            await self._ends_within(_SETTLE_SECONDS, work)
        while work.unfinished(completed=False) and not self._closed.is_set():
            if stopped := work.stop():
                await self._check_if_shared(job, work, stopped)
            await self._ends_within(0.1, work)

    async def _check_if_shared(self, job: Job, work: SideWork, stopped: list[ref[Any]]) -> None:
        """The attempt may have been the first to need a browser, say, that a global holds."""
        self._in_doubt.add(work)
        has_ended = await self._ends_within(_SETTLE_SECONDS, work)
        await _sleep(0.02)  # For the loop to let go of them.
        if has_ended and side_work.any_kept(stopped):
            self._pipe.send(("broke_shared", job.job_id))
        self._in_doubt.remove(work)

    async def _wait_for_doubts(self) -> None:
        """They may excuse this failure. Later ones cannot, and in an outage they never cease."""
        earlier = set(self._in_doubt)
        while earlier & self._in_doubt:
            await _sleep(0.01)

    async def _ends_within(self, seconds: float, work: SideWork, completed: bool = False) -> bool:
        deadline, pause = time.monotonic() + seconds, 0.001
        while work.unfinished(completed=completed):
            if time.monotonic() > deadline:
                return False
            await _sleep(pause := min(2 * pause, 0.05))
        return True

    def _flush(self) -> None:
        if self._done and not self._closed.is_set():
            done, self._done = self._done, []
            if excess := memory.excess(self._max_memory):
                self._pipe.send(("retire", excess))
            self._pipe.send(("done", *done))


async def _sleep(seconds: float) -> None:
    """A cancel that was meant for the handler may still be on its way."""
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(seconds)
