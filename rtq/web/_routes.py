"""Which function answers each request, and what becomes of its errors."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from rtq._core.errors import (
    Error,
    InvalidInput,
    InvalidState,
    TaskDropped,
    TaskNotFound,
    Unavailable,
    WritesRefused,
)
from rtq._operator.secrets import error_text
from rtq._wording.logs import log
from rtq.web import _render, _wording
from rtq.web._console import Console
from rtq.web._links import own_path
from rtq.web._pages import (
    actions,
    bulk,
    fleet,
    overview,
    retry,
    run,
    schedules,
    sequences,
    submit,
    task,
    tasks,
    usage,
)
from rtq.web._visit import Visit

_Page: TypeAlias = Callable[[Visit], Response]

_ROUTES: dict[str, _Page] = {
    "GET /": overview.home,
    "GET /queues": overview.queues,
    "GET /tasks": tasks.listing,
    "GET /find": tasks.find,
    "GET /task": task.page,
    "GET /task.json": task.as_json,
    "GET /task/news": task.news,
    "GET /stream": task.stream,
    "GET /retry": retry.page,
    "GET /run": run.page,
    "GET /sequences": sequences.listing,
    "GET /sequence": sequences.page,
    "GET /resources": fleet.resources,
    "GET /usage": usage.page,
    "GET /workers": fleet.workers,
    "GET /config": fleet.declarations,
    "GET /schedules": schedules.listing,
    "GET /schedule": schedules.one,
    "GET /schedule/put": partial(submit.form, is_schedule=True),
    "GET /events": fleet.events,
    "GET /bulk": bulk.count,
    "GET /submit": submit.form,
    "POST /bulk": bulk.apply,
    "POST /submit": submit.submit,
    "POST /task/retry": actions.retry,
    "POST /task/cancel": actions.cancel,
    "POST /task/approve": actions.approve,
    "POST /task/reject": actions.reject,
    "POST /task/send": actions.send,
    "POST /run/retry": actions.retry_run,
    "POST /run/cancel": actions.cancel_run,
    "POST /sequence/cancel": sequences.cancel,
    "POST /sequence/delete": sequences.delete,
    "POST /queue/pause": partial(actions.set_paused, kind="queue", paused=True),
    "POST /handler/pause": partial(actions.set_paused, kind="handler", paused=True),
    "POST /queue/resume": partial(actions.set_paused, kind="queue", paused=False),
    "POST /handler/resume": partial(actions.set_paused, kind="handler", paused=False),
    "POST /breaker/open": actions.open_breaker,
    "POST /breaker/reset": actions.reset_breaker,
    "POST /schedule/run": schedules.run_now,
    "POST /schedule/put": submit.put_schedule,
    "POST /schedule/pause": partial(schedules.change, action="pause"),
    "POST /schedule/resume": partial(schedules.change, action="resume"),
    "POST /schedule/delete": partial(schedules.change, action="delete"),
}
_SAMPLE_SECONDS = 15
_MAX_FORM_BYTES = 4 * 1024 * 1024  # A megabyte of arguments, percent-encoded.


class _NoSuchPage(Error):
    pass


class _MayBeDone(Error):
    """Redis fell silent in the middle of a change."""


class _Bug(Error):
    pass


_PROBLEMS: list[tuple[type[Error], int, str]] = [
    (_NoSuchPage, 404, "No such page"),
    (TaskDropped, 404, "Completed"),
    (TaskNotFound, 404, "Not found"),
    (InvalidInput, 400, "That does not look right"),
    (InvalidState, 409, "That cannot be done now"),
    (Unavailable, 503, "Redis is away"),
    (_MayBeDone, 503, "Redis is away"),
    (_Bug, 500, "The console has failed"),
    (Error, 503, "Redis cannot do that"),
]


def has_route(method: str, path: str) -> bool:
    return f"{'GET' if method == 'HEAD' else method} {path}" in _ROUTES


async def _form(request: Request) -> QueryParams:
    if not request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
        raise InvalidInput("a change takes a form, as application/x-www-form-urlencoded")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_FORM_BYTES:
            raise InvalidInput("the form is too large")
    return QueryParams(body.decode(errors="replace"))


def _show(page: _Page, visit: Visit) -> Response:
    visit.read_clock()
    return page(visit)


def _change(page: _Page, visit: Visit) -> Response:
    """If Redis is away, the error says whether the change may have been made."""
    try:
        visit.read_clock()
    except Unavailable:
        raise Unavailable("nothing was sent, since Redis was away; try again soon") from None
    try:
        return page(visit)
    except WritesRefused:
        raise
    except Unavailable:
        raise _MayBeDone("this may have been done; send it again to find out") from None


def _problem(console: Console, request: Request, fields: QueryParams, error: Error) -> Response:
    _, status, title = next(each for each in _PROBLEMS if isinstance(error, each[0]))
    words = _wording.sentence(error_text(error))
    if _render.wants_json(request):
        return _render.message(words, status, is_unknown=isinstance(error, _MayBeDone))
    # These errors may end by themselves: Redis may come back, or the task may be enqueued.
    may_pass = request.method == "GET" and (status >= 500 or type(error) is TaskNotFound)
    unsent = fields.multi_items() if request.method == "POST" and status == 503 else []
    return Visit(console, request, fields).page(
        "problem.html",
        status,
        title=title,
        words=words,
        may_pass=may_pass,
        is_away=status >= 500,
        unsent=unsent,
    )


async def _answer(console: Console, request: Request) -> Response:
    method = "GET" if request.method == "HEAD" else request.method
    fields = request.query_params
    try:
        if not (page := _ROUTES.get(f"{method} {own_path(request)}")):
            raise _NoSuchPage("the console has no page at this address")
        if method == "POST":
            fields = await _form(request)
        serve = _change if method == "POST" else _show
        # On a thread, since the event loop may be the host application's.
        return await run_in_threadpool(serve, page, Visit(console, request, fields))
    except Error as error:
        return _problem(console, request, fields, error)
    except ClientDisconnect:
        return Response(status_code=400)
    except Exception:
        log.exception("the console could not answer %s %s", request.method, own_path(request))
        bug = _Bug("this is a bug in rtq, and its log has the details")
        return _problem(console, request, fields, bug)


@asynccontextmanager
async def _sampling(console: Console) -> AsyncIterator[None]:
    """Sample the queues in the background, so that their charts are full when a page opens.

    A mounted app gets no lifespan, so its charts begin with the first visit.
    """

    async def sample() -> None:
        while True:
            with suppress(Error):
                await run_in_threadpool(console.overview, may_share=True)
            await asyncio.sleep(_SAMPLE_SECONDS)

    sampler = asyncio.create_task(sample())
    try:
        yield
    finally:
        sampler.cancel()


def router(console: Console) -> ASGIApp:
    async def pages(scope: Scope, receive: Receive, send: Send) -> None:
        response = await _answer(console, Request(scope, receive))
        await response(scope, receive, send)

    return Router(default=pages, lifespan=lambda _: _sampling(console))
