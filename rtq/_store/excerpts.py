"""Reading only as much of an index, a run, a stream or a task's steps as one page can show."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from rtq._connections.ops import Op, Script, pairs
from rtq._core.units import from_ms
from rtq._models.tasks import TaskInfo
from rtq._store import outline, sealing, tasks
from rtq._store.outline import Member
from rtq._store.rows import task_info
from rtq._store.step_rows import StepRow


def index_head(name: str, count: int, *, newest_first: bool = False) -> Op[list[tuple[str, int]]]:
    """The first tasks of an index: each one's id, and the time by which the index sorts it."""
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
    """The cursor from which to follow a stream to get only its last `count` entries."""
    return int((yield Script("find_stream_tail", [id, count])))


def glances(ids: Sequence[str], blob_bytes: float = 0) -> Op[list[tuple[TaskInfo, int]]]:
    """Each task that exists, and how many parents it has. The info lists only the first parents,
    since a join may have a hundred thousand."""
    found = []
    for row in filter(None, (yield from tasks.rows(ids))):
        info = task_info((yield from tasks.with_blobs(row, blob_bytes)))
        found.append((info, row.get("parent_count", 0)))
    return found


def run_ends(run: str, first: int, last: int) -> Op[list[Member]]:
    """About the `first` tasks of a run and its `last`. This skips the middle of a wide fan-out."""
    head, after = yield from outline.pages(run, "", first)
    if after is None:
        return head
    before_tail = int((yield Script("find_run_tail", [run, last])))
    tail, _ = yield from outline.pages(run, str(max(int(after), before_tail)), last)
    return head + tail


def first_parents(ids: Sequence[str], count: int) -> Op[dict[str, list[str]]]:
    """Up to `count` parents of each task that has any."""
    found = yield from tasks.relatives("parents", ids, count)
    return {id: parents for id, (_, parents) in zip(ids, found, strict=True) if parents}


class LastSteps(NamedTuple):
    rows: list[StepRow]
    """Oldest first."""
    earlier: int
    """How many steps come before `rows`."""
    total: int


def last_steps(
    id: str, count: int, up_to: int | None = None, blob_bytes: float = 0
) -> Op[LastSteps]:
    """The task's last `count` steps, or the last `count` up to the one numbered `up_to`."""
    reply = pairs(
        (yield Script("read_last_steps", [id, "+inf" if up_to is None else up_to, count]))
    )
    rows = [StepRow.of(row) for row in reversed(reply["rows"]) if row]
    rows = yield from sealing.steps_for_report(rows, blob_bytes)
    return LastSteps(rows, reply["earlier"], reply["total"])
