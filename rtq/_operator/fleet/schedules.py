"""Reading and changing schedules, as the CLI, the console and MCP do."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from rtq._calls.calls import Call
from rtq._calls.options import as_written
from rtq._codec import values
from rtq._connections.ops import Op
from rtq._core.errors import ScheduleNotFound
from rtq._declarations.schedules import Schedule
from rtq._models.schedules import ScheduleInfo
from rtq._models.tasks import TaskInfo
from rtq._operator.secrets import Masker, parameters_of
from rtq._operator.tasks import queries
from rtq._store import schedules as stored
from rtq._store.requests import PAST, Intent, signature
from rtq._store.schedules import Change as Change
from rtq._store.stored import load_for_report
from rtq._wording.words import call_text

get, page, run_now = stored.get, stored.page, stored.run_now

_UNCHANGED = {
    "pause": "was paused already",
    "resume": "is not paused",
    "skip": "is paused, and stays so",
    "delete": "does not exist",
}


@dataclass(frozen=True)
class ShownCall:
    """What each tick enqueues, with secrets masked."""

    handler: str
    args: list[Any]
    kwargs: dict[str, Any]
    options: dict[str, Any]

    def text(self, limit: int) -> str:
        return call_text(self.handler, self.args, self.kwargs, limit)


def with_call(id: str, runs: int) -> Op[tuple[ScheduleInfo, ShownCall]]:
    info, call = yield from stored.get_with_call(id, runs)
    if not call:
        return info, ShownCall(info.handler, [], {}, {})
    (payload,) = yield from load_for_report([call._payload], queries.SHOWN_BYTES)
    parameters = (yield from parameters_of([info.handler])).parameters(info.handler)
    masker, options = Masker(), as_written(call._template.options)
    args, kwargs = masker.call(parameters, *values.decode_arguments(payload))
    if "headers" in options:
        options["headers"] = masker.headers(options["headers"])
    return info, ShownCall(info.handler, args, kwargs, options)


def exists(id: str) -> Op[bool]:
    try:
        yield from get(id, runs=0)
    except ScheduleNotFound:
        return False
    return True


def first(
    limit: int | None, *, search: str | None, tenant: str | None, runs: int
) -> Op[tuple[list[ScheduleInfo], bool]]:
    """Up to `limit` schedules, and whether there are more."""
    found: list[ScheduleInfo] = []
    last: str | None = ""
    while last is not None and len(found) != limit:
        size = min(limit - len(found), stored.PAGE) if limit else stored.PAGE
        more, last = yield from page(last, search=search, tenant=tenant, size=size, runs=runs)
        found += more
    return found, last is not None


def with_last_tasks(found: list[ScheduleInfo]) -> Op[list[tuple[ScheduleInfo, TaskInfo | None]]]:
    last = yield from queries.tasks([each.last_task for each in found if each.last_task])
    by_id = {info.id: info for info in last}
    return [(each, by_id.get(each.last_task or "")) for each in found]


def why_overdue(info: ScheduleInfo) -> str:
    return info.problem or "no worker has fired it"


def put(schedule: Schedule, by: str) -> Op[ScheduleInfo]:
    """Its tasks name the person who made it, as submitted tasks do."""
    call = schedule.call
    signed = Call[object](call._template.replacing({"submitted_by": signature(by)}), call._payload)
    return stored.put(replace(schedule, call=signed))


def change(id: str, action: Change, by: str, intent: Intent | None = None) -> Op[tuple[bool, str]]:
    """Whether anything changed, and a sentence that says so."""
    if (yield from stored.change(id, action, by, intent)):
        what = "the missed ticks of the schedule" if action == "skip" else "the schedule"
        return True, f"{PAST[action].capitalize()} {what} {id}."
    return False, f"The schedule {id} {_UNCHANGED[action]}."
