"""Schedules: the list, one schedule, and their buttons. submit.py has the form that makes one."""

from __future__ import annotations

from starlette.responses import Response

from rtq._operator.fleet import schedules
from rtq.web._visit import Visit

_SHOWN = 50


def listing(visit: Visit) -> Response:
    search, after = visit.text("search"), visit.text("after")
    found, last = visit.run(schedules.page(after, search=search, size=_SHOWN, runs=1))
    return visit.page(
        "schedules.html",
        schedules=visit.run(schedules.with_last_tasks(found)),
        search=search,
        last_shown=last,
        is_first_page=not after,
        why_overdue=schedules.why_overdue,
    )


def one(visit: Visit) -> Response:
    found, call = visit.run(schedules.with_call(visit.name("id"), runs=1))
    ((_, last),) = visit.run(schedules.with_last_tasks([found]))
    return visit.page(
        "schedule.html", schedule=found, call=call, last=last, why_overdue=schedules.why_overdue
    )


def change(visit: Visit, *, action: schedules.Change) -> Response:
    id = visit.name("schedule")
    _, words = visit.run(schedules.change(id, action, visit.person, visit.intent))
    return visit.done(words, visit.links.to("/schedules"), go_there=action == "delete")


def run_now(visit: Visit) -> Response:
    id = visit.run(schedules.run_now(visit.name("schedule"), visit.person, visit.intent))
    return visit.done(f"Enqueued task {id}.", visit.links.task(id))
