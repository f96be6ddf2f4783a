"""Decoding what lua/read_tasks.lua replies. It needs no connection, so a runner can do it too."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from rtq._core import values
from rtq._core.errors import InvalidInput
from rtq._core.models import Action, Attempt, Outcome, Reason, State, TaskInfo, Wait
from rtq._core.units import from_ms
from rtq._store.ops import pairs, parse_lane, text

# Endings that the scripts decide on come with no words, or with a code.
_ERRORS = {
    "orphaned": "its heartbeat stopped: the worker died, froze or lost Redis",
    "cancelled": "the task was cancelled",
    "interrupted": "Redis lost some of its follow-ups, so it runs again",
    "budget_exceeded": "a spend passed the budget",
    "followups_exhausted": "its follow-ups would pass max_followups",
}


def _time(value: Any) -> datetime | None:
    return from_ms(int(value)) if value else None


def _value(data: bytes) -> Any:
    try:
        return values.decode(data)
    except (ValueError, OverflowError):
        return data  # Damaged. The bytes are still worth seeing.


def _past_attempt(entry: bytes) -> Attempt:
    number, outcome, started, ended, worker, detail = entry.split(b" ", 5)
    known = _ERRORS.get(text(detail or outcome))
    error, traceback = (known, None) if known or not detail else values.decode(detail)
    return Attempt(
        number=int(number),
        outcome=Outcome(text(outcome)),
        error=error,
        traceback=traceback or None,
        worker=text(worker),
        started_at=from_ms(int(started)),
        ended_at=from_ms(int(ended)),
    )


def _attempts(history: Sequence[bytes], fields: dict[str, str]) -> list[Attempt]:
    attempts = [_past_attempt(entry) for entry in history]
    completed, revoked = fields["state"] == "completed", fields.get("revoked")
    if completed or fields.get("index") == "running":
        outcome = "completed" if completed else revoked
        latest = Attempt(
            number=int(fields["attempt"]),
            outcome=Outcome(outcome) if outcome else None,
            error=_ERRORS.get(revoked, _ERRORS["budget_exceeded"]) if revoked else None,
            traceback=None,
            worker=fields["token"].split(" ")[0],
            started_at=from_ms(int(fields["claimed_at"])),
            ended_at=_time(fields["finished_at"]) if completed else None,
        )
        attempts.append(latest)
    return attempts


def _action(entry: bytes) -> Action:
    kind, at, attempt, note = text(entry).split(" ", 3)
    return Action(kind=kind, note=note or None, at=from_ms(int(at)), after_attempt=int(attempt))


def _wait(kind: bytes, subject: bytes, until: int = 0) -> Wait:
    return Wait(kind=text(kind), subject=text(subject) or None, until=_time(until))


def _error(fields: dict[str, str], attempts: list[Attempt]) -> str | None:
    if fields.get("reason") == "dependency_failed":
        if "cause" not in fields:
            return "its parent was retried while another task held its unique key; retry it"
        return f"it depends on task {fields['cause']}, which did not complete"
    return attempts[-1].error if fields["state"] == "failed" and attempts else None


def task_info(row: Sequence[Any]) -> TaskInfo:
    id, flat, payload, result, checkpoint, history, notes, parents, waits, heartbeat = row
    fields = {name: text(value) for name, value in pairs(flat).items()}
    queue, priority, name, needs = parse_lane(fields["lane"])
    try:
        args, kwargs = values.decode_arguments(payload)
    except InvalidInput:
        args, kwargs = [], {}
    attempts = _attempts(history, fields)
    return TaskInfo(
        id=text(id),
        name=name,
        queue=queue,
        priority=priority,
        needs=needs,
        args=args,
        kwargs=kwargs,
        state=State(fields["state"]),
        reason=Reason(fields["reason"]) if "reason" in fields else None,
        error=_error(fields, attempts),
        cause=fields.get("cause"),
        waiting_on=[_wait(*wait) for wait in waits],
        failures=int(fields["failures"]),
        max_failures=int(fields["max_failures"]),
        deferrals=int(fields["deferrals"]),
        max_deferrals=int(fields["max_deferrals"]),
        progress=fields.get("progress"),
        progress_at=_time(fields.get("progress_at")),
        checkpoint=_value(checkpoint),
        spent=float(fields["spent"]),
        budget=float(fields["budget"]) if "budget" in fields else None,
        result=_value(result),
        attempts=attempts,
        actions=[_action(entry) for entry in notes],
        parents=[text(parent) for parent in parents],
        origin=fields.get("origin"),
        enqueued_at=from_ms(int(fields["enqueued_at"])),
        heartbeat_at=_time(heartbeat),
        finished_at=_time(fields.get("finished_at")),
    )
