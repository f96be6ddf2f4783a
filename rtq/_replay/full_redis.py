"""Redis is at `maxmemory`, and refuses a task that a handler spawns or enqueues.

That is not the handler's fault, so it waits and tries again. If there is still no room, its attempt
ends uncharged and gives up its slot, because room may come only when other tasks have run.
"""

from __future__ import annotations

from typing import NoReturn

from rtq._attempts.endings import AttemptEnded, Suspended
from rtq._attempts.reports import failure_report
from rtq._replay.journal import Journal

PAUSES = (0.1, 0.2, 0.4, 0.8, 1.5)
"""The seconds between tries, before the attempt ends."""

REPORT = failure_report(
    "interrupted", "Redis is at maxmemory, so it waits to add a task", uncharged=1, redis_full=1
)


def end_attempt(journal: Journal) -> NoReturn:
    """Unwind the handler as at a wait, so that `except Exception` does not take it for an error."""
    journal.safe_points.end_with(REPORT)
    journal.activity.suspend()
    raise Suspended if journal.activity.is_suspended else AttemptEnded
