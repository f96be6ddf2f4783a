"""Submitting a task of a handler that a worker has published."""

from __future__ import annotations

from starlette.responses import Response

from rtq._calls import options as task_options
from rtq._codec.json_input import json_or_text
from rtq._core.errors import InvalidState
from rtq._operator.changing import submission
from rtq._operator.fleet import handlers
from rtq.web._pages import arguments
from rtq.web._visit import Visit

_TEXT_OPTIONS = ("queue", "tenant", "delay", "budget", "id")


def form(visit: Visit) -> Response:
    every, name = visit.run(handlers.published()), visit.text("handler")
    chosen = visit.run(handlers.named(name)) if name else next(iter(every), None)
    fields = arguments.fields(visit.run(submission.published())[chosen.name]) if chosen else []
    return visit.page("submit.html", handlers=every, handler=chosen, fields=fields)


def _options(visit: Visit) -> task_options.Checked:
    given: dict[str, object] = {name: text for name in _TEXT_OPTIONS if (text := visit.text(name))}
    given.setdefault("id", visit.intent.request)  # So a repeat of the form finds the same task.
    if priority := visit.text("priority"):
        given["priority"] = json_or_text("priority", priority)
    if visit.text("approval"):
        given["approval"] = True
    return task_options.check(given)


def submit(visit: Visit) -> Response:
    # Commands are not published, so nobody can run a program of their own choosing from here.
    name = visit.run(handlers.named(visit.name("handler"))).name
    published = visit.run(submission.published())
    args, kwargs = arguments.read(published[name], visit.fields)
    call = submission.call_by_name(published, name, args, kwargs, _options(visit))
    receipt = visit.run(submission.submit(submission.Submission.of_call(call)))
    if receipt.remarks and receipt.ids != [visit.intent.request]:
        raise InvalidState(" ".join(receipt.remarks))
    (id,) = receipt.ids
    return visit.done(f"Enqueued task {id}.", visit.links.task(id), go_there=True)
