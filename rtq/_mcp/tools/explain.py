"""The tool explain."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from rtq._codec.values import to_json
from rtq._core.text import clip, clip_middle
from rtq._mcp.answers import (
    PAGE_CHARS,
    EitherId,
    Next,
    RunId,
    TaskSummary,
    Untrusted,
    brief,
    next_call,
    subject,
)
from rtq._mcp.json_values import has_large_integer
from rtq._mcp.tool import Request, tool
from rtq._models.tasks import RunInfo, TaskInfo
from rtq._operator.explaining import explain as tasks
from rtq._operator.explaining import run_tree, runs
from rtq._operator.explaining.explain import Explanation
from rtq._operator.tasks import queries, waits
from rtq._wording.words import call_text, occupied, value_text

_LINES_SHOWN, _LINE_CHARS = 30, 2200
_TRACEBACK_CHARS = 3000
_RESULT_CHARS = PAGE_CHARS // 2
_SIGNAL_CHARS = 300


class Story(BaseModel):
    explanation: list[str]
    call: str | None = None
    result: Any = None
    result_json: str | None = Field(
        default=None, description="Instead of result, if a client might round a number in it."
    )
    result_start: str | None = Field(
        default=None, description="Of a long one; read_output has the rest."
    )
    traceback: str | None = Field(
        default=None, description="The latest, of the root cause if it has one."
    )
    about: str | None = Field(
        default=None, description="What its question is about, as JSON. Show it to the user."
    )
    unread_signals: list[str] | None = Field(
        default=None, description="Some of those that were sent to it and not received."
    )


class ListedWayOut(BaseModel):
    words: str
    next: Next | None = None
    next_for_all: Next | None = Field(default=None, description="For all tasks of the cause.")


class Held(BaseModel):
    """This task, or its root cause, is held for a fix. The way out is the user's to choose."""

    task: str
    cause: str
    tasks_with_cause: int | None = None
    builds_tried: list[str]
    ways_out: list[ListedWayOut]


class Explained(BaseModel):
    kind: Literal["task", "run"]
    id: str
    state: str
    handler: str | None = None
    run: str | None = None
    sequence: str | None = None
    reason: str | None = None
    question: str | None = Field(default=None, description="The id of the question that it asks.")
    root_cause: str | None = Field(
        default=None, description="The task that the trouble comes from."
    )
    spent: float | None = None
    budget: float | None = None
    counts: dict[str, int] | None = Field(default=None, description="A run's tasks, by state.")
    tasks: list[TaskSummary] | None = Field(default=None, description="A run's most urgent tasks.")
    held_for_a_fix: Held | None = None
    unread_signals: int | None = None
    untrusted: Untrusted[Story]
    next: Next | None = None


def _traceback(info: TaskInfo | None) -> str | None:
    attempts = info.attempts if info and info.state != "completed" else []
    latest = next((each.traceback for each in reversed(attempts) if each.traceback), None)
    return latest and clip_middle(latest, _TRACEBACK_CHARS)


def _story(why: Explanation, blamed: TaskInfo | None) -> Story:
    lines = [*map(str, why.lines[:_LINES_SHOWN]), *([f"{why.also.words}."] if why.also else [])]
    shown = [clip(line, _LINE_CHARS) for line in lines]
    return Story(explanation=shown, traceback=_traceback(blamed))


def _held(request: Request, why: Explanation) -> Held | None:
    if not (held := why.held):
        return None
    return Held(
        task=held.id,
        cause=held.hold.cause,
        tasks_with_cause=held.count,
        builds_tried=held.hold.builds,
        ways_out=[
            ListedWayOut(
                words=f"{way.title}. {way.words}",
                next=next_call(request, way.next) if way.next else None,
                next_for_all=next_call(request, way.for_all) if way.for_all else None,
            )
            for way in held.ways_out
        ],
    )


def _next(request: Request, why: Explanation, id: str) -> Next | None:
    is_itself = why.next.verb == "show" and id in why.next.arguments.values()
    return None if is_itself else next_call(request, why.next)


async def _of_task(request: Request, info: TaskInfo, now: datetime) -> Explained:
    why = await request.run(tasks.explain(info, now))
    story = _story(why, await request.run(queries.find(why.root_cause)) or info)
    story.call = call_text(info.name, info.args, info.kwargs, 1000)
    if len(result := to_json(info.result, ascii_only=False)) > _RESULT_CHARS:
        story.result_start = clip(result, _RESULT_CHARS)
    elif has_large_integer(parsed := json.loads(result)):
        story.result_json = result
    else:
        story.result = parsed
    posed = waits.question(info)
    if posed and posed.about is not None:
        story.about = value_text(posed.about, _RESULT_CHARS)
    if signals := await request.run(queries.unread_signals(info)):
        story.unread_signals = [f"{s.name}: {value_text(s.value, _SIGNAL_CHARS)}" for s in signals]
    return Explained(
        kind="task",
        id=info.id,
        state=info.state,
        handler=info.name,
        run=info.run_id,
        sequence=info.sequence,
        reason=info.reason,
        question=posed.subject if posed else None,
        root_cause=why.root_cause,
        spent=info.spent,
        budget=info.budget,
        held_for_a_fix=_held(request, why),
        unread_signals=info.unread_signals or None,
        untrusted=story,
        next=_next(request, why, info.id),
    )


def _flattened(level: Sequence[run_tree.TreeNode | run_tree.Fold]) -> Iterator[TaskInfo]:
    for each in level:
        if isinstance(each, run_tree.TreeNode):
            yield from filter(None, [each.info])
            yield from _flattened(each.below)


async def _of_run(request: Request, run: RunInfo, now: datetime) -> Explained:
    why = await request.run(runs.explain_run(run, now))
    members = await request.run(queries.members(run.id))
    shown = list(_flattened(await request.run(run_tree.tree(members))))
    return Explained(
        kind="run",
        id=run.id,
        state=run.state,
        root_cause=why.root_cause,
        spent=run.spent,
        budget=run.budget,
        counts=occupied(run.counts),
        tasks=[brief(info, now, _RESULT_CHARS // len(shown)) for info in shown],
        held_for_a_fix=_held(request, why),
        untrusted=_story(why, await request.run(queries.find(why.root_cause))),
        next=_next(request, why, run.id),
    )


async def explained(request: Request, found: TaskInfo | RunInfo) -> Explained:
    now = await request.run(queries.now())
    if isinstance(found, RunInfo):
        return await _of_run(request, found, now)
    return await _of_task(request, found, now)


@tool("reads")
async def explain(request: Request, id: EitherId = None, run: RunId = None) -> Explained:
    """Say why a task or a run is in its state, down to the root cause, and what would help. It also
    gives the result of one that has completed."""
    return await explained(request, await request.run(subject(id, run)))
