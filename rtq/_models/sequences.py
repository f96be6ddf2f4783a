"""A sequence as rtq reports it, and the entries of its stream."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any


@dataclass(frozen=True, kw_only=True)
class SequenceInfo:
    """A sequence as it was at one instant. One that was never used looks like an empty one."""

    key: str
    state: Any = None
    """The value that the last completed task saved."""
    current: str | None = None
    """The task that has the turn."""
    waiting: list[str] = field(default_factory=list)
    """The first 100 tasks behind it, in order."""
    waiting_count: int = 0
    coming: list[str] = field(default_factory=list)
    """The first 100 tasks that have yet to join. They wait for a date, parents or a person."""
    coming_count: int = 0
    tenant: str | None = None
    """That of the last task that saved a state or, before that, of the first task that had one."""
    state_bytes: int = 0
    saved_by: str | None = None
    saved_at: datetime | None = None
    active_at: datetime | None = None
    """When a task last entered or left it. It is None if nothing of the sequence is stored."""


@dataclass(frozen=True, kw_only=True)
class SequenceEntry:
    """An entry of a sequence's stream. It has the kinds of `StreamEntry`, and `end`.

    An `end` entry closes a task's turn. Its value is the state in which the task ended.
    """

    cursor: str
    """Pass it as `after` to go on from here. A later entry's cursor sorts after it, as text."""
    task: str | None
    """None for a gap that stands for whole turns."""
    attempt: int
    kind: str
    value: Any
    at: datetime
