"""A task or a step on one line, and what failures have in common."""

from __future__ import annotations

import re
from collections.abc import Hashable
from datetime import datetime

from rtq._models.tasks import CANCELLED_CALL, Answer, Reason, Signal, State, Step, TaskInfo
from rtq._operator.tasks import errors, waits
from rtq._store.step_rows import StepRow
from rtq._wording.words import one_line, relative, value_text


def cause(info: TaskInfo) -> Hashable:
    """A key that groups failures or holds by cause. It ignores an error's numbers and quotes."""
    if info.hold:
        return info.hold.cause
    if info.reason == Reason.DEPENDENCY_FAILED:
        return info.reason, info.cause
    return info.name, info.reason, errors.type_of(info), without_details(errors.words(info))


def without_details(error: str | None) -> str:
    return re.sub(r"'[^']*'|\"[^\"]*\"|\S*\d\S*", "#", one_line(error))


def _waiting(info: TaskInfo, now: datetime) -> str:
    wait = info.waiting_on[0]
    if info.hold:
        return f"held for a fix, cause {info.hold.cause}: {one_line(info.hold.problem, 200)}"
    if wait.kind == "fix":
        return f"waits for a fix: {wait.text}"
    subject = wait.subject if wait.kind not in ("slot", "no_worker") else None
    when = relative(wait.until, now) if wait.until else None
    if wait.kind == "question":
        subject = f"{subject} {waits.in_brief(wait, 100)}"
    elif wait.kind == "signal":
        subject = " or ".join(waits.subjects(info, "signal"))
    elif wait.kind == "task" and len(waits.subjects(info, "task")) > 1:
        subject = f"{subject} and others"
    elif wait.kind == "result":
        return f"blocked in result() of {subject}"
    if when and wait.kind in ("question", "signal", "task"):
        when = f"(times out {when})"
    name = wait.text if wait.kind == "backoff" else waits.step_in_line(wait)
    at_step = name and f"step {one_line(name, 40)}:"
    return " ".join(filter(None, (at_step, wait.kind.replace("_", " "), subject, when)))


def detail(info: TaskInfo, now: datetime) -> str:
    """What a task waits for, returned, died of or is doing."""
    if info.waiting_on:
        error = f", after {one_line(errors.words(info), 120)}" if errors.being_retried(info) else ""
        return _waiting(info, now) + error
    if info.state == State.COMPLETED:
        return "" if info.result is None else value_text(info.result, 60)
    return one_line(info.error or info.reason or info.progress, 120)


def step_label(row: StepRow) -> str:
    """A step's name. A spawn or a wait goes by its kind, since a question may quote a secret."""
    kind = row.fields["kind"]
    return one_line(row.name, 60) if kind == "step" else kind


def was_cancelled(step: Step) -> bool:
    """The handler cancelled the call, as a timeout or a lost race does. That is no failure."""
    return step.error == CANCELLED_CALL


def step_result(step: Step) -> str:
    """The result of a step that has ended without failing, on one line."""
    match step.result:
        case Answer(approved, note):
            said = f": {one_line(note, 80)}" if note else ""
            return ("approved" if approved else "rejected") + said
        case Signal(name, value):
            return f"{name}: {value_text(value, 80)}"
        case str(id) if step.kind == "spawn":
            return id
        case taken if step.kind == "changed":
            return (
                "true: the task takes the new code" if taken else "false: it keeps to the old code"
            )
        case list(ids) if step.kind == "wait_for":
            return f"{len(ids):,} ended"
    return "" if step.result is None else value_text(step.result, 80)
