"""What the buttons do. Each change carries the person's name, and the form's `Intent`."""

from __future__ import annotations

from starlette.responses import Response

from rtq._codec.json_input import json_or_text
from rtq._core.errors import InvalidInput
from rtq._operator.changing import changes, controls
from rtq._operator.changing.changes import Change, Result, Targets
from rtq.web._visit import Visit


def _report(visit: Visit, result: Result, page: str, *, go_there: bool = False) -> Response:
    for refusal in result.refused.values():
        raise refusal
    return visit.done(result.words, page, go_there=go_there)


def _change_task(visit: Visit, change: Change, *, go_there: bool = False) -> Response:
    id = visit.name("id")
    result = visit.run(changes.apply(change, Targets([id]), visit.person, intent=visit.intent))
    return _report(visit, result, visit.links.task(id), go_there=go_there)


def _change_run(visit: Visit, change: Change) -> Response:
    id = visit.name("id")
    result = visit.run(changes.apply_to_run(change, id, visit.person, intent=visit.intent))
    return _report(visit, result, visit.links.run(id))


def retry(visit: Visit) -> Response:
    number, cap = visit.number("from_number"), visit.number("max_followups")
    change = changes.retry(visit.text("note"), visit.text("budget"), number, max_followups=cap)
    # A retry from a step comes from a confirmation page, so go back to the task's page.
    return _change_task(visit, change, go_there=number is not None)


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
    result = visit.run(controls.send(id, name, value, visit.person, intent=visit.intent))
    return _report(visit, result, visit.links.task(id))


def retry_run(visit: Visit) -> Response:
    return _change_run(visit, changes.retry())


def cancel_run(visit: Visit) -> Response:
    return _change_run(visit, changes.cancel())


def set_paused(visit: Visit, *, kind: str, paused: bool) -> Response:
    change = controls.set_paused(kind, visit.name(kind), paused, visit.person, visit.intent)
    _, words, warning = visit.run(change)
    return visit.done(" ".join(filter(None, [words, warning])), visit.links.to("/queues"))


def open_breaker(visit: Visit) -> Response:
    name, duration = visit.name("resource"), visit.text("duration") or ""
    if not visit.text("anyway") and (doubt := visit.run(controls.doubt_about_resource(name))):
        raise InvalidInput(f"{doubt} Correct the name, or tick “Open it anyway”.")
    report = visit.run(controls.open_breaker(name, duration, visit.person, visit.intent))
    return visit.done(report.words, visit.links.to("/resources"))


def reset_breaker(visit: Visit) -> Response:
    report = visit.run(controls.reset_breaker(visit.name("resource"), visit.person, visit.intent))
    return visit.done(report.words, visit.links.to("/resources"))
