"""Reading tasks and runs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from rtq._codec import values
from rtq._connections.ops import Op
from rtq._core.errors import TaskDropped, TaskNotFound
from rtq._core.units import from_ms
from rtq._models.tasks import RunInfo, State, Step, TaskInfo
from rtq._operator.secrets import Masker, masked, masked_tasks, masker_of
from rtq._store import fleet, outline, runs, signals
from rtq._store import tasks as stored
from rtq._store.outline import Member as Member
from rtq._store.signals import UnreadSignal as UnreadSignal
from rtq._store.step_rows import StepRow
from rtq._wording.phrases import command

SHOWN_BYTES = 2 * 1024 * 1024
"""How much a report on one task loads from blobs, unless it is asked for all."""

children = stored.children
deadline_after = stored.deadline_after
run = runs.info
members = outline.members


def now() -> Op[datetime]:
    """The server's time, by which all stored times were taken."""
    return from_ms((yield from fleet.now_ms()))


def tasks(ids: Sequence[str]) -> Op[list[TaskInfo]]:
    """The tasks with these ids, masked. An id that names no task is skipped."""
    return (yield from masked_tasks((yield from stored.infos(ids))))


def find(id: str | None) -> Op[TaskInfo | None]:
    return next(iter((yield from tasks([id]))), None) if id else None


def task_or_run(id: str, blob_bytes: float = SHOWN_BYTES) -> Op[TaskInfo | RunInfo]:
    """The task with that id or, if there is none, the run."""
    try:
        return (yield from masked_tasks([(yield from stored.info(id, blob_bytes))]))[0]
    except TaskNotFound:
        with suppress(TaskNotFound):
            return (yield from run(id))
        raise


def task(id: str, verb: str = "show", blob_bytes: float = SHOWN_BYTES) -> Op[TaskInfo]:
    """If `id` names only a run, as a plan's id does, the error suggests `rtq VERB --run ID`."""
    if isinstance(found := (yield from task_or_run(id, blob_bytes)), TaskInfo):
        return found
    instead = command(verb, None, "--run", id)
    raise TaskNotFound(f"there is no task {id!r}, but there is such a run; try `{instead}`")


@dataclass(frozen=True)
class Dropped:
    """All that is known of a task that has completed with `keep=False`, and been erased."""

    id: str
    state: State = State.COMPLETED
    result: None = None
    keep: bool = False


def awaited_task(id: str) -> Op[TaskInfo | Dropped]:
    try:
        return (yield from task(id, "wait"))
    except TaskDropped:
        return Dropped(id)


def awaited_tasks(ids: Sequence[str]) -> Op[dict[str, TaskInfo | Dropped]]:
    found: dict[str, TaskInfo | Dropped] = {each.id: each for each in (yield from tasks(ids))}
    dropped = yield from stored.dropped([id for id in ids if id not in found])
    return found | {id: Dropped(id) for id in dropped}


def unmasked_result(id: str) -> Op[Any]:
    """For handing a result to a program, as `Task.result` does. No report may use this."""
    return values.decode((yield from stored.completion(id, 0, None)).result)


class StoredStep(NamedTuple):
    """A step that is decoded only on request, since a task may have thousands of large ones."""

    row: StepRow
    masker: Masker

    @property
    def cost(self) -> float:
        return float(self.row.fields.get("cost", 0))

    @property
    def subtask(self) -> str | None:
        return self.row.fields.get("task")

    def info(self) -> Step:
        return self.masker.step(self.row.info())


def stored_steps(id: str, rows: Sequence[StepRow]) -> Op[list[StoredStep]]:
    masker = Masker()
    # An error or a question may quote an argument.
    if any(row.has_error or row.fields["kind"] == "ask" for row in rows):
        for info in (yield from stored.infos([id])):
            masker = yield from masker_of(info)
    return [StoredStep(row, masker) for row in rows]


def steps(id: str, blob_bytes: float = SHOWN_BYTES) -> Op[list[StoredStep]]:
    return (yield from stored_steps(id, (yield from stored.steps(id, blob_bytes=blob_bytes))))


def unread_signals(info: TaskInfo) -> Op[list[UnreadSignal]]:
    """Up to 20 of them. `info.unread_signals` says how many there are."""
    found = (yield from signals.unread(info.id)) if info.unread_signals else []
    return [each._replace(value=masked(each.value, each.name)) for each in found]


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
