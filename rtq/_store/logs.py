"""Waiting for more of a task's output."""

from __future__ import annotations

import math

from rtq._connections.ops import AwaitEnd, Op, Script
from rtq._store import tasks
from rtq._store.tasks import Output


def next_change(id: str, attempt: int, seen: int, last: Output) -> Op[Output]:
    """Wait until the output is longer than `seen` bytes, or the task has changed since `last`."""

    def look() -> Op[Output]:
        yield Script("watch_stream", [id])
        return (yield from tasks.output(id, attempt, seen))

    def has_changed(read: Output) -> bool:
        where = (read.state, read.latest_attempt, read.running)
        return read.size > seen or where != (last.state, last.latest_attempt, last.running)

    return tasks.until(look, has_changed, AwaitEnd(id, or_streams=True), math.inf)
