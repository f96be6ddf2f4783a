"""`process` mode: one attempt at a time, each in a process as clean as the last one found it."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress

from rtq._api.context import Job
from rtq._runner import memory
from rtq._runner.execute import Executor
from rtq._runner.loop import Loop
from rtq._runner.pipe import Pipe


def _has_children() -> bool:
    with suppress(ChildProcessError, AttributeError):  # macOS has waitid only from Python 3.13.
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return False


def _streams_closed() -> bool:
    return any(getattr(stream, "closed", False) for stream in (sys.stdout, sys.stderr))


class ProcessRunner:
    def __init__(self, pipe: Pipe, executor: Executor, loop: Loop, max_memory: int | None) -> None:
        self._max_memory = max_memory
        self._pipe = pipe
        self._executor = executor
        self._loop = loop
        self._folder = os.getcwd()

    def run(self, job: Job) -> None:
        threads = threading.enumerate()
        report = self._executor.run(job, self._loop.run)
        with suppress(OSError):
            os.chdir(self._folder)
        # The retry must not run beside what this attempt has left running.
        needs_restart = report.outcome != "completed" and (
            _has_children() or any(not (t.daemon or t in threads) for t in threading.enumerate())
        )
        if excess := memory.excess(self._max_memory):
            self._pipe.send(("retire", excess))
        done = ("done", job.job_id, *report)
        self._pipe.send(
            *([("needs_restart",), done] if needs_restart or _streams_closed() else [done])
        )
