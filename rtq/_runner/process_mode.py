"""`process` mode: one attempt at a time."""

from __future__ import annotations

import asyncio
import time

from rtq._api.job import Job
from rtq._attempts.endings import AttemptEnded
from rtq._attempts.reports import Report, failure_report
from rtq._runner import interruption, leftovers, memory, messages, pools, side_work
from rtq._runner.baseline import Baseline
from rtq._runner.execute import Executor
from rtq._runner.loop import Loop
from rtq._runner.pipe import Pipe
from rtq._runner.side_work import SideWork

# If side work ends this soon after its handler, the runner need not be replaced.
_WAIT_SECONDS = 0.25


def _has_side_work(work: SideWork, report: Report) -> bool:
    """After a pause, ignore possible helper threads, or every wait would replace the runner."""
    if report.is_pause:
        return bool(work.certain() or work.has_own_thread() or pools.calls(time.monotonic()))
    return bool(work.suspects(time.monotonic()))


class ProcessRunner:
    def __init__(
        self, pipe: Pipe, executor: Executor, loop: Loop, baseline: Baseline, max_memory: int | None
    ) -> None:
        self._pipe = pipe
        self._executor = executor
        self._loop = loop
        self._baseline = baseline
        self._max_memory = max_memory
        self._running_loop = asyncio._get_running_loop()

    def serve(self) -> None:
        """Returns when the worker sends `EnterAsyncMode`."""
        while True:
            match self._pipe.next():
                case messages.RunJobs(jobs=[job]):
                    self._run(job)
                case messages.Finish():
                    leftovers.finish(self._pipe)
                case _:
                    return

    def _run(self, job: Job) -> None:
        work = SideWork()
        report = self._baseline.new_context().run(self._execute, job, work)
        if report.outcome != "completed" and not self._side_work_ends(job, work, report):
            self._pipe.send(messages.NeedsRestart())
            return
        work.close()
        if problem := self._baseline.restore() or memory.excess(self._max_memory):
            self._pipe.send(messages.Retire(problem))
        elif asyncio._get_running_loop() is not self._running_loop:
            # The handler has left a loop running on this thread, as Playwright's sync driver does.
            # This handler needs that loop, but it would break any other.
            self._running_loop = asyncio._get_running_loop()
            self._pipe.send(messages.Reserve(job.lane))
        self._pipe.send(messages.JobsDone([(job.job_id, report)]))

    def _execute(self, job: Job, work: SideWork) -> Report:
        side_work.active.set(work)
        try:
            try:
                interruption.is_allowed = True
                return self._executor.run(job, self._loop.run)
            finally:
                interruption.is_allowed = False
        except AttemptEnded:  # The signal came just before or after the handler.
            return failure_report("interrupted", "it was told to stop")

    def _side_work_ends(self, job: Job, work: SideWork, report: Report) -> bool:
        if not _has_side_work(work, report):
            return True
        self._pipe.send(messages.Lingering(job.job_id, report))
        deadline = time.monotonic() + _WAIT_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.02)
            if not _has_side_work(work, report):
                return True
        return False
