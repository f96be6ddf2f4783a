"""The part of something long that fits a page: of an index, a run, a stream or a task's steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from rtq._connections.ops import SLICE, Op, Script, chunks, pairs, text
from rtq._core.units import from_ms
from rtq._models.tasks import StreamEntry, TaskInfo
from rtq._store import outline, tasks
from rtq._store.outline import Member
from rtq._store.rows import task_info
from rtq._store.step_rows import StepRow
from rtq._store.streams import Follower


def index_head(name: str, count: int, *, newest_first: bool = False) -> Op[list[tuple[str, int]]]:
    """The first tasks of an index: each one's id, and its time there."""
    flat = yield Script("scan_index", [name, int(newest_first), count])
    return [(entry.split(" ")[1], int(score)) for entry, score in pairs(flat).items()]


class Period(NamedTuple):
    start: datetime
    completed: int
    failed: int


def finished_in(periods: int, period_ms: int) -> Op[list[Period]]:
    """How many of the stored tasks finished in each of the latest periods, oldest first."""
    reply = pairs((yield Script("count_finished", [period_ms, periods])))
    return [
        Period(from_ms(reply["from"] + number * period_ms), *counts)
        for number, counts in enumerate(zip(reply["completed"], reply["failed"], strict=True))
    ]


def stream_tail(id: str, count: int) -> Op[int]:
    """The cursor after which a stream has its last entries."""
    return int((yield Script("find_stream_tail", [id, count])))


class FewEntries(Follower):
    """Decodes at most `count + 1` entries of a read, which may bring a hundred thousand."""

    def __init__(self, id: str, after: int, count: int) -> None:
        super().__init__(id, after)
        self._room = count + 1
        self.has_more = False
        """Redis has entries that the last read did not bring."""

    def _entries_in(self, reply: dict[str, Any]) -> Iterator[StreamEntry]:
        self.has_more = "more" in reply
        return islice(super()._entries_in(reply), self._room)


class Glance(NamedTuple):
    info: TaskInfo
    """It lists only the task's first parents, since a join may have a hundred thousand."""
    parent_count: int


def glances(ids: Sequence[str]) -> Op[list[Glance]]:
    """Ids that name no task are skipped."""
    rows = filter(None, (yield from tasks.rows(ids)))
    return [Glance(task_info(row), row.get("parent_count", 0)) for row in rows]


def run_ends(run: str, first: int, last: int) -> Op[list[Member]]:
    """About the `first` tasks of a run and its `last`, which leaves out the middle of a fan-out."""
    head, after = yield from outline.page(run)
    while after and len(head) < first:
        more, after = yield from outline.page(run, after)
        head += more
    tail: list[Member] = []
    if after:
        after = str(max(int(after), int((yield Script("find_run_tail", [run, last])))))
    while after and len(tail) < last:
        more, after = yield from outline.page(run, after)
        tail += more
    return head + tail


def first_parents(ids: Sequence[str], count: int) -> Op[dict[str, list[str]]]:
    found: dict[str, list[str]] = {}
    for chunk in chunks(ids, 4 * SLICE):
        lines = text((yield Script("read_first_parents", [count, *chunk]))).split("\n")
        found |= {id: line.split(" ") for id, line in zip(chunk, lines, strict=True) if line}
    return found


class LastSteps(NamedTuple):
    rows: list[StepRow]
    """Oldest first."""
    earlier: int
    total: int


def last_steps(id: str, count: int, up_to: int | None = None) -> Op[LastSteps]:
    """At most `count` steps, which end with the newest, or with the one numbered `up_to`."""
    reply = pairs(
        (yield Script("read_last_steps", [id, "+inf" if up_to is None else up_to, count]))
    )
    rows = [StepRow.of(row) for row in reversed(reply["rows"]) if row]
    return LastSteps(rows, reply["earlier"], reply["total"])
