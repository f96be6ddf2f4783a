"""A schedule as rtq reports it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class ScheduleInfo:
    id: str
    """The same as `name`, unless another schedule has that id. Its tasks' ids begin with it."""
    name: str
    handler: str
    tenant: str | None
    """Only for a schedule that was made at run time."""
    timetable: str
    """In words, such as "every 15m"."""
    cron: str | None
    timezone: str | None
    every: float | None
    """In seconds."""
    overlap: bool
    in_code: bool
    """An app's code declares it, so it cannot be replaced or deleted at run time."""
    paused: bool
    last_task: str | None
    next_runs: list[datetime]
    overdue: bool
    """A tick has passed that no worker has fired."""
    problem: str | None
    """Why that tick could not be fired, if a worker has tried."""
