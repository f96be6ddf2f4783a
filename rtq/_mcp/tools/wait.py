"""The tool wait."""

from __future__ import annotations

import time
from typing import Annotated, Literal

from pydantic import Field

from rtq._connections.ops import Op
from rtq._core.errors import TaskDropped
from rtq._mcp.answers import EitherId, RunId, subject
from rtq._mcp.tool import Request, tool
from rtq._mcp.tools.explain import Explained, Story, explained
from rtq._models.tasks import FINISHED, RunInfo, State, TaskInfo
from rtq._operator.explaining import runs
from rtq._operator.tasks import queries, waits
from rtq._wording.words import tally

# The TypeScript client gives up on a call after 60 s by default, whatever progress it hears of.
_MAX_SECONDS = 50
_LOOK_SECONDS = 1.0


class Waited(Explained):
    stopped_by: Literal["end", "person", "timeout"] = Field(
        description="It has finished, a task waits for a person or a fix, or the time is up."
    )


def _needs_a_person(found: TaskInfo | RunInfo) -> Op[bool]:
    if isinstance(found, RunInfo):
        return any(map(waits.needs_a_person, (yield from runs.in_trouble(found.id))))
    root, _ = yield from waits.root_of(found)
    return waits.needs_a_person(found) or waits.needs_a_person(root)


def _later(found: TaskInfo | RunInfo, seconds: float) -> Op[TaskInfo | RunInfo]:
    if isinstance(found, RunInfo):
        return (yield from queries.await_run(found.id, seconds))
    yield from queries.await_task(found.id, seconds)
    return (yield from queries.task(found.id))


@tool("reads")
async def wait(
    request: Request,
    id: EitherId = None,
    run: RunId = None,
    timeout: Annotated[
        float, Field(ge=0, description="In seconds.", json_schema_extra={"maximum": _MAX_SECONDS})
    ] = 30,
    stop_for_people: Annotated[
        bool, Field(description="Return as soon as a question, an approval or a hold stops it.")
    ] = True,
) -> Waited:
    """Wait for a task or a run to finish, and then answer as explain does. A timeout stops nothing:
    the work goes on, and you can wait again, or leave it."""
    try:
        return await _wait(request, id, run, min(timeout, _MAX_SECONDS), stop_for_people)
    except TaskDropped as dropped:
        story = Story(explanation=[str(dropped)])
        return Waited(
            kind="task", id=dropped.id, state=State.COMPLETED, untrusted=story, stopped_by="end"
        )


async def _wait(
    request: Request, id: str | None, run: str | None, timeout: float, stop_for_people: bool
) -> Waited:
    found, began = await request.run(subject(id, run)), time.monotonic()
    stopped_by, review_at = "end", 0.0
    while found.state not in FINISHED:
        if stop_for_people and time.monotonic() >= review_at:
            if await request.run(_needs_a_person(found)):
                stopped_by = "person"
                break
            if isinstance(found, RunInfo):
                review_at = time.monotonic() + runs.review_seconds(found)
        if (waited := time.monotonic() - began) >= timeout:
            stopped_by = "timeout"
            break
        # Progress has none of the task's own text, since it could not be marked as untrusted.
        words = tally(found.counts) if isinstance(found, RunInfo) else found.state
        await request.report_progress(waited, timeout, words)
        found = await request.run(_later(found, min(timeout - waited, _LOOK_SECONDS)))
    return Waited.model_validate(dict(await explained(request, found), stopped_by=stopped_by))
