"""Which limit on steps or subtasks a task has reached. Its stored reason does not say which."""

from __future__ import annotations

from rtq._calls.options import DEFAULT_MAX_STEPS
from rtq._connections.ops import Op, pairs
from rtq._models.tasks import Reason, TaskInfo
from rtq._operator.advice import Advice, step
from rtq._store import tasks

REASONS = (Reason.STEPS_EXHAUSTED, Reason.FOLLOWUPS_EXHAUSTED)

_MAX_STEP_MIB = 256  # As in lua/storage/steps.lua.
_MAX_DEPTH = 100  # As in lua/transitions/spawn.lua.
_HIGHEST_MAX_STEPS = 1_000_000
_NO_RETRY = "so a plain retry would stop there too"


def explain_limit(info: TaskInfo) -> Op[Advice]:
    (row,) = yield from tasks.rows([info.id])
    record = pairs(row.get("record", ()))
    if info.reason == Reason.STEPS_EXHAUSTED:
        limit = int(record.get("max_steps", DEFAULT_MAX_STEPS))
        words = _of_steps(int(record.get("step_bytes", 0)), limit)
    else:
        words = _of_subtasks(info, int(record.get("depth", 0)), "max_followups" in record)
    return Advice(words, step("show", id=info.id))


def _of_steps(size: int, max_steps: int) -> str:
    if size >= _MAX_STEP_MIB * 1024 * 1024:
        return (
            f"Its steps hold {_MAX_STEP_MIB} MiB, which is the limit for one task and which no "
            f"option raises, {_NO_RETRY}. Keep large values elsewhere and have steps return their "
            "names, or split the work into subtasks."
        )
    higher = "Submit it anew with a higher max_steps, or split"
    return (
        f"It has stored as many steps, spawns and waits as its max_steps of {max_steps:,} allows, "
        f"{_NO_RETRY}. {higher if max_steps < _HIGHEST_MAX_STEPS else 'Split'} it into subtasks."
    )


def _of_subtasks(info: TaskInfo, depth: int, has_own_cap: bool) -> str:
    is_own = info.cause in (None, info.id)
    if is_own and depth >= _MAX_DEPTH:
        return (
            f"It is a subtask at depth {_MAX_DEPTH}, where no task may spawn another. No option "
            f"raises that limit, {_NO_RETRY}. Check that the recursion ends, or have one task "
            "spawn the subtasks in a loop."
        ) + (" Its own max_followups also applies." if has_own_cap else "")
    whose = "its own" if is_own else f"that of task {info.cause}"
    return (
        f"Its follow-ups or subtasks would have passed a max_followups, {whose}. Unless that "
        f"stopped a runaway loop, submit {'it' if is_own else 'that task'} anew with a higher one."
    )
