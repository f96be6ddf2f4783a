"""`process` mode: one attempt at a time, each in a process as clean as the last one found it."""

from __future__ import annotations

import asyncio
import time

from rtq._api.job import Job
from rtq._attempts.endings import AttemptEnded
from rtq._attempts.reports import Report, failure_report
from rtq._runner import interruption, memory, programs, side_work, tracking
from rtq._runner.baseline import Baseline
from rtq._runner.execute import Executor
from rtq._runner.leftovers import Leftovers
from rtq._runner.loop import Loop
from rtq._runner.pipe import Pipe
from rtq._runner.side_work import CALL_LEFT, COMPLETED_WAIT_SECONDS, Program, SideWork

# Side work that ends within this time of a failure spares its runner a restart.
_FAILED_WAIT_SECONDS = 0.25


def _ends_within(seconds: float, work: SideWork, *, completed: bool) -> bool:
    deadline = time.monotonic() + seconds
    while work.unfinished(completed=completed):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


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
        self._leftovers = Leftovers(pipe)
        programs.note_earlier()

    def run(self, job: Job) -> None:
        began, work = time.monotonic(), SideWork()
        report = self._baseline.new_context().run(self._execute, job, work)
        completed, problem = report.outcome == "completed", None
        if not completed and self._has_left_work(job, report, work, began):
            self._pipe.send(("lingering", job.job_id, *report), ("needs_restart",))
            return
        if work.pieces and work.unfinished(completed=True):
            self._pipe.send(("lingering", job.job_id, *report))
            if not _ends_within(COMPLETED_WAIT_SECONDS, work, completed=True):
                problem = CALL_LEFT
        started_a_program = False
        if work.pieces:
            started_a_program = any(isinstance(each, Program) for each in work.pieces)
            self._leftovers.take_from(work)
        work.close()
        if started_a_program:
            programs.note_earlier()
        if problem := problem or self._tidy():
            self._pipe.send(("retire", problem))
        elif asyncio._get_running_loop() is not self._running_loop:
            # Such as Playwright's sync driver. This handler needs it, and it would break others.
            self._running_loop = asyncio._get_running_loop()
            self._pipe.send(("reserve", job.lane))
        self._pipe.send(("done", (job.job_id, *report)))

    def _execute(self, job: Job, work: SideWork) -> Report:
        side_work.active.set(work)
        try:
            try:
                interruption.is_welcome = True
                return self._executor.run(job, self._loop.run)
            finally:
                interruption.is_welcome = False
        except AttemptEnded:  # The signal came just before or after the handler.
            return failure_report("interrupted", "it was told to stop")

    def _has_left_work(self, job: Job, report: Report, work: SideWork, began: float) -> bool:
        """The next attempt of a task must not run beside what this one has left running."""
        if programs.started_since(began) - tracking.pool_processes:
            return True
        if not work.unfinished(completed=False):
            return False
        self._pipe.send(("lingering", job.job_id, *report))
        return not _ends_within(_FAILED_WAIT_SECONDS, work, completed=False)

    def _tidy(self) -> str | None:
        """Returns why this runner should take no more attempts, if it should not."""
        if self._loop.native.is_closed():
            return "a handler closed its event loop"
        return self._baseline.restore() or memory.excess(self._max_memory)
