"""Schedules, with how each last went, and running one between its ticks."""

from __future__ import annotations

from rtq._connections.ops import Op
from rtq._declarations.schedules import ScheduleInfo
from rtq._models.tasks import TaskInfo
from rtq._operator.tasks import queries
from rtq._store import schedules as stored

run_now = stored.run_now


def with_last_tasks(runs: int) -> Op[list[tuple[ScheduleInfo, TaskInfo | None]]]:
    found = yield from stored.listing(runs)
    last = yield from queries.tasks([each.last_task for each in found if each.last_task])
    by_id = {info.id: info for info in last}
    return [(each, by_id.get(each.last_task or "")) for each in found]
