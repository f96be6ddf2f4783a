"""A task's attempts, steps and actions, in order and on one scale of time."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate, pairwise
from typing import NamedTuple

from rtq._models.tasks import Action, Attempt, Step, TaskInfo
from rtq._operator.tasks.excerpts import Steps

_LEAST_WIDTH = 0.8
# A wait of days would leave the work itself too thin to see.
_LONGEST_WAIT_SHARE = 0.35


class Row(NamedTuple):
    item: Attempt | Step | Action
    number: int
    """The number of the attempt, step or action."""
    start: datetime
    end: datetime
    x: float = 0
    width: float = 0

    @property
    def kind(self) -> str:
        return type(self.item).__name__.lower()

    @property
    def seconds(self) -> float:
        return max((self.end - self.start).total_seconds(), 0)


class Timeline(NamedTuple):
    rows: list[Row]
    earlier_attempts: int
    """How many were left out."""
    is_squeezed: bool


def _rows(info: TaskInfo, steps: Steps, now: datetime) -> list[Row]:
    """A page of steps, with the attempts and actions of the same period."""
    last = info.finished_at or now
    stored = [Row(s, n, s.started_at, s.ended_at or last) for n, s in steps.numbered.items()]
    others = [Row(a, a.number, a.started_at, a.ended_at or now) for a in info.attempts]
    others += [Row(action, n, action.at, action.at) for n, action in enumerate(info.actions)]
    if stored and steps.earlier:
        others = [row for row in others if row.end >= stored[0].start]
    if stored and steps.later:
        others = [row for row in others if row.start <= stored[-1].start]
    return sorted([*others, *stored], key=_order)


def _order(row: Row) -> tuple[datetime, int, int]:
    """Within a millisecond, an attempt comes before its steps, and those before an action."""
    match row.item:
        case Step(attempt=number):
            return row.start, number, 1
        case Action(after_attempt=number):
            return row.start, number, 2
    return row.start, row.number, 0


def _scale(rows: Sequence[Row]) -> tuple[dict[datetime, float], bool]:
    """Where each moment lies, from 0 to 100, and whether any wait was shortened."""
    moments = sorted({moment for row in rows for moment in (row.start, row.end)})
    attempts = [row for row in rows if row.kind == "attempt"]
    longest_wait = max(sum(row.seconds for row in attempts) * _LONGEST_WAIT_SHARE, 0.001)
    lengths, is_squeezed = [], False
    for start, end in pairwise(moments):
        seconds = (end - start).total_seconds()
        if seconds > longest_wait and not any(row.start <= start < row.end for row in attempts):
            seconds, is_squeezed = longest_wait, True
        lengths.append(seconds)
    per_second = (100 - _LEAST_WIDTH) / (sum(lengths) or 1)
    places = (seconds * per_second for seconds in accumulate(lengths, initial=0.0))
    return dict(zip(moments, places, strict=False)), is_squeezed


def draw(info: TaskInfo, steps: Steps, now: datetime, most_attempts: int) -> Timeline:
    rows = _rows(info, steps, now)
    left_out = {row.number for row in [r for r in rows if r.kind == "attempt"][:-most_attempts]}
    rows = [row for row in rows if not (row.kind == "attempt" and row.number in left_out)]
    x, is_squeezed = _scale(rows)
    placed = [
        row._replace(
            x=round(x[row.start], 2), width=round(max(x[row.end] - x[row.start], _LEAST_WIDTH), 2)
        )
        for row in rows
    ]
    return Timeline(placed, len(left_out), is_squeezed)
