"""Stopping attempts that pass their `timeout` or `stall_timeout`, or whose steps do not stop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from rtq._attempts import reads
from rtq._attempts.reports import STEP_STOP_SECONDS, Report, failure_report, stuck_step_report
from rtq._core.units import format_duration
from rtq._worker.attempt import ClaimedAttempt

# An attempt that ends within this time needs no timer, and no report of its start.
_SHORT_SECONDS = 0.01


class Watchdog:
    def __init__(
        self,
        on_started: Callable[[ClaimedAttempt], object],
        stop: Callable[[ClaimedAttempt, Report], object],
    ) -> None:
        self._on_started = on_started
        self._stop = stop
        self._loop = asyncio.get_running_loop()
        self._new: list[ClaimedAttempt] = []

    def watch(self, attempt: ClaimedAttempt) -> None:
        if not self._new:
            self._loop.call_later(_SHORT_SECONDS, self._review_new)
        self._new.append(attempt)

    def time_step(self, attempt: ClaimedAttempt, step: reads.TimeStep) -> None:
        timers = attempt.step_timers = attempt.step_timers or {}
        if timer := timers.pop(step.key, None):
            timer.cancel()
        if step.seconds is not None:
            seconds = step.seconds + STEP_STOP_SECONDS
            timers[step.key] = self._loop.call_later(seconds, self._stop_at_step, attempt, step)

    def _stop_at_step(self, attempt: ClaimedAttempt, step: reads.TimeStep) -> None:
        self._stop(attempt, stuck_step_report(step.name, step.seconds or 0))

    def _review_new(self) -> None:
        new, self._new = self._new, []
        cutoff = self._loop.time() - _SHORT_SECONDS
        for attempt in new:
            if attempt.report:
                continue
            if attempt.started_at > cutoff:
                self.watch(attempt)
            else:
                self._on_started(attempt)
                self._check(attempt)

    def _check(self, attempt: ClaimedAttempt) -> None:
        now = self._loop.time()
        timeout, patience = attempt.claim.timeout_ms / 1000, attempt.claim.stall_timeout_ms / 1000
        times_out = attempt.started_at + timeout
        stalls = min(attempt.heard_at, now) + patience if patience else times_out
        if now >= times_out:
            error = f"it timed out after {format_duration(timeout)}"
            self._stop(attempt, failure_report("timeout", error, kind="timeout"))
        elif now >= stalls:
            self._stop(
                attempt,
                failure_report("stalled", f"it made no progress for {format_duration(patience)}"),
            )
        else:
            attempt.timer = self._loop.call_at(min(times_out, stalls), self._check, attempt)
