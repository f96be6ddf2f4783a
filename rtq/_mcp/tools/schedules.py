"""The tools for schedules. One goes on spending for ever, so changing any needs a grant."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from rtq._calls.calls import Call, Template
from rtq._core.errors import InvalidInput
from rtq._declarations.schedules import Schedule
from rtq._mcp.answers import Cursor
from rtq._mcp.tool import Request, tool
from rtq._mcp.tools.act import Done
from rtq._mcp.tools.submit import read_plan
from rtq._models.schedules import ScheduleInfo
from rtq._operator.fleet import schedules

_SHOWN = 30


class ListedSchedule(BaseModel):
    id: str
    handler: str
    tenant: str | None = None
    timetable: str
    in_code: bool
    paused: bool
    overdue: str | None = Field(None, description="Why its last tick has not been fired.")
    next_runs: list[datetime]
    last_task: str | None = None


class ScheduleList(BaseModel):
    schedules: list[ListedSchedule]
    cursor: str | None = None


def _listed(info: ScheduleInfo) -> ListedSchedule:
    overdue = schedules.why_overdue(info) if info.overdue else None
    return ListedSchedule.model_validate(vars(info) | {"overdue": overdue})


@tool("reads")
async def list_schedules(
    request: Request,
    search: Annotated[str | None, Field(description="Part of a name, handler or tenant.")] = None,
    tenant: str | None = None,
    cursor: Cursor = None,
) -> ScheduleList:
    """List schedules, with their next runs and last tasks."""
    page = await request.run(schedules.page(cursor, search=search, tenant=tenant, size=_SHOWN))
    return ScheduleList(schedules=[*map(_listed, page.schedules)], cursor=page.last)


def _on_its_own(call: Call[Any]) -> Call[Any]:
    """Each tick is a run of its own, so the plan's budget becomes the task's."""
    options = dict(call._template.options)
    del options["run"]
    budgets = filter(None, [options.pop("run_budget", None), options.get("budget")])
    options["budget"] = min(budgets, key=float, default=None)
    return Call(Template(call.name, options), call._payload)


@tool("alters", grant="schedules")
async def put_schedule(
    request: Request,
    name: str,
    task: Annotated[
        str, Field(description='One task of a plan, as JSON: {"handler": "digest", "args": [7]}.')
    ],
    cron: Annotated[str | None, Field(description="Such as 0 9 * * MON-FRI.")] = None,
    timezone: Annotated[str | None, Field(description="For cron, such as Europe/Berlin.")] = None,
    every: Annotated[str | None, Field(description="Such as 15m. Give this or cron.")] = None,
) -> ListedSchedule:
    """Make a schedule, or replace the one of that name. It enqueues the task at each tick, until it
    is deleted. A tick is skipped while the last one's task is unfinished."""
    work = await read_plan(request, f"[{task}]")
    if len(work.calls) != 1:
        raise InvalidInput("a schedule has one task")
    schedule = Schedule.checked(name, _on_its_own(work.calls[0]), cron, timezone, every, False)
    return _listed(await request.run(schedules.put(schedule, request.by)))


@tool("alters", grant="schedules")
async def change_schedule(
    request: Request, name: str, action: Literal["pause", "resume", "delete"]
) -> Done:
    """Pause, resume or delete a schedule. Its tasks go on. One in code cannot be deleted."""
    _, words = await request.run(schedules.change(name, action, request.by))
    return Done(done=words)
