"""Calling a probe function in a runner, where it can hang or crash and harm nothing."""

from __future__ import annotations

import asyncio
import itertools
from typing import Any

from rtq._core import values
from rtq._core.calls import PROBE
from rtq._core.reports import Report, failure_report
from rtq._core.units import format_duration
from rtq._store.work import Claim
from rtq._worker.attempt import Attempt
from rtq._worker.pool import Pool

MAX_CALLS = 4
"""How many run at once. Each takes a process, but none of the worker's slots."""

_NO_CLAIM = Claim._make(["", b"", b"", f"probes 0 {PROBE}".encode(), *[0] * len(Claim._fields[4:])])


class ProbeRunner:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._loop = asyncio.get_running_loop()
        self._job_ids = itertools.count(-1, -1)
        self._room = asyncio.Semaphore(MAX_CALLS)
        self._reports: dict[Attempt, asyncio.Future[Report]] = {}
        self._closed = False
        pool.probe_listener = self

    async def call(self, name: str, timeout_ms: int) -> str | None:
        """What the function raised; empty if it passed; None if a shutdown came first."""
        async with self._room:
            if self._closed:
                return None
            payload = values.encode_arguments((name,), {})
            claim = _NO_CLAIM._replace(payload=payload, timeout_ms=timeout_ms)
            attempt = Attempt(next(self._job_ids), name, claim, shares_a_loop=False)
            ending = self._reports[attempt] = self._loop.create_future()
            self._pool.submit([attempt])
            report = await ending
        if report.outcome == "interrupted":
            is_ending = self._closed or self._pool.starter.shutting_down
            return None if is_ending else "it used rtq.current(), but runs for no task"
        return "" if report.outcome == "completed" else str(values.decode(report.value)[0])

    def close(self) -> None:
        self._closed = True
        for attempt in list(self._reports):
            self._pool.stop(attempt, failure_report("interrupted", "the worker shut down"))

    def started(self, attempt: Attempt) -> None:
        timeout = attempt.claim.timeout_ms / 1000
        report = failure_report("timeout", f"it timed out after {format_duration(timeout)}")
        attempt.timer = self._loop.call_later(timeout, self._pool.stop, attempt, report)

    def ended(self, attempt: Attempt, report: Report) -> None:
        attempt.report = report
        if attempt.timer:
            attempt.timer.cancel()
        if not (ending := self._reports.pop(attempt)).done():
            ending.set_result(report)

    def updated(
        self, attempt: Attempt, kind: str, value: Any, number: int, more: Any, request: int
    ) -> None:
        """There is no task to write to."""
        if request and attempt.runner:
            attempt.runner.answer(request, None)

    def asked(self, attempt: Attempt, question: str, subject: Any, request: int) -> None:
        self.updated(attempt, question, subject, 0, (), request)
