"""Reading tasks and runs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from rtq._core.errors import TaskNotFound
from rtq._core.models import RunInfo, TaskInfo
from rtq._core.phrases import command
from rtq._core.units import from_ms
from rtq._operator.secrets import masked
from rtq._store import fleet, outline, runs
from rtq._store import tasks as stored
from rtq._store.ops import Op
from rtq._store.outline import Member as Member
from rtq._store.step_rows import StepRow as StepRow

children = stored.children
deadline_after = stored.deadline_after
steps = stored.steps
run = runs.info
members = outline.members


def now() -> Op[datetime]:
    """The server's time, by which all stored times were taken."""
    return from_ms((yield from fleet.now_ms()))


def tasks(ids: Sequence[str]) -> Op[list[TaskInfo]]:
    """Those that exist."""
    return [*map(masked, (yield from stored.infos(ids)))]


def find(id: str | None) -> Op[TaskInfo | None]:
    return next(iter((yield from tasks([id]))), None) if id else None


def task_or_run(id: str) -> Op[TaskInfo | RunInfo]:
    """The task with that id or, if there is none, the run."""
    try:
        return masked((yield from stored.info(id)))
    except TaskNotFound:
        with suppress(TaskNotFound):
            return (yield from run(id))
        raise


def task(id: str, verb: str = "show") -> Op[TaskInfo]:
    """A plan's id is easily given where a task's is wanted. The error then suggests `verb`."""
    if isinstance(found := (yield from task_or_run(id)), TaskInfo):
        return found
    instead = command(verb, None, "--run", id)
    raise TaskNotFound(f"there is no task {id!r}, but there is such a run; try `{instead}`")


def await_task(id: str, seconds: float) -> Op[None]:
    """Returns once the task has finished, or after that long."""
    with suppress(TimeoutError):
        yield from stored.wait(id, seconds)


def await_run(id: str, seconds: float) -> Op[RunInfo]:
    """The run once it has finished, or as it is after that long."""
    try:
        return (yield from runs.wait(id, seconds))
    except TimeoutError:
        return (yield from run(id))
