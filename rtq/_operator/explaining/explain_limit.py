"""Which limit on steps or subtasks a task has reached. Its stored reason does not say which."""

from __future__ import annotations

from typing import Any, NamedTuple

from rtq._calls.options import DEFAULT_MAX_STEPS, MAX_FOLLOWUPS, OPTIONS
from rtq._connections.ops import Op, pairs, text
from rtq._models.tasks import Reason, TaskInfo
from rtq._operator.advice import Advice, step
from rtq._operator.explaining.explain_budget import retry_with
from rtq._operator.tasks import queries
from rtq._store import tasks

REASONS = (Reason.STEPS_EXHAUSTED, Reason.FOLLOWUPS_EXHAUSTED)

_MAX_STEP_MIB = 256  # As in lua/storage/steps.lua.
_MAX_DEPTH = 100  # As in lua/transitions/spawn.lua.
_MAX_OWNERS = 100  # As in lua/transitions/budgets.lua.
_HIGHEST_MAX_STEPS = 1_000_000
_NO_RETRY = "so a plain retry would stop there too"


def explain_limit(info: TaskInfo) -> Op[Advice]:
    (row,) = yield from tasks.rows([info.id])
    record = pairs(row.get("record", ()))
    if info.reason == Reason.STEPS_EXHAUSTED:
        limit = int(record.get("max_steps", DEFAULT_MAX_STEPS))
        words = _of_steps(int(record.get("step_bytes", 0)), limit)
    elif info.cause in (None, info.id) and int(record.get("depth", 0)) >= _MAX_DEPTH:
        words = _of_depth("max_followups" in record)
    else:
        return (yield from _of_followups(info, record))
    return Advice(words, step("show", id=info.id))


def cap_needed(id: str) -> Op[str | None]:
    """A `max_followups` to suggest, if a cap has stopped the task and still has no room for it."""
    info = yield from queries.find(id)
    if not info or info.reason != Reason.FOLLOWUPS_EXHAUSTED:
        return None
    next_step = (yield from explain_limit(info)).next
    cap = next_step and next_step.arguments.get("max_followups")
    return str(cap) if cap else None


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


def _of_depth(has_own_cap: bool) -> str:
    return (
        f"It is a subtask at depth {_MAX_DEPTH}, where no task may spawn another. No option "
        f"raises that limit, {_NO_RETRY}. Check that the recursion ends, or have one task "
        "spawn the subtasks in a loop."
    ) + (" Its own max_followups also applies." if has_own_cap else "")


class _Cap(NamedTuple):
    owner: str
    size: int
    used: int


def _caps(ids: list[str]) -> Op[list[_Cap]]:
    found = []
    for id, row in zip(ids, (yield from tasks.rows(ids)), strict=True):
        record = pairs(row.get("record", ()))
        if "max_followups" in record or "accounts" not in record:
            size = int(record.get("max_followups", OPTIONS["max_followups"].default))
            found.append(_Cap(id, size, int(record.get("followups", 0))))
    return found


def _of_followups(info: TaskInfo, record: dict[str, Any]) -> Op[Advice]:
    owners = [*text(record.get("accounts", b"")).split(), info.id]
    if len(owners) > _MAX_OWNERS:
        words = (
            f"It descends from {_MAX_OWNERS} tasks that each have another budget or max_followups. "
            f"No option raises that limit, {_NO_RETRY}. Give the tasks of a chain the same ones."
        )
        return Advice(words, step("show", id=info.id))
    refused = int(record.get("refused_followups", 1))
    short = [cap for cap in (yield from _caps(owners)) if cap.used + refused > cap.size]
    if not short:
        return Advice("A max_followups stopped it, which has room now.", step("retry", id=info.id))
    owner, size, used = short[0]
    whose = "its own" if owner == info.id else f"that of task {owner}"
    words = (
        f"Its follow-ups or subtasks would have passed a max_followups, {whose}: {used:,} of "
        f"{size:,} are used, and it needed {refused:,} more."
    )
    # One number replaces every cap that is short, so it must be enough for each.
    needed = max(cap.used for cap in short) + refused
    if needed > MAX_FOLLOWUPS:
        words += f" No cap may be over {MAX_FOLLOWUPS:,}, so split the work into several runs."
        return Advice(words, step("show", id=info.id))
    higher = min(max(needed, *(2 * cap.size for cap in short)), MAX_FOLLOWUPS)
    words += " Unless that stopped a runaway loop, retry it with a higher one."
    return Advice(words, (yield from retry_with(info, max_followups=str(higher))))
