"""Decoding what read_tasks.lua replies. It needs no connection, so a runner can do it too.

A later release may have stored fields and values that this one does not know. Fields are ignored,
and values are passed on as plain text.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any, TypeAlias
from urllib.parse import unquote

from rtq._codec import values
from rtq._connections.ops import pairs, parse_lane, split_row, text
from rtq._core.errors import InvalidInput
from rtq._core.units import from_ms
from rtq._models.tasks import (
    Action,
    Attempt,
    Hold,
    Outcome,
    Reason,
    State,
    TaskInfo,
    Wait,
    known,
)
from rtq._wording import phrases

Row: TypeAlias = dict[str, Any]
"""A task's parts by name, still encoded."""

# Error messages for the endings that the Lua decides on. It stores no message, or only a code.
_ERRORS = {
    "orphaned": "its heartbeat stopped: the worker died, froze or lost Redis",
    "cancelled": "the task was cancelled",
    "interrupted": "Redis lost some of its follow-ups, so it runs again",
    "writes_lost": "Redis lost some of its writes, as in a failover, so it runs again",
    "budget_exceeded": "a budget has no room left",
    "followups_exhausted": "it would pass max_followups, or the limit of 100 nested tasks",
    "steps_exhausted": "its steps would pass max_steps, or 256 MiB; split the work into subtasks",
}
# Format 1 stored a row as these fields, separated by spaces, and then its value.
_OLD_ATTEMPT = ("attempt", "outcome", "started_at", "ended_at", "worker")
_OLD_ACTION = ("action", "at", "after_attempt")


def has_all_parents(row: Row) -> bool:
    return bool(len(row.get("parents", ())) >= row.get("parent_count", 0))


def time_or_none(value: Any) -> datetime | None:
    return from_ms(int(value)) if value else None


def value_or_bytes(data: bytes) -> Any:
    try:
        return values.decode(data)
    except (ValueError, OverflowError):
        return data  # Damaged. The bytes are still worth seeing.


def _entry(entry: bytes, old_names: Sequence[str]) -> tuple[dict[str, str], bytes]:
    """The fields and the value of a row of lua/storage/history.lua."""
    if entry.startswith(f"{old_names[0]} ".encode()):
        return split_row(entry)
    *words, value = entry.split(b" ", len(old_names))
    return dict(zip(old_names, map(text, words), strict=True)), value


def split_attempt(entry: bytes) -> tuple[dict[str, str], bytes]:
    return _entry(entry, _OLD_ATTEMPT)


def split_action(entry: bytes) -> tuple[dict[str, str], bytes]:
    return _entry(entry, _OLD_ACTION)


def _error_and_traceback(outcome: str, detail: bytes) -> tuple[str | None, str | None]:
    if words := _ERRORS.get(text(detail) or outcome):
        return words, None
    match value_or_bytes(detail):
        case [str(error), str(traceback), *_]:
            return error, traceback or None
    return text(detail) or None, None


def past_attempt(entry: bytes) -> Attempt:
    fields, detail = split_attempt(entry)
    error, traceback = _error_and_traceback(fields["outcome"], detail)
    return Attempt(
        number=int(fields["attempt"]),
        outcome=known(Outcome, fields["outcome"]),
        error=error,
        traceback=traceback,
        worker=fields["worker"],
        started_at=from_ms(int(fields["started_at"])),
        ended_at=from_ms(int(fields["ended_at"])),
        error_type=fields.get("error_type"),
        build=fields.get("build"),
    )


def _attempts(row: Row, record: dict[str, str]) -> list[Attempt]:
    attempts = [past_attempt(entry) for entry in row.get("history", ())]
    completed, revoked = record["state"] == "completed", record.get("revoked")
    if completed or record.get("index") == "running":
        outcome = "completed" if completed else revoked
        limit = record.get("passed_limit", "budget_exceeded")
        worker, *_, claimed_at = record["token"].split(" ")
        if record["token"].count(" ") == 1:  # As format 1 stored it.
            claimed_at = record["claimed_at"]
        latest = Attempt(
            number=int(record["attempt"]),
            outcome=known(Outcome, outcome) if outcome else None,
            error=_ERRORS.get(limit if revoked == "error" else revoked or ""),
            traceback=None,
            worker=worker,
            started_at=from_ms(int(claimed_at)),
            ended_at=time_or_none(record["finished_at"]) if completed else None,
            build=text(row.get("build", b"")) or None,
        )
        attempts.append(latest)
    return attempts


def _action(entry: bytes) -> Action:
    fields, note = split_action(entry)
    return Action(
        kind=fields["action"],
        note=text(note) or None,
        at=from_ms(int(fields["at"])),
        after_attempt=int(fields["after_attempt"]),
        by=fields.get("by"),
        choice=fields.get("choice"),
    )


def _hold(record: dict[str, str], attempts: list[Attempt]) -> Hold | None:
    if record.get("index") != "held":
        return None
    return Hold(
        cause=record["fix_cause"],
        problem=(attempts[-1].error or "") if attempts else "",
        builds=[*map(unquote, record["tried_by"].split(",")[:-1])],
        can_choose="can_choose" in record,
        since=from_ms(int(record["held_at"])),
    )


def _wait(named: Sequence[Any], hold: Hold | None) -> Wait:
    fields = pairs(named)
    if hold and fields["kind"] == b"fix":
        return Wait(kind="fix", subject=hold.cause, until=None, text=hold.problem)
    if fields["kind"] == b"fix":
        problem = phrases.build_problem(text(fields["build"]), text(fields["cause"]))
        until = time_or_none(fields.get("ends_at"))
        return Wait(kind="fix", subject=text(fields["subject"]), until=until, text=problem)
    return Wait(
        kind=text(fields["kind"]),
        subject=text(fields.get("subject", b"")) or None,
        until=time_or_none(fields.get("ends_at")),
        text=json.loads(fields["text"]) if "text" in fields else None,
        tasks=[*map(text, fields.get("tasks", ()))],
        about=value_or_bytes(base64.b64decode(fields["about"])) if "about" in fields else None,
    )


def _error(record: dict[str, str], attempts: list[Attempt]) -> str | None:
    if record.get("reason") == "dependency_failed":
        if "cause" not in record:
            return "what it depends on was retried while another task had its unique key; retry it"
        return f"it depends on task {record['cause']}, which did not complete"
    if record.get("reason") == "state_changed":
        return "its sequence's state changed while it waited for its turn, after a retry"
    return attempts[-1].error if record["state"] == "failed" and attempts else None


def task_info(row: Row) -> TaskInfo:
    record = {name: text(value) for name, value in pairs(row["record"]).items()}
    queue, priority, name, needs = parse_lane(record["lane"])
    try:
        args, kwargs = values.decode_arguments(row.get("payload", b""))
    except InvalidInput:
        args, kwargs = [], {}
    attempts = _attempts(row, record)
    hold = _hold(record, attempts)
    return TaskInfo(
        id=record["id"],
        name=name,
        queue=queue,
        priority=priority,
        needs=needs,
        args=args,
        kwargs=kwargs,
        state=known(State, record["state"]),
        reason=known(Reason, record["reason"]) if "reason" in record else None,
        error=_error(record, attempts),
        cause=record.get("cause"),
        waiting_on=[_wait(wait, hold) for wait in row.get("waits", ())],
        failures=int(record["failures"]),
        max_failures=int(record["max_failures"]),
        deferrals=int(record["deferrals"]),
        max_deferrals=int(record["max_deferrals"]),
        progress=record.get("progress"),
        progress_at=time_or_none(record.get("progress_at")),
        checkpoint=value_or_bytes(row.get("checkpoint", b"")),
        spent=float(record["spent"]),
        budget=float(record["budget"]) if "budget" in record else None,
        result=value_or_bytes(row.get("result", b"")),
        attempts=attempts,
        actions=[_action(entry) for entry in row.get("notes", ())],
        parents=[text(parent) for parent in row.get("parents", ())],
        origin=record.get("origin"),
        enqueued_at=from_ms(int(record["enqueued_at"])),
        heartbeat_at=time_or_none(row.get("heartbeat_at")),
        finished_at=time_or_none(record.get("finished_at")),
        run_id=record.get("run", record["id"]),
        spawner=record.get("spawner"),
        submitted_by=record.get("submitted_by"),
        tenant=record.get("tenant"),
        sequence=record.get("sequence"),
        weights={name: int(n) for name, n in pairs(record.get("weights", "").split()).items()},
        headers=json.loads(record.get("headers", "{}")),
        expires_at=time_or_none(record.get("expires_at")),
        hold=hold,
        needs_from_step="needs_from_step" in record,
        unread_signals=int(record["unread"]),
        keep="drop" not in record,
        trimmed="trimmed" in record,
        discarded="forgotten" in record,
        undoes=record.get("undoes"),
        undoing=record.get("undoing"),
        undos_left=int(record.get("undo_count", 0)),
        abandoned="abandoned" in record,
    )
