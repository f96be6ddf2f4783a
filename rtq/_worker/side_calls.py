"""Calling the app's code outside any task. A runner does it, so a hang or a crash is harmless."""

from __future__ import annotations

import asyncio
import itertools

from rtq._attempts.messages import Message
from rtq._attempts.reports import Report, failure_report
from rtq._codec import values
from rtq._connections.ops import handler_of
from rtq._store.work import Claim
from rtq._worker.attempt import ClaimedAttempt
from rtq._worker.pool import Pool
from rtq._worker.watchdog import Watchdog

NO_CLAIM = Claim._make(["", b"", b"", b"", *[0] * len(Claim._fields[4:])])


class SideCalls:
    """Each call takes a process, but none of the worker's slots."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._job_ids = itertools.count(-1, -1)
        self._reports: dict[ClaimedAttempt, asyncio.Future[Report]] = {}
        self.started = Watchdog(lambda _: None, pool.stop).watch
        pool.side_owner = self

    @property
    def shutting_down(self) -> bool:
        return self._pool.starter.shutting_down

    async def call(self, function: str, label: str, argument: object, timeout_ms: int) -> Report:
        """Call one of a runner's built-in functions. Logs show `label` in place of a task's id."""
        claim = NO_CLAIM._replace(
            lane=f"side 0 {function}".encode(),
            payload=values.encode_arguments((argument,), {}),
            timeout_ms=timeout_ms,
        )
        attempt = ClaimedAttempt(next(self._job_ids), label, claim, shares_a_loop=False)
        ending = self._reports[attempt] = asyncio.Future[Report]()
        self._pool.submit([attempt])
        return await ending

    def interrupt(self, function: str) -> None:
        for attempt in list(self._reports):
            if handler_of(attempt.claim.lane) == function:
                self._pool.stop(attempt, failure_report("interrupted", "the worker shut down"))

    def ended(self, attempt: ClaimedAttempt, report: Report) -> None:
        attempt.report = report
        if attempt.timer:
            attempt.timer.cancel()
        if not (ending := self._reports.pop(attempt)).done():
            ending.set_result(report)

    def received(self, attempt: ClaimedAttempt, message: Message, request: int) -> None:
        """Answer every request with None, since a side call has no task to read or write."""
        attempt.answer(request, None)
