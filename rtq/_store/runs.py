"""Reading runs, and waiting for them."""

from __future__ import annotations

from rtq._connections.ops import AwaitEnd, Op, Script, pairs, text
from rtq._core.errors import TaskDropped, TaskNotFound
from rtq._models.tasks import RunInfo, State
from rtq._store import tasks
from rtq._wording.phrases import command


def info(id: str) -> Op[RunInfo]:
    reply = pairs((yield Script("read_run", [id])))
    if "member_of" in reply:
        raise TaskNotFound(f"{id} is no run, but a task of the run {text(reply['member_of'])}")
    if not reply and (yield from tasks.dropped([id])):
        raise TaskDropped(id)
    if not reply:
        raise TaskNotFound(f"there is no run {id!r}; a run's id is its first task's, or its plan's")
    return RunInfo(
        id=id,
        state=text(reply["state"]),
        counts={state.value: 0 for state in State} | pairs(reply["counts"]),
        spent=float(reply["spent"]),
        budget=float(reply["budget"]) if "budget" in reply else None,
        trimmed="trimmed" in reply,
    )


def left_failed(id: str) -> Op[str | None]:
    """A task that the run's last retry had to skip, because it needs `from_step` or is trimmed."""
    reply = pairs((yield Script("read_run", [id])))
    return text(reply["left_failed"]) if "left_failed" in reply else None


def _watch(id: str) -> Op[RunInfo]:
    yield Script("watch_run", [id])
    return (yield from info(id))


def wait(id: str, timeout: float | None) -> Op[RunInfo]:
    found = yield from tasks.until(
        lambda: _watch(id),
        lambda seen: seen.state != "running",
        AwaitEnd(id),
        tasks.deadline_after(timeout),
    )
    if found.state == "running":
        raise TimeoutError(
            f"run {id} is still running; `{command('why', None, '--run', id)}` says why"
        )
    return found
