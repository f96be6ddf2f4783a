"""What an operator does to tasks, queues and breakers."""

from __future__ import annotations

import os
from collections.abc import Sequence

from rtq._core import units
from rtq._core.errors import Error, InvalidInput, InvalidState, TaskNotFound
from rtq._core.text import storable
from rtq._store.ops import STEP, Argument, Op, Run, chunks, text
from rtq._store.tasks import catch_up, not_found

MAX_NOTE = 2000

Refusals = dict[str, Error]
"""Why each task that was left alone was left alone."""

_ONLY = {
    "cancel": "only an unfinished task can be cancelled",
    "retry": "only a failed or cancelled task can be retried",
    "approve": "it does not wait for approval",
    "purge": "only a finished task can be purged, so cancel it first",
}


def _refusal(script: str, id: str, verdict: str, subject: str = "") -> Error:
    if verdict == "not_found":
        return not_found(id)
    if verdict == "budget_too_low":
        return InvalidInput(
            f"budget must be at least the {float(subject):g} that task {id} has spent"
        )
    problem = {
        "wrong_state": f"is {subject}; {_ONLY[script]}",
        "parent_failed": f"depends on task {subject}, which did not complete; retry that one",
        "unique_held": f"has a unique key that task {subject} now holds; wait for it, or cancel it",
        "still_stopping": "has an attempt that is still stopping; try again in a moment",
    }
    return InvalidState(f"task {id} {problem[verdict]}")


def _apply_once(script: str, head: Sequence[Argument], ids: Sequence[str]) -> Op[Refusals]:
    refusals: Refusals = {}
    for chunk in chunks(ids, STEP):
        unsettled, verdicts = yield Run(script, [*head, *chunk])
        for id, verdict in zip(chunk, verdicts, strict=True):
            if verdict[0] != b"ok":
                refusals[id] = _refusal(script, id, *map(text, verdict))
        while unsettled:
            unsettled = yield Run("settle")
    return refusals


def _apply(script: str, head: Sequence[Argument], ids: Sequence[str]) -> Op[Refusals]:
    refusals = yield from _apply_once(script, head, ids)
    if missed := [id for id, why in refusals.items() if isinstance(why, TaskNotFound)]:
        yield from catch_up()
        for id in missed:
            del refusals[id]
        refusals |= yield from _apply_once(script, head, missed)
    return refusals


def _request_id() -> str:
    return os.urandom(8).hex()


def _note(note: object) -> str:
    if not (note is None or (isinstance(note, str) and len(note) <= MAX_NOTE)):
        raise units.refuse("note", f"text of at most {MAX_NOTE:,} characters", note)
    return storable(note or "")


def one(op: Op[Refusals]) -> Op[None]:
    """Act on a single task, and raise if it is refused."""
    for refusal in (yield from op).values():
        raise refusal


def cancel(ids: Sequence[str]) -> Op[Refusals]:
    return _apply("cancel", [], ids)


def cancel_one(id: str) -> Op[bool]:
    """A cancel races with the task's own end, so losing that race is no error."""
    try:
        yield from one(cancel([id]))
    except InvalidState:
        return False
    return True


def retry(ids: Sequence[str], note: str | None = None, budget: object = None) -> Op[Refusals]:
    amount = "" if budget is None else units.amount("budget", budget)
    return _apply("retry", [_request_id(), _note(note), amount], ids)


def approve(ids: Sequence[str], note: str | None = None) -> Op[Refusals]:
    return _apply("approve", [_request_id(), _note(note)], ids)


def purge(ids: Sequence[str]) -> Op[Refusals]:
    return _apply("purge", [], ids)


def pause(queue: str, paused: bool) -> Op[bool]:
    """Returns whether that changed anything."""
    return bool((yield Run("pause", [units.name("queue", queue), int(paused)])))


def open_breaker(name: str, duration: object) -> Op[None]:
    for_ms = units.positive_duration_ms("duration", duration)
    yield Run("set_breaker", [name, _request_id(), for_ms])


def reset_breaker(name: str) -> Op[None]:
    yield Run("set_breaker", [name, "", ""])
