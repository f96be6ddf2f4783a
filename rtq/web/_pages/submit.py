"""Submitting a task, or making a schedule, of a handler that a worker has published."""

from __future__ import annotations

from typing import Any

from starlette.responses import Response

from rtq._calls.calls import Call
from rtq._core.errors import InvalidInput, InvalidState
from rtq._declarations.schedules import Schedule
from rtq._models.schedules import ScheduleInfo
from rtq._operator.changing import submission
from rtq._operator.fleet import handlers, schedules
from rtq.web import _render
from rtq.web._pages import arguments, options
from rtq.web._pages.arguments import Field
from rtq.web._visit import Visit

_WHOLE_FORM = "handler"
"""The key of a problem that is no single field's."""
_SWITCH: dict[str, Any] = {"default": "false", "choices": {"true": "true", "false": "false"}}
_TIMETABLE = (
    Field("schedule", "name", "line", is_required=True, description="Such as digest:acme."),
    Field("cron", "cron", "line", description="Such as 0 9 * * MON-FRI. Give this or every."),
    Field("timezone", "timezone", "line", default="UTC", description="For cron."),
    Field("every", "every", "line", description="Such as 15m."),
    Field(
        "overlap",
        "overlap",
        "choice",
        description="Fire even while the last task is unfinished.",
        **_SWITCH,
    ),
    Field(
        "replace",
        "replace",
        "choice",
        description="Replace a schedule that has this name.",
        **_SWITCH,
    ),
)


def form(
    visit: Visit, problems: dict[str, str] | None = None, *, is_schedule: bool = False
) -> Response:
    every, name = visit.run(handlers.published()), visit.text("handler")
    chosen = visit.run(handlers.named(name)) if name else next(iter(every), None)
    return visit.page(
        "submit.html",
        400 if problems else 200,
        handlers=every,
        handler=chosen,
        arguments=arguments.fields(visit.run(submission.published())[chosen.name])
        if chosen
        else [],
        options=options.fields(chosen.options) if chosen else [],
        timetable=_TIMETABLE if is_schedule else (),
        problems=problems or {},
        typed=visit.fields if problems else {},
    )


def _refuse(visit: Visit, problems: dict[str, str], *, is_schedule: bool = False) -> Response:
    """The script shows the problems in the open page. Without it, the form comes back as typed."""
    if visit.wants_json:
        return _render.message("Nothing was submitted.", 400, problems=problems)
    return form(visit, problems, is_schedule=is_schedule)


def _read_call(visit: Visit, problems: dict[str, str], id: str | None = None) -> Call[Any] | None:
    """None if the form has problems. `id` is used unless the form or the handler gives one."""
    # Commands are not published, so nobody can run a program of their own choosing from here.
    name = visit.run(handlers.named(visit.name("handler"))).name
    published = visit.run(submission.published())
    args, kwargs = arguments.read(published[name], visit.fields, problems)
    given = options.read(visit.fields, problems)
    if problems:
        return None
    if id:
        given.setdefault("id", published[name].options.get("id") or id)
    try:
        payload = published.encode_written(name, args, kwargs)
        call = submission.call_by_name(published, name, payload, given)
        doubt = next(submission.Submission.of_call(call).warnings(), None)
    except InvalidInput as error:
        problems[_WHOLE_FORM] = str(error)
        return None
    if doubt:
        problems["needs"] = doubt
    return None if doubt else call


def submit(visit: Visit) -> Response:
    problems, request = dict[str, str](), visit.intent.request
    # With the request as its id, a repeat of the form finds the same task.
    if not (call := _read_call(visit, problems, request)):
        return _refuse(visit, problems)
    receipt = visit.run(submission.submit(submission.Submission.of_call(call), visit.person))
    if receipt.remarks and receipt.ids != [request]:
        raise InvalidState(" ".join(receipt.remarks))
    (id,) = receipt.ids
    return visit.done(f"Enqueued task {id}.", visit.links.task(id), go_there=True)


def _put(visit: Visit, call: Call[Any]) -> ScheduleInfo:
    name, cron, timezone, every, overlap, replaces = (
        visit.fields.get(each.key, "").strip() or None for each in _TIMETABLE
    )
    schedule = Schedule.checked(name or "", call, cron, timezone, every, overlap == "true")
    if replaces != "true" and visit.run(schedules.exists(schedule.name)):
        raise InvalidState(f"the schedule {name} exists; choose another name, or set replace")
    return visit.run(schedules.put(schedule, visit.person))


def put_schedule(visit: Visit) -> Response:
    problems: dict[str, str] = {}
    if not (call := _read_call(visit, problems)):
        return _refuse(visit, problems, is_schedule=True)
    try:
        id = _put(visit, call).id
    except (InvalidInput, InvalidState) as error:
        return _refuse(visit, {_WHOLE_FORM: str(error)}, is_schedule=True)
    page = visit.links.to("/schedule", id=id)
    return visit.done(f"Stored the schedule {id}.", page, go_there=True)
