"""What the buttons do. Each change is signed with the person's name."""

from __future__ import annotations

from starlette.responses import Response

from rtq._codec.json_input import json_or_text
from rtq._core import units
from rtq._operator.changing import changes, controls
from rtq._operator.changing.changes import Change, Result, Targets
from rtq._operator.fleet import schedules
from rtq.web._visit import Visit


def _report(visit: Visit, result: Result, page: str) -> Response:
    for refusal in result.refused.values():
        raise refusal
    return visit.done(result.words, page)


def _change_task(visit: Visit, change: Change) -> Response:
    id = visit.name("id")
    result = visit.run(changes.apply(change, Targets([id]), visit.person))
    return _report(visit, result, visit.links.task(id))


def _change_run(visit: Visit, change: Change) -> Response:
    id = visit.name("id")
    result = visit.run(changes.apply_to_run(change, id, visit.person))
    return _report(visit, result, visit.links.run(id))


def retry(visit: Visit) -> Response:
    from_step = visit.fields.get("from_step") or None  # A step's name may end in a space.
    return _change_task(visit, changes.retry(visit.text("note"), visit.text("budget"), from_step))


def cancel(visit: Visit) -> Response:
    return _change_task(visit, changes.cancel())


def approve(visit: Visit) -> Response:
    """An answer always names its question, so it cannot reach one that nobody has read."""
    return _change_task(visit, changes.approve(visit.text("note"), visit.name("question")))


def reject(visit: Visit) -> Response:
    return _change_task(visit, changes.reject(visit.text("note"), visit.name("question")))


def send(visit: Visit) -> Response:
    id, name, text = visit.name("id"), visit.name("name"), visit.text("value")
    value = None if text is None else json_or_text("the value", text)
    result = visit.run(controls.send(id, name, value, visit.person, key=visit.text("key")))
    return _report(visit, result, visit.links.task(id))


def retry_run(visit: Visit) -> Response:
    return _change_run(visit, changes.retry())


def cancel_run(visit: Visit) -> Response:
    return _change_run(visit, changes.cancel())


def _set_paused(visit: Visit, paused: bool) -> Response:
    result = visit.run(controls.set_paused(visit.name("queue"), paused, visit.person))
    return visit.done(result.words, visit.links.to("/queues"))


def pause(visit: Visit) -> Response:
    return _set_paused(visit, True)


def resume(visit: Visit) -> Response:
    return _set_paused(visit, False)


def open_breaker(visit: Visit) -> Response:
    name = visit.name("resource")
    seconds = units.positive_duration_ms("the duration", visit.text("duration") or "") / 1000
    visit.run(controls.open_breaker(name, seconds, visit.person))
    words = f"Opened the breaker of {name} for {units.format_duration(seconds)}."
    return visit.done(words, visit.links.to("/resources"))


def reset_breaker(visit: Visit) -> Response:
    name = visit.name("resource")
    warning = visit.run(controls.reset_breaker(name, visit.person)).warning
    return visit.done(warning or f"Closed the breaker of {name}.", visit.links.to("/resources"))


def run_schedule(visit: Visit) -> Response:
    id = visit.run(schedules.run_now(visit.name("schedule"), visit.person))
    return visit.done(f"Enqueued task {id}.", visit.links.task(id))
