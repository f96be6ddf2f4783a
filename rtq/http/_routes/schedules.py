"""The routes of schedules. Each needs the key."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import AfterValidator, BaseModel, Field

from rtq._core import units
from rtq._declarations.schedules import Schedule, Timetable
from rtq._models.schedules import ScheduleInfo
from rtq._operator.changing.single_task import naming
from rtq._operator.fleet import schedules
from rtq.http._caller import Caller, KeyHolder
from rtq.http._json import Body, described, reply
from rtq.http._routes.shared import Done, Name, read_call

router = APIRouter(prefix="/schedules", tags=["schedules"])

_NAME = AfterValidator(lambda given: given and units.name("it", given))


class NewSchedule(BaseModel, extra="forbid"):
    task: dict[str, Any]
    cron: str | None = Field(None, description="Such as 0 9 * * MON-FRI. Give this or every.")
    timezone: str | None = Field(None, description="For cron, such as Europe/Berlin.")
    every: str | float | None = Field(None, description="Such as 15m, or a number of seconds.")
    overlap: bool = Field(False, description="Tick even while the last task is unfinished.")


class SchedulePage(BaseModel):
    schedules: list[ScheduleInfo]
    next: str | None = Field(description="Pass it as after, to get the next page.")


@router.get("", response_model=SchedulePage)
async def list_schedules(
    caller: KeyHolder,
    search: Annotated[str | None, Query(description="Part of a name, handler or tenant.")] = None,
    tenant: Annotated[str | None, _NAME] = None,
    after: Annotated[str | None, _NAME] = None,
) -> Response:
    """A page of schedules, in order of id."""
    page = await caller.run(schedules.page(after, search=search, tenant=tenant or None))
    return reply({"schedules": page.schedules, "next": page.last})


@router.get("/{name}", response_model=ScheduleInfo)
async def get_schedule(caller: KeyHolder, name: Name) -> Response:
    """A schedule, with its next runs and its last task."""
    return reply(await caller.run(schedules.get(name)))


def _check_timetable(new: NewSchedule) -> None:
    with naming("every" if new.cron is None and new.timezone is None else "cron"):
        Timetable.checked(new.cron, None, new.every)
    with naming("timezone"):
        Timetable.checked(new.cron, new.timezone, new.every)


@router.put("/{name}", response_model=ScheduleInfo, openapi_extra=described(NewSchedule))
async def put_schedule(caller: KeyHolder, request: Request, name: Name) -> Response:
    """Make or replace a schedule. It enqueues its task at each tick, until it is deleted."""
    body = await Body.of(request)
    new = await body.model(NewSchedule)
    _check_timetable(new)
    with naming("task", or_within="task."):
        call = await read_call(caller, body, new.task)
    with naming("task" if new.task.get("id") or new.task.get("after") else "name"):
        schedule = Schedule.checked(name, call, new.cron, new.timezone, new.every, new.overlap)
    with naming("task"):
        return reply(await caller.run(schedules.put(schedule, caller.by)))


async def _change(caller: Caller, name: str, action: schedules.Change) -> Response:
    changed, _ = await caller.run(schedules.change(name, action, caller.by))
    return reply({"changed": changed})


@router.post("/{name}/pause", response_model=Done)
async def pause_schedule(caller: KeyHolder, name: Name) -> Response:
    """Fire no more ticks. Tasks that the schedule has made go on."""
    return await _change(caller, name, "pause")


@router.post("/{name}/resume", response_model=Done)
async def resume_schedule(caller: KeyHolder, name: Name) -> Response:
    """Go on from the next tick."""
    return await _change(caller, name, "resume")


@router.delete("/{name}", response_model=Done)
async def delete_schedule(caller: KeyHolder, name: Name) -> Response:
    """Delete a schedule, unless an app's code declares it."""
    return await _change(caller, name, "delete")
