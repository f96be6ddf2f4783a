"""Parameters and replies that several routes have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Header, Path, Query, Request, Response
from pydantic import AfterValidator, BaseModel, Field

from rtq._calls.calls import Call
from rtq._calls.published import Published
from rtq._connections.ops import Op
from rtq._core import units
from rtq._operator.changing import single_task
from rtq._operator.changing.bounds import Bounds
from rtq._operator.tasks import sequences
from rtq.http._caller import Caller
from rtq.http._events import EVENT_STREAM
from rtq.http._json import Body, reference
from rtq.http._open_requests import keep_open

BOUNDS = Bounds(
    if_unknown="/openapi.json lists those that there are",
    if_command="the API runs no commands; name a handler",
)
_MAX_WAIT_SECONDS = 300


def _segment(check: Callable[[str, object], str]) -> AfterValidator:
    """`Front` has left each / and % escaped."""
    return AfterValidator(lambda escaped: check("it", unquote(escaped)))


_IN_PATH = Path(description="Percent-encoded, so a / is %2F.")
Name = Annotated[str, _IN_PATH, _segment(units.name)]
SequenceKey = Annotated[str, _IN_PATH, _segment(sequences.check_key)]
Wait = Annotated[
    float,
    Query(ge=0, le=_MAX_WAIT_SECONDS, description="How many seconds to wait for it to finish."),
]
After = Annotated[str | None, Query(description="The cursor after which to begin.")]
LastEventId = Annotated[str | None, Header(alias="Last-Event-ID", description="Overrides after.")]
IdempotencyKey = Annotated[
    str | None, Header(alias="Idempotency-Key", min_length=1, max_length=255)
]


def stream_of(entry: type) -> dict[str, Any]:
    """The options of a route that streams such entries."""
    as_json = {"contentMediaType": "application/json", "contentSchema": reference(entry.__name__)}
    fields = {"id": {"type": "string"}, "data": {"type": "string", **as_json}}
    content = {EVENT_STREAM: {"schema": {"type": "object", "properties": fields}}}
    responses = {
        200: {"description": "Server-sent events, each with one entry.", "content": content},
        204: {"description": "The task has finished, and the cursor is that of its end."},
    }
    return {"response_class": Response, "responses": responses}


class Done(BaseModel):
    changed: bool = Field(description="False if there was nothing left to do.")


async def wait_for(waiting: Op[object], caller: Caller, request: Request) -> None:
    await keep_open(caller.run(waiting), request.receive, caller.seconds_left)


async def read_call(caller: Caller, body: Body, fields: dict[str, Any]) -> Call[Any]:
    """The call that a task's fields describe, if it keeps to its handler's bounds."""
    service = caller.service
    found = service.own_publications | await caller.run(single_task.publications(fields))
    return await body.work(single_task.read, fields, Published(found), BOUNDS)
