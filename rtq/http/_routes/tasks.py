"""The routes of tasks."""

from __future__ import annotations

import asyncio
import json
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response
from pydantic import BaseModel, Field

from rtq._core import units
from rtq._core.errors import InvalidState, TaskDropped, TaskNotFound
from rtq._models.tasks import FINISHED, Reason, State, StreamEntry, TaskInfo
from rtq._operator.advice import NO_QUESTION
from rtq._operator.changing import changes, controls, single_task, submission
from rtq._operator.changing.changes import Change, Intent, Targets
from rtq._operator.changing.single_task import InvalidField, KeyReused, RequestKey, naming
from rtq._operator.tasks import identities, queries, waits
from rtq._operator.tasks.feeds import TaskFeed
from rtq.http._caller import Anyone, Caller, KeyHolder
from rtq.http._events import EventStream
from rtq.http._json import Body, described, reply
from rtq.http._routes.shared import (
    After,
    Done,
    IdempotencyKey,
    LastEventId,
    Name,
    Wait,
    read_call,
    stream_of,
    wait_for,
)

router = APIRouter(prefix="/tasks", tags=["tasks"])


class Created(BaseModel):
    id: str


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    about: Any
    until: datetime | None


@dataclass(frozen=True)
class TaskStatus:
    """All that a token shows of a task, or that is left of one with keep=False."""

    id: str
    state: State
    reason: Reason | None
    result: Any
    question: Question | None


@dataclass(frozen=True, kw_only=True)
class TaskDetails(TaskInfo):
    """What the key shows of a task."""

    question: Question | None


class NewAnswer(BaseModel, extra="forbid"):
    approved: bool
    question: str | None = Field(None, description="Its id. Leave it out for a plain approval.")
    note: str | None = None


def _request_key(key: str, fields: dict[str, Any]) -> RequestKey:
    """A client may write the same request again with other spaces, or in another order."""
    return RequestKey.of(key, json.dumps(_with_digits(fields), sort_keys=True))


def _with_digits(value: Any) -> Any:
    """Two decimals may differ only in digits that a float lacks."""
    if isinstance(value, dict):
        return {name: _with_digits(each) for name, each in value.items()}
    if isinstance(value, list):
        return [*map(_with_digits, value)]
    return [None, str(value)] if isinstance(value, float) else value


async def _enqueue(caller: Caller, body: Body, key: str | None) -> str:
    fields = await body.fields()
    request_key = await body.work(_request_key, key, fields) if key else None
    # A repeat gets its answer even if the task could no longer be enqueued.
    if request_key and (id := await caller.run(single_task.earlier_task(request_key))):
        return id
    call = submission.signed(await read_call(caller, body, fields), caller.by)
    with caller.service.client.registry.hooks.sending([call]) as (final,):
        return await caller.run(single_task.submit(final, request_key))


@router.post("", status_code=201, response_model=Created, openapi_extra=described("NewTask"))
async def create_task(caller: KeyHolder, request: Request, key: IdempotencyKey = None) -> Response:
    """Enqueue a task. For a day, a repeat with the same Idempotency-Key gets the same id."""
    try:
        return reply({"id": await _enqueue(caller, await Body.of(request), key)}, 201)
    except KeyReused as error:
        raise InvalidField("Idempotency-Key", str(error)) from None
    except TaskNotFound as error:
        raise InvalidField("after", str(error)) from None


def _question(info: TaskInfo) -> Question | None:
    if not (posed := waits.question(info)):
        return None
    return Question(waits.question_id(info), posed.text or "", posed.about, posed.until)


def _shown(caller: Caller, info: TaskInfo, result: Any) -> Response:
    question, result = _question(info), caller.shown(result)
    if caller.permit:
        return reply(TaskStatus(info.id, info.state, info.reason, result, question))
    return reply(TaskDetails(**vars(replace(info, result=result)), question=question))


@router.get("/{id}", response_model=TaskDetails | TaskStatus)
async def get_task(caller: Anyone, request: Request, id: Name, wait: Wait = 0) -> Response:
    """A task's state and result. After `wait`, it may still be unfinished."""
    await caller.admit("read", "task", id)
    if wait:
        await wait_for(queries.await_task(id, wait), caller, request)
    try:
        blob_bytes = 0 if caller.permit else queries.SHOWN_BYTES
        info = await caller.run(queries.task(id, blob_bytes=blob_bytes))
    except TaskDropped:
        return reply(TaskStatus(id, State.COMPLETED, None, None, None))
    is_done = info.state == State.COMPLETED
    result = await caller.run(queries.unmasked_result(id)) if is_done else None
    await caller.admit("read", "task", id)
    return await asyncio.to_thread(_shown, caller, info, result)  # A result may have megabytes.


@router.get("/{id}/stream", **stream_of(StreamEntry))
async def stream_task(
    caller: Anyone, request: Request, id: Name, after: After = None, last_id: LastEventId = None
) -> Response:
    """Follow a task's stream. Its last entry has the kind `end`."""
    with naming("Last-Event-ID" if last_id else "after"):
        feed = TaskFeed(id, last_id or after or None)
    return await EventStream(caller, feed, partial(caller.admit, "read", "task", id)).opened(
        request
    )


@router.post("/{id}/signals/{name}", response_model=Done, openapi_extra=described("Signal", False))
async def send_signal(
    caller: Anyone,
    request: Request,
    id: Name,
    name: Name,
    key: IdempotencyKey = None,
    webhook_id: Annotated[str | None, Header(max_length=255, include_in_schema=False)] = None,
) -> Response:
    """Send the body as a signal. A repeat with the same Idempotency-Key is dropped."""
    intent = await caller.admit("send", "task", id, name)
    body, given = await Body.of(request), key or webhook_id
    # With the name in it, the holder of one signal's URL cannot use up another signal's keys.
    signal_key = f"{name} {given}" if given else None
    value = await body.work(body.value)
    await caller.run(await body.work(controls.deliver, id, name, value, signal_key, intent))
    return reply({"changed": True})


async def _apply(caller: Caller, change: Change, id: str, intent: Intent | None) -> None:
    result = await caller.run(changes.apply(change, Targets([id]), caller.by, intent=intent))
    for refusal in result.refused.values():
        raise refusal


@router.post("/{id}/answer", response_model=Done, openapi_extra=described(NewAnswer))
async def answer_task(caller: Anyone, request: Request, id: Name) -> Response:
    """Answer a task's question, or give or refuse the approval that it waits for."""
    await caller.admit("answer", "task", id)
    answer = await (await Body.of(request)).model(NewAnswer)
    with naming("question"):
        question = NO_QUESTION if answer.question is None else units.name("it", answer.question)
    with naming("note"):
        change = (changes.approve if answer.approved else changes.reject)(answer.note, question)
    intent = await caller.admit("answer", "task", id)
    if question == NO_QUESTION and waits.question(await caller.run(queries.task(id, blob_bytes=0))):
        raise InvalidField("question", "the task asks a question, so give that question's id")
    await _apply(caller, change, id, intent)
    return reply({"changed": True})


async def _cancel(caller: Caller, id: str) -> bool:
    intent = await caller.admit("cancel", "task", id)
    try:
        state = (await caller.run(identities.read("task", id))).state
        await _apply(caller, changes.cancel(), id, intent)
    except changes.Stale:
        raise
    except (InvalidState, TaskDropped):  # It has finished.
        return False
    return state not in FINISHED


@router.post("/{id}/cancel", response_model=Done)
async def cancel_task(caller: Anyone, id: Name) -> Response:
    """Cancel a task, with its subtasks. One that has finished stays as it is."""
    try:
        changed = await _cancel(caller, id)
    except changes.Stale:  # It changed at that very moment, and may still need cancelling.
        changed = await _cancel(caller, id)
    return reply({"changed": changed})
