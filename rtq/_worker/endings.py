"""The report of an attempt that was stopped, lost its runner, or was harmed by a neighbour."""

from __future__ import annotations

import signal
from collections.abc import Iterable

from rtq._attempts.reports import Report, failure_report
from rtq._core.text import describe_exit
from rtq._worker.attempt import ClaimedAttempt
from rtq._worker.runner import Runner

_OUT_OF_TIME = ("timeout", "stalled")


def of(attempt: ClaimedAttempt, report: Report) -> Report:
    """What to tell Redis, given the `report` from the attempt's runner."""
    told = attempt.stopped_with
    # Work that was finished as the shutdown reached it is not thrown away.
    has_finished = report.outcome == "completed" or report.is_pause
    if told and not (told.outcome == "interrupted" and has_finished):
        report = told
    is_failure = report.outcome in ("error", "timeout", "stalled", "outage")
    if attempt.excuse and is_failure and "fatal 1" not in report.fields.splitlines():
        return failure_report("interrupted", attempt.excuse)
    return report


def of_hold(attempt: ClaimedAttempt, report: Report) -> Report:
    """Redis records the worker's build as having tried the task. If the runner had another build,
    that would be false, so the attempt counts as interrupted instead."""
    if attempt.runner and attempt.runner.build == attempt.build:
        return report
    return failure_report("interrupted", "the app's code on disk has changed", uncharged=1)


def of_death(runner: Runner, status: int, attempts: int, shutting_down: bool) -> Report:
    died = f"its process {describe_exit(status)}"
    if runner.killed:
        return failure_report(
            "interrupted", "its process was killed because a neighbour would not stop"
        )
    if shutting_down and status == -signal.SIGTERM:  # The supervisor signalled the runners too.
        return failure_report("interrupted", "the worker shut down")
    if attempts == 1:
        return failure_report("crashed", died)
    return failure_report("interrupted", f"{died} with several attempts in it", alone=1)


def excuse_if_starved(attempt: ClaimedAttempt) -> bool:
    """Excuse an attempt that ran out of time in the queue of a pool. Returns whether it did."""
    if attempt.stopped_with and attempt.stopped_with.outcome in _OUT_OF_TIME:
        attempt.excuse = "it ran out of time waiting for a pool that its neighbours had filled"
    return bool(attempt.excuse)


def excuse_neighbours(attempts: Iterable[ClaimedAttempt], unharmed: set[int]) -> None:
    for attempt in attempts:
        is_late = attempt.stopped_with and attempt.stopped_with.outcome in _OUT_OF_TIME
        if attempt.job_id not in unharmed and not is_late:
            attempt.excuse = "a program or a task that it may have shared was stopped"
