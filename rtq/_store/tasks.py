"""Reading tasks, and waiting for them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from rtq._connections.ops import (
    SLICE,
    AwaitEnd,
    Op,
    Script,
    chunks,
    pairs,
    parse_lane,
    read_hash,
    text,
)
from rtq._core.errors import (
    InvalidInput,
    InvalidState,
    TaskCancelled,
    TaskDropped,
    TaskFailed,
    TaskNotFound,
    Unavailable,
)
from rtq._core.text import printable, quote, suggest
from rtq._models.tasks import FINISHED, Reason, State, TaskInfo, known
from rtq._store import sealing
from rtq._store import stored as stored_values
from rtq._store.rows import Row, has_all_parents, task_info
from rtq._store.step_rows import StepPage, StepRow
from rtq._wording.phrases import command

T = TypeVar("T")
Waiter: TypeAlias = tuple[str, int]
"""The task and the number of an attempt that blocks on another task."""

VALUES = ("result", "payload", "checkpoint")
"""The parts of a task's row that may be in blobs."""

_LOOK_AGAIN_SECONDS = 5.0  # In case a hint is lost.
_PARENTS_PER_PAGE = 2000
_OUTPUT_BYTES = 256 * 1024
# Once Redis has answered, a wait outlasts an outage this long, such as a restart or a failover.
_OUTAGE_SECONDS = 30.0


class Output(NamedTuple):
    state: State
    latest_attempt: int
    running: bool
    size: int
    unseen: bytes
    skipped_bytes: int
    """How much that the reader has not seen is no longer stored."""
    attempts: list[int]
    """The numbers of the attempts whose output is stored, newest first."""


def not_found(id: str) -> TaskNotFound:
    return TaskNotFound(
        f"there is no task {id!r}; it may be in another namespace, or its retention may have ended"
    )


def dropped(ids: Sequence[str]) -> Op[set[str]]:
    """Those of `ids` whose tasks have completed with `keep=False`, and are still remembered."""
    found: set[str] = set()
    for chunk in chunks(ids, 4 * SLICE):
        found.update(map(text, (yield Script("read_dropped", chunk))))
    return found


def why_absent(id: str) -> Op[TaskNotFound]:
    return TaskDropped(id) if (yield from dropped([id])) else not_found(id)


def behind_in_sequence(id: str) -> InvalidState:
    return InvalidState(
        f"task {id} is in this task's own sequence, so it cannot start until this one has ended; "
        "do not wait for it, or give it no sequence"
    )


def no_step_numbered(id: str, number: int | str) -> InvalidInput:
    return InvalidInput(f"task {id} has no step {number}; `{command('show', id)}` lists its steps")


def catch_up(ids: Sequence[str], deadline: float = math.inf) -> Op[bool]:
    """Create any of `ids` that are follow-ups still in the backlog. False if the deadline passes.

    A wide fan-out is created a slice at a time, so its caller can know an id before the task
    exists.
    """
    while origin := (yield Script("read_origin", ids)):
        if time.monotonic() >= deadline:
            return False
        yield Script("hurry", [origin])
    return True


def look_up(id: str, request: Script) -> Op[dict[str, Any]]:
    """Run a script that replies with nothing if the task does not exist, and raise in that case."""
    if not (reply := (yield request)):
        yield from catch_up([id])
        if not (reply := (yield request)):
            raise (yield from why_absent(id))
    return pairs(reply)


def page(ids: Sequence[str], *, for_attempts: bool = False) -> Op[list[Row]]:
    """The rows of the first `ids`, as many as fit one call. A missing task has an empty row."""
    found = yield Script("read_tasks", [int(for_attempts), *ids[:SLICE]])
    keys = yield from stored_values.keys()
    return [sealing.opened_task(pairs(each), keys) for each in found]


def rows(ids: Sequence[str], *, for_attempts: bool = False) -> Op[list[Row]]:
    found: list[Row] = []
    while len(found) < len(ids):
        found += yield from page(ids[len(found) : len(found) + SLICE], for_attempts=for_attempts)
    return found


def relatives(
    kind: Literal["parents", "children"], ids: Sequence[str], count: int, skip: int = 0
) -> Op[list[tuple[int, list[str]]]]:
    """For each task, how many parents or children it has, and the ids of up to `count` of them."""
    found: list[tuple[int, bytes]] = []
    for chunk in chunks(ids, 4 * SLICE):
        found += yield Script("read_relatives", [kind, skip, count, *chunk])
    return [(total, text(page).split()) for total, page in found]


def parents(id: str) -> Op[list[str]]:
    found: list[str] = []
    while True:
        ((total, page),) = yield from relatives("parents", [id], _PARENTS_PER_PAGE, len(found))
        found += page
        if len(found) >= total:
            return found


def absent(ids: Sequence[str]) -> Op[list[str]]:
    """Those of `ids` that name no stored task. A follow-up that is yet to be created is absent."""
    found: list[str] = []
    for chunk in chunks(ids, 4 * SLICE):
        found += map(text, (yield Script("missing", chunk)))
    return found


def stored(ids: Sequence[str]) -> Op[list[str]]:
    gone = set((yield from absent(ids)))
    return [id for id in ids if id not in gone]


def with_blobs(row: Row, blob_bytes: float) -> Op[Row]:
    """Load the task's values that are in blobs, if they fit in `blob_bytes` together."""
    names = [name for name in VALUES if name in row] if blob_bytes else []
    loaded = yield from stored_values.load_for_report([row[name] for name in names], blob_bytes)
    return row | dict(zip(names, loaded, strict=True))


def infos(ids: Sequence[str], blob_bytes: float = 0) -> Op[list[TaskInfo]]:
    """The info of each task. Ids that do not exist are skipped. By default no blob is loaded."""
    found = []
    for row in filter(None, (yield from rows(ids))):
        found.append(info := task_info((yield from with_blobs(row, blob_bytes))))
        if not has_all_parents(row):
            info.parents[:] = yield from parents(info.id)
    return found


def info(id: str, blob_bytes: float = 0) -> Op[TaskInfo]:
    if not (found := (yield from infos([id], blob_bytes))):
        yield from catch_up([id])
        if not (found := (yield from infos([id], blob_bytes))):
            raise (yield from why_absent(id))
    return found[0]


def children(id: str, count: int) -> Op[tuple[int, list[str]]]:
    """How many tasks still depend on this one, and the first of them."""
    return (yield from relatives("children", [id], count))[0]


def steps(id: str, first: int = 1, blob_bytes: float = 0) -> Op[list[StepRow]]:
    found = StepPage.of((yield from look_up(id, Script("read_steps", [id, first]))))
    rows = [*found.rows.values()]
    while found.next:
        found = StepPage.of(pairs((yield Script("read_steps", [id, found.next]))))
        rows += found.rows.values()
    return (yield from sealing.steps_for_report(rows, blob_bytes))


def key_of_unresolved_step(id: str, step: str | int) -> Op[str]:
    """Finds a step that has `once` and no result, by its name or its number."""
    found = {
        row.number: row
        for row in (yield from steps(id))
        if step in (row.name, row.number)
        and "once" in row.fields
        and row.fields.keys() & {"in_doubt", "failed"}
    }
    if not found:
        raise InvalidInput(
            f"task {id} has no step {quote(step)} that has once=True and no result; "
            f"`{command('show', id)}` lists its steps"
        )
    number, *others = found
    if others:
        raise InvalidInput(f"task {id} has several such steps; give one's number, such as {number}")
    if found[number].is_of_agent:
        raise InvalidInput(
            f"step {number} of task {id} is an agent framework's call, whose result has a form of "
            "its own; deploy a handler that catches StepInDoubt, and retry the task"
        )
    page = StepPage.of(pairs((yield Script("read_steps", [id, number]))))
    return next((key for key, row in page.rows.items() if row.number == number), "")


def steps_from(id: str, step: str | int) -> Op[list[StepRow]]:
    """The step with that number, or the first with that name, and all that were stored after it."""
    if isinstance(step, int):
        rows = yield from steps(id, step)
        if rows and rows[0].number == step:
            return rows
        raise no_step_numbered(id, step)
    rows = yield from steps(id)
    names = [row.name for row in rows]
    if step in names:
        return rows[names.index(step) :]
    hint = suggest(step, set(names)) or f"; `{command('show', id)}` lists them"
    if step.isdecimal():
        hint = f"; for the step with that number, use --from-number {step}, or an int in Python"
    raise InvalidInput(f"task {id} has stored no step named {quote(step)}{hint}")


def counts() -> Op[dict[str, int]]:
    totals = {state.value: 0 for state in State}
    for field, count in (yield from read_hash("counts")).fields.items():
        state = field.split(" ")[1]
        totals[state] = totals.get(state, 0) + int(count)
    return totals


def output(id: str, attempt: int, seen: int) -> Op[Output]:
    reply = yield from look_up(id, Script("read_output", [id, attempt, seen]))
    state = known(State, text(reply["state"]))
    wanted, keys = max(reply["size"] - seen, 0), (yield from stored_values.keys())
    unseen, length = sealing.opened_output(reply["unseen"], keys, min(wanted, _OUTPUT_BYTES))
    return Output(
        state,
        reply["latest_attempt"],
        "running" in reply,
        reply["size"],
        unseen,
        wanted - length,
        reply["attempts"],
    )


def changed_output(id: str, attempt: int, seen: int, last: Output) -> Op[Output]:
    """Wait until the output is longer than `seen` bytes, or the task has changed since `last`."""

    def look() -> Op[Output]:
        yield Script("watch_stream", [id])
        return (yield from output(id, attempt, seen))

    def has_changed(read: Output) -> bool:
        where = (read.state, read.latest_attempt, read.running)
        return read.size > seen or where != (last.state, last.latest_attempt, last.running)

    return until(look, has_changed, AwaitEnd(id, or_streams=True), math.inf)


def until(
    look: Callable[[], Op[T]], is_over: Callable[[T], bool], hint: AwaitEnd, deadline: float
) -> Op[T]:
    """Call `look` at each hint. Return its result once `is_over` accepts it, or at the deadline."""
    answered_at = -math.inf
    while True:
        try:
            seen = yield from look()
        except Unavailable:
            if time.monotonic() >= min(deadline, answered_at + _OUTAGE_SECONDS):
                raise
            continue
        answered_at = time.monotonic()
        if is_over(seen) or answered_at >= deadline:
            return seen
        yield hint._replace(seconds=min(deadline - answered_at, _LOOK_AGAIN_SECONDS))


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


class StateSeen(NamedTuple):
    state: State
    reason: str
    handler: str
    result: bytes


def _watch(id: str, deadline: float, waiter: Waiter | None) -> Op[StateSeen]:
    # Redis records the waiter as blocked until just after its next look. The record then expires by
    # itself, so a waiter that stops need not remove it.
    patience = min(deadline - time.monotonic(), 2 * _LOOK_AGAIN_SECONDS)
    watch = Script("watch", [id, *waiter, round(patience * 1000)] if waiter else [id])
    if not (reply := (yield watch)):
        if not (yield from catch_up([id], deadline)):
            raise TimeoutError(f"task {id} is a follow-up that is still to be created")
        if not (reply := (yield watch)):
            raise not_found(id)
    named = pairs(reply)
    if "behind" in named:
        raise behind_in_sequence(id)
    state, reason = known(State, text(named["state"])), text(named.get("reason", b""))
    handler = parse_lane(text(named["lane"]))[2] if "lane" in named else ""
    return StateSeen(state, reason, handler, named.get("result", b""))


def wait(id: str, timeout: float | None, waiter: Waiter | None = None) -> Op[StateSeen]:
    """Wait until the task has finished."""
    deadline = deadline_after(timeout)
    seen = yield from until(
        lambda: _watch(id, deadline, waiter),
        lambda seen: seen.state in FINISHED,
        AwaitEnd(id),
        deadline,
    )
    if seen.state not in FINISHED:
        raise TimeoutError(f"task {id} is still {seen.state}; `{command('why', id)}` says why")
    return seen


def completion(id: str, timeout: float | None, waiter: Waiter | None) -> Op[StateSeen]:
    """Wait until the task has completed. Raises if it fails or is cancelled."""
    while True:
        seen = yield from wait(id, timeout, waiter)
        if seen.state == State.COMPLETED:
            (result,) = yield from stored_values.load([seen.result])
            return seen._replace(result=result)
        if seen.state == State.CANCELLED:
            raise TaskCancelled(cancellation(id, seen.reason))
        failed = yield from info(id)
        if failed.state == State.FAILED:  # Otherwise it has just been retried, so wait again.
            raise failure_of(failed)


def cancellation(id: str, reason: str | None) -> str:
    why = ", since it expired before it could start" if reason == Reason.EXPIRED else ""
    return f"task {id} was cancelled{why}"


def failure_of(failed: TaskInfo) -> TaskFailed:
    error = TaskFailed(failed)
    if failed.attempts and (traceback := failed.attempts[-1].traceback):
        error.add_note("In the worker:\n" + printable(traceback.rstrip(), keep="\n\t"))
    return error
