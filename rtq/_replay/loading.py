"""`Sandbox.load`: from the file that `rtq export` wrote, to tasks that can replay."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from rtq._connections.ops import Argument, Op, Script, text
from rtq._core import units
from rtq._core.errors import ErrorReply, InvalidInput, InvalidState
from rtq._core.text import clip, describe
from rtq._replay.entries import EFFECTS, Alias, compact, records_in
from rtq._store import exports
from rtq._store.step_rows import StepRow

_AMOUNTS = ("spent", "budget")


def load(path: str | os.PathLike[str], build: str) -> Op[str]:
    """Store the file's tasks, or none of them. Returns the id of the one that was asked for."""
    name = os.fspath(path)
    export = _read(name)
    with _as_damage(name):
        amend = partial(_prepare_row, build if export["has_masks"] else None)
        run, id = export["run"], export["task"]
        ids = {task["record"]["id"] for task in export["tasks"]}
        if id not in ids or len(ids) != len(export["tasks"]):
            raise ValueError("a task is missing, or is there twice")
        amounts = (units.amount("an amount", run[each]) if run[each] else "" for each in _AMOUNTS)
        arguments: list[Argument] = [units.name("an id", run["id"]), *amounts]
    for task in export["tasks"]:
        with _as_damage(name, f"in task {task['record']['id']!r}, "):
            arguments += exports.arguments_to_restore(task, amend)
    with _as_damage(name):
        taken = yield Script("restore", arguments)
    if taken:
        raise InvalidState(f"the sandbox has task {text(taken)} already; use a new sandbox")
    return str(id)


def _read(name: str) -> dict[str, Any]:
    try:
        with open(name, "rb") as file:
            is_large = os.fstat(file.fileno()).st_size > exports.MAX_BYTES
            data = b"" if is_large else file.read(exports.MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read {name}: {error.strerror}") from None
    if is_large or len(data) > exports.MAX_BYTES:
        raise InvalidInput(f"{name} is larger than an export can be, which is 256 MiB")
    try:
        export = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{name} is not whole JSON, as `rtq export` writes: {error}") from None
    if not (isinstance(export, dict) and "rtq_export" in export):
        raise InvalidInput(f"{name} is not an export; make one with `rtq export ID -o FILE`")
    if export["rtq_export"] != exports.FORMAT:
        raise InvalidInput(f"another release of rtq exported {name}; load it with that release")
    if isinstance(export.get("tasks"), list) and len(export["tasks"]) > exports.MAX_TASKS:
        raise InvalidInput(f"{name} has more than {exports.MAX_TASKS:,} tasks")
    return export


@contextmanager
def _as_damage(name: str, where: str = "") -> Iterator[None]:
    damage = ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError
    try:
        yield
    except (*damage, InvalidInput, ErrorReply) as error:
        problem = clip(where + describe(error), 300)
        raise InvalidInput(f"{name} is damaged, so export the run again ({problem})") from None


def _prepare_row(masked_in: str | None, row: StepRow) -> None:
    """A masked secret changes the arguments of the calls that it is passed to. So in the build
    `masked_in`, a call with no key may match a stored one whatever its arguments."""
    *_, record = records_in("", row)
    identity = record.identity
    is_by_arguments = identity.kind == "ask" or (identity.kind in EFFECTS and not identity.key)
    if masked_in and identity.arguments and is_by_arguments and not record.alias:
        unknown = identity._replace(arguments=("",) * len(identity.arguments))
        row.fields["also"] = compact(Alias(unknown, masked_in))
