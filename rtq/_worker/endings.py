"""How an attempt is said to have ended, when its handler does not have the last word."""

from __future__ import annotations

import signal

from rtq._attempts.reports import Report, failure_report
from rtq._core.text import describe_exit
from rtq._worker.attempt import Attempt
from rtq._worker.runner import Runner


def of(attempt: Attempt, report: Report) -> Report:
    """`report` is how it ended in its runner."""
    told = attempt.stopped_with
    # Work that was finished as the shutdown reached it is not thrown away.
    has_finished = report.outcome == "completed" or report.is_pause
    if told and not (told.outcome == "interrupted" and has_finished):
        report = told
    is_failure = report.outcome in ("error", "timeout", "stalled", "outage")
    if attempt.excuse and is_failure and "fatal 1" not in report.fields.splitlines():
        return failure_report("interrupted", attempt.excuse)
    return report


def of_hold(attempt: Attempt, report: Report) -> Report:
    """Redis notes which build has tried a held task, so that must be the code that really ran."""
    if attempt.runner and attempt.runner.build == attempt.build:
        return report
    return failure_report("interrupted", "the app's code on disk has changed", uncharged=1)


def of_death(runner: Runner, status: int, attempts: int, shutting_down: bool) -> Report:
    died = f"its process {describe_exit(status)}"
    if runner.killed:
        return failure_report(
            "interrupted", "its process was killed because a neighbour would not stop"
        )
    if shutting_down and status == -signal.SIGTERM:  # A supervisor that signals every process.
        return failure_report("interrupted", "the worker shut down")
    if attempts == 1:
        return failure_report("crashed", died)
    return failure_report("interrupted", f"{died} with several attempts in it", alone=1)


def excuse_if_starved(attempt: Attempt) -> bool:
    """It was told to stop while it waited for a pool. Returns whether that wait was the reason."""
    if attempt.stopped_with and attempt.stopped_with.outcome in ("timeout", "stalled"):
        attempt.excuse = "it ran out of time waiting for a pool that its neighbours had filled"
    return bool(attempt.excuse)


def excuse_neighbours(runner: Runner, job_id: int) -> None:
    for attempt in runner.attempts.values():
        if attempt.job_id != job_id:
            attempt.excuse = "a program or a task that it may have shared was stopped"
