"""Submitting a task of a handler that a worker has published."""

from __future__ import annotations

from starlette.responses import Response

from rtq._core.errors import InvalidInput, InvalidState
from rtq._operator.changing import submission
from rtq._operator.fleet import handlers
from rtq.web import _render
from rtq.web._pages import arguments, options
from rtq.web._visit import Visit

_WHOLE_FORM = "handler"
"""The key of a problem that is no single field's."""


def form(visit: Visit, problems: dict[str, str] | None = None) -> Response:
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
        problems=problems or {},
        typed=visit.fields if problems else {},
    )


def _refuse(visit: Visit, problems: dict[str, str]) -> Response:
    """The script shows the problems in the open page. Without it, the form comes back as typed."""
    if visit.wants_json:
        return _render.message("Nothing was submitted.", 400, problems=problems)
    return form(visit, problems)


def submit(visit: Visit) -> Response:
    # Commands are not published, so nobody can run a program of their own choosing from here.
    name = visit.run(handlers.named(visit.name("handler"))).name
    published, request = visit.run(submission.published()), visit.intent.request
    problems: dict[str, str] = {}
    args, kwargs = arguments.read(published[name], visit.fields, problems)
    given = options.read(visit.fields, problems)
    if problems:
        return _refuse(visit, problems)
    # With the request as its id, a repeat of the form finds the same task.
    given.setdefault("id", published[name].options.get("id") or request)
    try:
        payload = published.encode_written(name, args, kwargs)
        work = submission.Submission.of_call(
            submission.call_by_name(published, name, payload, given)
        )
    except InvalidInput as error:
        return _refuse(visit, {_WHOLE_FORM: str(error)})
    if doubt := next(work.warnings(), None):
        return _refuse(visit, {"needs": doubt})
    receipt = visit.run(submission.submit(work, visit.person))
    if receipt.remarks and receipt.ids != [request]:
        raise InvalidState(" ".join(receipt.remarks))
    (id,) = receipt.ids
    return visit.done(f"Enqueued task {id}.", visit.links.task(id), go_there=True)
