"""Looking around: list_handlers, status, config and list_tasks."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, Field

from rtq._mcp.answers import (
    PAGE_CHARS,
    Cause,
    Cursor,
    Next,
    RunId,
    TaskSummary,
    Untrusted,
    brief,
    next_call,
)
from rtq._mcp.tool import Request, tool
from rtq._models.tasks import State
from rtq._operator.fleet import config as fleet_config
from rtq._operator.fleet import handlers
from rtq._operator.fleet import status as fleet_status
from rtq._operator.tasks import failures, holds, queries
from rtq._operator.tasks.selection import Search, Selection
from rtq._wording.words import occupied, one_line

_QUEUES_SHOWN, _CONCERNS_SHOWN, _HOLDS_SHOWN, _BUILDS_SHOWN = 50, 20, 10, 20
_APPS_SHOWN, _SETTINGS_SHOWN = 50, 100


class ListedHandler(BaseModel):
    name: str
    signature: str
    doc: str | None = None
    arguments: dict[str, Any] | None = Field(
        default=None, description="Their JSON Schema, unless huge."
    )
    options: dict[str, Any] = Field(description="A plan may tighten these, but not loosen them.")
    workers: int = Field(description="How many can run it now. With none, its tasks wait.")


class Handlers(BaseModel):
    handlers: list[ListedHandler]
    cursor: str | None = None


def _handler(found: handlers.PublishedHandler) -> ListedHandler:
    return ListedHandler(
        name=found.name,
        signature=found.signature,
        doc=found.doc or None,
        arguments=found.schema if len(str(found.schema)) < PAGE_CHARS else None,
        options={"queue": found.queue} | found.options,
        workers=found.workers,
    )


@tool("reads")
async def list_handlers(
    request: Request,
    name: Annotated[str, Field(description="Only those whose names contain this.")] = "",
    cursor: Cursor = None,
) -> Handlers:
    """List what a plan can run: each handler, with what it does, its arguments and its bounds."""
    page, room = list[ListedHandler](), PAGE_CHARS
    for each in await request.run(handlers.published()):
        if name in each.name and each.name >= (cursor or ""):
            room -= len((handler := _handler(each)).model_dump_json())
            if page and room < 0:
                return Handlers(handlers=page, cursor=each.name)
            page.append(handler)
    return Handlers(handlers=page)


class Queue(BaseModel):
    name: str
    workers: int
    tasks: dict[str, int]


class ListedConcern(BaseModel):
    words: str
    next: Next


class ListedCause(BaseModel):
    cause: str
    handler: str
    tasks: int
    example: str = Field(description="One of the tasks. explain gives the ways out for it.")
    untrusted: Untrusted[str]


class ListedError(BaseModel):
    handler: str
    tasks: int = Field(description="How many of the latest 500 have it.")
    build: str | None = None
    example: str
    untrusted: Untrusted[str]


class Status(BaseModel):
    workers: int
    builds: dict[str, int] = Field(description="How many workers run each version of the code.")
    tasks: dict[str, int] = Field(description="How many are in each state.")
    queues: list[Queue] = Field(description=f"The {_QUEUES_SHOWN} with the most tasks.")
    needs_attention: list[ListedConcern]
    ends_by_itself: list[str] | None = Field(
        default=None, description="What delays tasks for now, and needs no action."
    )
    held_for_a_fix: list[ListedCause] | None = Field(default=None, description="The oldest causes.")
    being_retried: list[ListedError] | None = Field(default=None, description="By cause.")


@tool("reads")
async def status(request: Request) -> Status:
    """Count tasks by queue and state, and say what needs attention, such as failures, questions,
    held tasks and missing workers, and what ends by itself, such as an outage."""
    fleet = await request.run(fleet_status.snapshot())
    fullest = sorted(fleet.queues, key=lambda queue: -sum(queue.counts.values()))[:_QUEUES_SHOWN]
    # Cut from the start, since the concerns about the whole fleet come last.
    concerns = list(fleet_status.concerns(fleet))[-_CONCERNS_SHOWN:]
    builds = Counter(worker.build for worker in fleet.workers if worker.build)
    causes = (await request.run(holds.causes(_HOLDS_SHOWN))).shown if fleet.awaiting_fix else []
    held = [
        ListedCause(
            cause=each.cause,
            handler=each.handler,
            tasks=each.count,
            example=each.sample,
            untrusted=one_line(each.problem, 500),
        )
        for each in causes
    ]
    groups = await request.run(failures.Tally("retrying").groups()) if fleet.retrying else []
    errors = [
        ListedError(
            handler=it.name,
            tasks=size,
            build=it.build,
            example=it.id,
            untrusted=one_line(it.error, 500),
        )
        for it, size in groups[:_HOLDS_SHOWN]
    ]
    return Status(
        being_retried=errors or None,
        workers=len(fleet.workers),
        builds=dict(builds.most_common(_BUILDS_SHOWN)),
        held_for_a_fix=held or None,
        tasks=occupied(fleet.counts()),
        queues=[Queue(name=q.name, workers=q.workers, tasks=occupied(q.counts)) for q in fullest],
        needs_attention=[
            ListedConcern(words=each.words, next=next_call(request, each.next))
            for each in concerns
            if not each.ends_by_itself
        ],
        ends_by_itself=[each.words for each in concerns if each.ends_by_itself] or None,
    )


class InForce(BaseModel):
    of: str
    option: str
    value: str
    declared_by: str


class Declared(BaseModel):
    workers_by_app: dict[str, int]
    in_force: list[InForce]
    not_shown: int | None = None


@tool("reads")
async def config(request: Request, resource: str | None = None) -> Declared:
    """The retention and the resources' limits in force, and which app declared each. The lowest
    limit and the longest retention apply, even those of an app with no worker. `resource` keeps
    only names that contain this text."""
    found = await request.run(fleet_config.read())
    settings = [each for each in found.resources if (resource or "") in (each.resource or "")]
    settings = settings if resource else found.retention + settings
    return Declared(
        workers_by_app={app.name: app.workers for app in found.apps[:_APPS_SHOWN]},
        in_force=[
            InForce(of=it.subject, option=it.option, value=it.value, declared_by=it.sources)
            for it in settings[:_SETTINGS_SHOWN]
        ],
        not_shown=len(settings[_SETTINGS_SHOWN:]) or None,
    )


class TaskList(BaseModel):
    tasks: list[TaskSummary]
    cursor: str | None = None


@tool("reads")
async def list_tasks(
    request: Request,
    state: State | None = None,
    queue: str | None = None,
    handler: str | None = None,
    run: RunId = None,
    tenant: str | None = None,
    sequence: Annotated[str | None, Field(description="A sequence's key.")] = None,
    error: Annotated[str | None, Field(description="Tasks whose last error has this text.")] = None,
    retrying: Annotated[
        bool, Field(description="Only tasks being retried after an error.")
    ] = False,
    unapproved: Annotated[bool, Field(description="Only tasks that wait for a person.")] = False,
    held: Annotated[bool, Field(description="Only tasks that wait for a fix.")] = False,
    cause: Cause = None,
    limit: Annotated[int, Field(ge=1, le=100)] = 20,
    cursor: Cursor = None,
) -> TaskList:
    """Find tasks, each with a line on what it waits for, is doing, returned or died of. Finished
    tasks come newest first."""
    states = (state,) if state else ()
    which = held if cause is None else holds.check_cause("cause", cause)
    selection = Selection(states, queue, handler, error, unapproved, run, tenant, which)
    selection = replace(selection, retrying=retrying, sequence=sequence)
    found, more = await request.run(Search(selection, cursor=cursor).take(limit))
    now = await request.run(queries.now())
    return TaskList(tasks=[brief(info, now) for info in found], cursor=more)
