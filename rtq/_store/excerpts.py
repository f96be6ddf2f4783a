"""The part of something long that fits a page: of an index, a run, a stream or a task's steps."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from rtq._core.units import from_ms
from rtq._store import outline
from rtq._store.ops import SLICE, Op, Run, chunks, pairs, text
from rtq._store.outline import Member
from rtq._store.rows import StepRow


def index_head(name: str, count: int, *, newest_first: bool = False) -> Op[list[tuple[str, int]]]:
    """The first tasks of an index: each one's id, and its time there."""
    flat = yield Run("scan_index", [name, int(newest_first), count])
    return [(entry.split(" ")[1], int(score)) for entry, score in pairs(flat).items()]


class Period(NamedTuple):
    start: datetime
    completed: int
    failed: int


def finished_in(periods: int, period_ms: int) -> Op[list[Period]]:
    """How many of the stored tasks finished in each of the latest periods, oldest first."""
    reply = pairs((yield Run("count_finished", [period_ms, periods])))
    return [
        Period(from_ms(reply["from"] + number * period_ms), *counts)
        for number, counts in enumerate(zip(reply["completed"], reply["failed"], strict=True))
    ]


def _tail_after(key: str, count: int) -> Op[int]:
    return int((yield Run("find_tail", [key, count])))


def stream_tail(id: str, rows: int) -> Op[int]:
    """The cursor after which a stream has its last rows, each of one or more entries."""
    return _tail_after(f"stream:{id}", rows)


def run_ends(run: str, first: int, last: int) -> Op[tuple[list[Member], list[Member]]]:
    """About the `first` tasks of a run and its `last`, which leaves out the middle of a fan-out."""
    head, after = yield from outline.page(run)
    while after and len(head) < first:
        more, after = yield from outline.page(run, after)
        head += more
    tail: list[Member] = []
    if after:
        after = str(max(int(after), (yield from _tail_after(f"run_tasks:{run}", last))))
    while after and len(tail) < last:
        more, after = yield from outline.page(run, after)
        tail += more
    return head, tail


def first_parents(ids: Sequence[str], count: int) -> Op[dict[str, list[str]]]:
    found: dict[str, list[str]] = {}
    for chunk in chunks(ids, 4 * SLICE):
        lines = text((yield Run("read_first_parents", [count, *chunk]))).split("\n")
        found |= {id: line.split(" ") for id, line in zip(chunk, lines, strict=True) if line}
    return found


class LastSteps(NamedTuple):
    rows: list[StepRow]
    """Oldest first."""
    earlier: int
    total: int


def last_steps(id: str, count: int, up_to: int | None = None) -> Op[LastSteps]:
    """At most `count` steps, which end with the newest, or with the one numbered `up_to`."""
    reply = pairs((yield Run("read_last_steps", [id, "+inf" if up_to is None else up_to, count])))
    rows = [StepRow.of(row) for row in reversed(reply["rows"]) if row]
    return LastSteps(rows, reply["earlier"], reply["total"])
