"""A run as JSON: reading it from Redis, and restoring it in a sandbox.

An export has what a retry needs, and each task's attempts. It leaves out streams, printed output,
and what ties a task to its fleet, such as its unique key, its hold and its undos.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from rtq._calls.calls import lines
from rtq._calls.options import OPTIONS
from rtq._codec import trees, values
from rtq._connections.ops import Argument, Op, Script, pairs, text
from rtq._core import units
from rtq._models.tasks import FINISHED, State
from rtq._store import rows, sealing, signals, stored, tasks
from rtq._store.step_rows import StepPage, StepRow

FORMAT = 1
MAX_TASKS, MAX_BYTES = 10_000, 256 * 1024 * 1024

Exported: TypeAlias = dict[str, Any]
"""A task as JSON. Each of a user's values in it is a `Tree`, under the key "value"."""

_OPTIONS = """max_failures max_deferrals max_steps max_followups backoff max_backoff timeout budget
    tenant headers on_parent_failure on_failure approval capture_output not_before sequence"""
_FACTS = """id serial lane weights state enqueued_at finished_at attempt token claimed_at reason
    failures deferrals cause error_kind progress progress_at spent refused_cost run depth
    spawner origin accounts forgotten revive_with_spawner failed_subtask awaiting trimmed step_count
    submitted_by needs_from_step last_step runs_again rewound_after questions_posed
    followups refused_followups declared_followups abandoned"""
_FIELDS = {*(OPTIONS[name].field for name in _OPTIONS.split()), *_FACTS.split()}
"""The fields of a task's record that an export has."""
_STRINGS = ("payload", "result", "checkpoint", "effects", "sequence_state")
_MAX_SIGNALS = 10_000


# Reading


def read(id: str) -> Op[Exported | None]:
    """The task, with its values decrypted and its blobs fetched. None if it has gone."""
    (reply,) = yield Script("read_tasks", [1, id])
    if not (row := pairs(reply)):
        return None
    record = {name: text(value) for name, value in pairs(row["record"]).items() if name in _FIELDS}
    if "progress" in record:
        (progress,) = yield from stored.load([pairs(row["record"])["progress"]])
        record["progress"] = text(progress)
    if record["state"] == State.COMPLETED:
        record.pop("sequence", None)
    if "sequence" in record:
        (sequence,) = yield Script("read_sequences", [1, record["sequence"]])
        row["sequence_state"] = pairs(sequence).get("state", b"")
    task: Exported = {"record": record, "parents": [*map(text, row.get("parents", ()))]}
    if not rows.has_all_parents(row):
        task["parents"] = yield from tasks.parents(id)
    for name in filter(row.get, _STRINGS):
        task[name] = yield from _part(row[name])
    task["attempts"], task["notes"], task["signals"], task["steps"] = [], [], [], []
    for fields, detail in map(rows.split_attempt, row.get("history", ())):
        task["attempts"].append({"fields": fields} | (yield from _part(detail)))
    for fields, note in map(rows.split_action, row.get("notes", ())):
        task["notes"].append({"fields": fields} | (yield from _part(note, is_text=True)))
    for each in (yield from signals.rows(id, _MAX_SIGNALS)):
        fields = {name: text(each[name]) for name in ("name", "at")}
        task["signals"].append({"fields": fields} | (yield from _part(each["value"])))
    number: int | None = 1
    while number:
        page, number = StepPage.of(pairs((yield Script("read_steps", [id, number]))))
        for key, step in page.items():
            task["steps"].append((yield from _step(key, step)))
    return task


def _step(key: str, row: StepRow) -> Op[dict[str, Any]]:
    fields = dict(sealing.step_for_replay(row, (yield from stored.keys())).fields)
    is_note = fields["kind"] == "ask" and "failed" not in fields
    step = {"key": key, "fields": fields} | (yield from _part(row.value, is_text=is_note))
    if about := fields.pop("about", None):
        step["about"] = yield from _part(base64.b64decode(about))
    return step


def _part(data: bytes, *, is_text: bool = False) -> Op[dict[str, Any]]:
    """Stored bytes as a "value", or as "text" if they are not a packed value."""
    (packed,) = yield from stored.load([data])
    if not packed:
        return {}
    try:
        tree = None if is_text else trees.to_tree(values.unguarded(packed))
    except ValueError:  # Such as the code that an attempt has in place of an error.
        is_text = True
    if is_text:
        return {"text": text(packed)}
    # The first bytes also say whether release 1.1 can read the value, and who sent a payload.
    marks = {"guarded": values.is_guarded(packed), "sender": _sender(packed)}
    return {"value": tree} | {name: mark for name, mark in marks.items() if mark}


def _sender(packed: bytes) -> str | None:
    start = values.unguarded(packed)
    marked = (values.SenderKind.CHECKED, values.SenderKind.BY_NAME)
    return next((each.name for each in marked if start.startswith(each.value)), None)


def others_named_by(task: Exported) -> Iterator[str]:
    """The tasks that its handler may read: its parents, and those that it spawned or waited for."""
    yield from task["parents"]
    for fields in (step["fields"] for step in task["steps"]):
        if "task" in fields:
            yield fields["task"]
        elif fields["kind"] == "result":
            yield json.loads(fields["name"])


# Restoring


def arguments_to_restore(task: Exported, amend: Callable[[StepRow], object]) -> list[Argument]:
    """For lua/entry_points/restore.lua. `amend` may change the fields of each step's row.

    A damaged task raises one of Python's own errors, since this decodes all that a report would.
    """
    record = {name: value for name, value in task["record"].items() if name in _FIELDS}
    units.name("an id", record["id"])
    State(record["state"])
    strings = {name: _bytes(task[name]) for name in _STRINGS if name in task}
    history = [_row(each, "attempt") for each in task["attempts"]]
    notes = [_row(each, "action") for each in task["notes"]]
    _require_readable(record, strings, history, notes)
    parts: list[tuple[str, str, Argument]] = [("task", record["id"], _lines(record))]
    parts += (("string", name, value) for name, value in strings.items())
    parts += (("attempt", "", each) for each in history)
    parts += (("note", "", each) for each in notes)
    parts += (("signal", "", _row(each, "name")) for each in task["signals"])
    parts += (("step", each["key"], _step_row(each, amend)) for each in task["steps"])
    parts += (("parent", units.name("an id", each), "") for each in task["parents"])
    return [argument for part in parts for argument in part]


def _require_readable(
    record: dict[str, str], strings: dict[str, bytes], history: list[bytes], notes: list[bytes]
) -> None:
    flat = [each.encode() for pair in record.items() for each in pair]
    rows.task_info(
        {"record": [*flat, b"unread", b"0"], "history": history, "notes": notes} | strings
    )
    if record["state"] in FINISHED:
        int(record["finished_at"])


def _step_row(step: dict[str, Any], amend: Callable[[StepRow], object]) -> bytes:
    fields = dict(step["fields"])
    if "about" in step:
        fields["about"] = base64.b64encode(_bytes(step["about"])).decode()
    row = StepRow(fields, _bytes(step))
    row.info()
    amend(row)
    return f"{_lines(fields)}\n\n".encode() + row.value


def _row(entry: dict[str, Any], first_field: str) -> bytes:
    fields = {first_field: entry["fields"][first_field]} | entry["fields"]
    return f"{_lines(fields)}\n\n".encode() + _bytes(entry)


def _lines(fields: dict[str, str]) -> str:
    return lines({name: value.replace("\n", " ") for name, value in fields.items()})


def _bytes(part: dict[str, Any]) -> bytes:
    if "value" not in part:
        return str.encode(part.get("text", ""))
    packed = trees.from_tree(part["value"])
    if "sender" in part:
        packed = values.SenderKind[part["sender"]].value + packed[1:]
    return values.guarded(packed) if part.get("guarded") else packed
