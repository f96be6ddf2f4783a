"""Reading why tasks are held for a fix."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from rtq._codec.keys import Keys
from rtq._connections.ops import Op, Script, pairs, parse_lane, text
from rtq._core import units
from rtq._models.fleet import HoldCause
from rtq._models.tasks import State, TaskInfo, Wait
from rtq._store import sealing, stored
from rtq._store.rows import past_attempt

MAX_CAUSES = 200


class Causes(NamedTuple):
    total: int
    """How many causes have held tasks, whether they are shown or not."""
    shown: list[HoldCause]


def check_cause(option: str, cause: object) -> str:
    if not (isinstance(cause, str) and re.fullmatch("[0-9a-f]{12}", cause)):
        raise units.refuse(option, "the id of a cause: 12 hex digits, as `rtq why` shows", cause)
    return cause


def wait_for_fix(info: TaskInfo) -> Wait | None:
    """A task has one if it is held itself, or if every live build is held for its handler."""
    return next((wait for wait in info.waiting_on if wait.kind == "fix"), None)


def matches(info: TaskInfo, held: bool | str) -> bool:
    """Does the task pass the filter `held`? True takes any task that waits for a fix."""
    if isinstance(held, str):
        return info.hold is not None and info.hold.cause == held
    return not held or wait_for_fix(info) is not None


def states_of(held: bool | str) -> set[State]:
    """The states in which a task can pass the filter `held`."""
    if isinstance(held, str):
        return {State.PENDING}
    return {State.PENDING, State.READY} if held else set(State)


def _cause(named: Sequence[Any], keys: Keys) -> HoldCause:
    row = pairs(named)
    if "last_attempt" in row:
        row["last_attempt"] = sealing.opened_attempt(row["last_attempt"], keys)
    queue, _, handler, _ = parse_lane(text(row["lane"]))
    return HoldCause(
        cause=text(row["cause"]),
        handler=handler,
        queue=queue,
        problem=(past_attempt(row["last_attempt"]).error or "") if "last_attempt" in row else "",
        count=row["count"],
        since=units.from_ms(int(row["since"])),
        sample=text(row["id"]),
        can_choose="can_choose" in row,
    )


def causes(limit: int = 50) -> Op[Causes]:
    """The causes that have held a task longest. The cost does not grow with their tasks."""
    reply = pairs((yield Script("read_causes", [min(max(limit, 1), MAX_CAUSES)])))
    keys = yield from stored.keys()
    return Causes(reply["total"], [_cause(each, keys) for each in reply["causes"]])
