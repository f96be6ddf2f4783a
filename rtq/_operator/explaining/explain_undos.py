"""What a person must know of a failed or cancelled task's undos, and of its steps with `once`."""

from __future__ import annotations

from rtq._connections.ops import Op
from rtq._core.text import plural
from rtq._models.tasks import IN_DOUBT, State, Step, TaskInfo
from rtq._operator import advice
from rtq._operator.advice import Advice
from rtq._operator.tasks import queries
from rtq._operator.tasks.summaries import step_label
from rtq._store import excerpts
from rtq._wording.phrases import command
from rtq._wording.words import one_line

_STEPS_READ, _CHILDREN_READ, _UNDOS_NAMED = 20, 64, 5


def undos(info: TaskInfo) -> Op[list[Advice]]:
    """The undos that did not complete come first, since they need a person."""
    if not (info.needs_from_step or info.undos_left):
        return []
    # An undo is a child of its task until it has completed.
    _, ids = yield from queries.children(info.id, _CHILDREN_READ)
    own = [each for each in (yield from queries.tasks(ids)) if each.undoes == info.id]
    said = [_not_undone(each) for each in own if each.finished_at][:_UNDOS_NAMED]
    if current := next((each for each in own if each.id == info.undoing), None):
        left = f" After it, {plural(info.undos_left, 'more undo')} will run."
        words = f"It is undoing its steps, newest first. The undo {current.id} ({current.name})"
        words += f" is {current.state}.{left if info.undos_left else ''}"
        said.append(Advice(words, advice.step("why", id=current.id)))
    elif info.undos_left and not info.undoing:
        words = f"{plural(info.undos_left, 'undo')} will run once its attempt has stopped."
        said.append(Advice(words, advice.step("show", id=info.id)))
    return said


def _not_undone(undo: TaskInfo) -> Advice:
    ending = (
        f"failed: {one_line(undo.error, 200)}" if undo.state == State.FAILED else "was cancelled"
    )
    words = f"One of its steps may not have been undone. The undo {undo.id} ({undo.name}) {ending}"
    return Advice(words, advice.step("why" if undo.abandoned else "retry", id=undo.id))


def unrepeatable(info: TaskInfo) -> Op[list[Advice]]:
    """Its last steps with `once` that have no result. A plain retry does not start them again."""
    rows, _, _ = yield from excerpts.last_steps(info.id, _STEPS_READ)
    said = []
    for row in rows:
        named = f"Its step {row.number}, {step_label(row)},"
        if "in_doubt" in row.fields:
            words = f"{named} is in doubt: {IN_DOUBT}."
        elif "once" in row.fields and "failed" in row.fields:
            words = f"{named} has once=True and failed, so a plain retry does not start it again."
        else:
            continue
        # Either command may be the wrong one, so neither is offered as the next step. They use the
        # number, because a retry from a name would also repeat earlier steps of that name.
        number = str(row.number)
        again = command("retry", info.id, "--from-number", number)
        go_on = command("resolve", [info.id, number, "RESULT"])
        words += f" Check what happened. If it had no effect, run `{again}`."
        if not row.is_of_agent:
            words += f" If it had its effect, run `{go_on}`."
        said.append(Advice(words, advice.step("show", id=info.id)))
    return said


def undo_note(step: Step) -> str:
    """To follow a step's result: its undo's task, or else its undo's handler."""
    return f" (undo: {step.undo_task or step.undo})" if step.undo else ""
