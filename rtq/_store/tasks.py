"""Reading tasks, and waiting for them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rtq._core import values
from rtq._core.errors import TaskCancelled, TaskFailed, TaskNotFound, Unavailable
from rtq._core.models import FINISHED, State, TaskInfo
from rtq._core.text import printable
from rtq._store.ops import STEP, AwaitEnd, Op, Run, pairs, text
from rtq._store.rows import task_info

_LOOK_AGAIN_SECONDS = 5.0  # In case a hint is lost.
_OUTAGE_SECONDS = 30.0  # A wait that has begun rides out a restart or a failover.


class Output(NamedTuple):
    state: State
    latest_attempt: int
    running: bool
    size: int
    unseen: bytes


def not_found(id: str) -> TaskNotFound:
    return TaskNotFound(f"there is no task {id!r}; check the namespace, or its retention has ended")


def catch_up() -> Op[None]:
    """Finish what is created or erased in steps. A task that is not found may be still to come."""
    while (yield Run("read_unsettled")):
        yield Run("settle")


def look_up(run: Run, missed: Callable[[Any], object]) -> Op[Any]:
    """Run a script that names tasks, and once more if it missed one."""
    reply = yield run
    if missed(reply):
        yield from catch_up()
        reply = yield run
    return reply


def _is_not_found(reply: list[Any]) -> bool:
    return bool(reply[0] == b"not_found")


def rows(ids: Sequence[str]) -> Op[list[Any]]:
    """The undecoded rows of the tasks that exist."""
    found: list[Any] = []
    while len(found) < len(ids):
        found += yield Run("read_tasks", ids[len(found) : len(found) + STEP])
    return [row for row in found if row]


def infos(ids: Sequence[str]) -> Op[list[TaskInfo]]:
    return [task_info(row) for row in (yield from rows(ids))]


def info(id: str) -> Op[TaskInfo]:
    (row,) = yield from look_up(Run("read_tasks", [id]), lambda rows: not rows[0])
    if not row:
        raise not_found(id)
    return task_info(row)


def children(id: str, count: int) -> Op[tuple[int, list[str]]]:
    """How many tasks still depend on this one, and the first of them."""
    total, ids = yield Run("read_children", [id, count])
    return total, [text(child) for child in ids]


def counts() -> Op[dict[str, int]]:
    _, flat = yield Run("read_hash", ["counts"])
    totals = {state.value: 0 for state in State}
    for field, count in pairs(flat).items():
        totals[field.split(" ")[1]] += int(count)
    return totals


def output(id: str, attempt: int, seen: int) -> Op[Output]:
    state, *rest = yield from look_up(Run("read_output", [id, attempt, seen]), _is_not_found)
    if not rest:
        raise not_found(id)
    return Output(State(text(state)), rest[0], bool(rest[1]), rest[2], rest[3])


def wait(id: str, timeout: float | None) -> Op[tuple[State, bytes]]:
    """Wait until the task has finished. Returns its state and its encoded result."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    answered_at = -math.inf
    while True:
        try:
            reply = yield from look_up(Run("watch", [id]), _is_not_found)
        except Unavailable:
            if time.monotonic() >= min(deadline, answered_at + _OUTAGE_SECONDS):
                raise
            continue
        answered_at, state = time.monotonic(), text(reply[0])
        if state == "not_found":
            raise not_found(id)
        if state in FINISHED:
            return State(state), reply[1] or b""
        if answered_at >= deadline:
            raise TimeoutError(f"task {id} is still {state}; `rtq why {id}` says why")
        yield AwaitEnd(id, min(deadline - answered_at, _LOOK_AGAIN_SECONDS))


def result(id: str, timeout: float | None) -> Op[Any]:
    while True:
        state, value = yield from wait(id, timeout)
        if state == State.COMPLETED:
            return values.decode(value)
        if state == State.CANCELLED:
            raise TaskCancelled(f"task {id} was cancelled")
        failed = yield from info(id)
        if failed.state == State.FAILED:  # Else it has just been retried.
            error = TaskFailed(failed)
            if failed.attempts and (traceback := failed.attempts[-1].traceback):
                error.add_note("In the worker:\n" + printable(traceback.rstrip(), keep="\n\t"))
            raise error
