"""Acting on a task or a run: send, cancel, retry, approve and reject."""

from __future__ import annotations

from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, Field, WithJsonSchema

from rtq._connections.ops import Op
from rtq._core import units
from rtq._core.errors import InvalidInput, InvalidState
from rtq._core.text import plural
from rtq._mcp.answers import Cause, EitherId, RunId, TaskId, Untrusted, subject
from rtq._mcp.json_values import read_value
from rtq._mcp.tool import Request, tool
from rtq._models.tasks import Reason, RunInfo, TaskInfo
from rtq._operator.advice import NO_QUESTION
from rtq._operator.changing import changes, controls
from rtq._operator.changing.changes import Change, Result, Targets
from rtq._operator.explaining import rewinds
from rtq._operator.tasks import queries, sequences, waits
from rtq._operator.tasks.holds import MEANINGS, NO_CHOICE, Choice, check_cause
from rtq._operator.tasks.selection import Selection

Note: TypeAlias = Annotated[str | None, Field(description="For the task to read.")]
Question: TypeAlias = Annotated[
    str,
    Field(description="The question's id, from explain. Leave it out for a plain approval."),
]
# It is declared as a string because that is the one type which all clients pass on unchanged.
JsonText: TypeAlias = Annotated[
    Any,
    WithJsonSchema({"type": "string"}),
    Field(description='The value to send, written as JSON: false, 3 or {"size": "large"}.'),
]


class Done(BaseModel):
    done: str
    not_changed: str | None = None


class Retried(Done):
    untrusted: Untrusted[str | None] = None
    """What a retry from a step does again, and what that cost."""


def _done(result: Result) -> Done:
    for refusal in result.refused.values():
        raise refusal
    return Done(done=result.words)


async def _apply(request: Request, change: Change, found: TaskInfo | RunInfo) -> Done:
    if isinstance(found, RunInfo):
        return _done(await request.run(changes.apply_to_run(change, found.id, request.by)))
    return _done(await request.run(changes.apply(change, Targets([found.id]), request.by)))


async def _apply_to_held(request: Request, change: Change, selection: Selection) -> Done:
    found = await request.run(changes.find(change, selection))
    if not found.ids:
        raise InvalidState(NO_CHOICE if found.left_out else "no such task is held for a fix")
    result = await request.run(changes.apply(change, found, request.by))
    reasons = [*map(str, result.refused.values()), *[NO_CHOICE] * found.left_out]
    not_changed = f"{plural(len(reasons), 'task')}: {reasons[0]}" if reasons else None
    return Done(done=result.words, not_changed=not_changed)


def _of_cause(cause: str, id: str | None, run: str | None) -> Selection:
    if id is not None:
        raise InvalidInput("give either id, for a task, or cause")
    return Selection(run=run, held=check_cause("cause", cause))


@tool("adds")
async def send(
    request: Request,
    id: TaskId,
    name: Annotated[str, Field(description="The signal's name.")],
    value: JsonText = None,
    text: Annotated[str | None, Field(description="Plain text to send, instead of value.")] = None,
    key: Annotated[str | None, Field(description="A second one with this key is dropped.")] = None,
) -> Done:
    """Send a task a signal, which is kept until its handler receives it. A signal answers no
    question, and approves nothing."""
    if text is not None and value is not None:
        raise InvalidInput("give either value, for JSON, or text")
    sent = read_value(value) if text is None else text
    sending = controls.send(units.name("id", id), name, sent, request.by, key=key)
    return _done(await request.run(sending))


@tool("alters")
async def cancel(
    request: Request,
    id: EitherId = None,
    run: RunId = None,
    cause: Cause = None,
    sequence: Annotated[str | None, Field(description="A sequence's key.")] = None,
) -> Done:
    """Cancel a task, a whole run, the held tasks of a cause or the tasks of a sequence, and stop
    their attempts. What depends on them fails."""
    if sequence is not None:
        if (id, run, cause) != (None, None, None):
            raise InvalidInput("give sequence by itself")
        key = sequences.check_key("sequence", sequence)
        return Done(done=(await request.run(sequences.cancel(key, request.by))).words)
    if cause is not None:
        return await _apply_to_held(request, changes.cancel(), _of_cause(cause, id, run))
    return await _apply(request, changes.cancel(), await request.run(subject(id, run)))


def _passed_bound(found: TaskInfo | RunInfo) -> Op[str | None]:
    """The expiry or budget that has been passed, if any. An assistant may not retry past either:
    a retry ignores an expiry, and spends again before `ctx.spend` checks the budget."""
    if isinstance(found, RunInfo):
        reasons = {each.reason for each in (yield from queries.members(found.id))}
    else:
        reasons = {found.reason or ""}
        if found.expires_at and found.expires_at <= (yield from queries.now()):
            return "its expiry"
    if Reason.BUDGET_EXCEEDED in reasons:
        return "a budget"
    return "its expiry" if Reason.EXPIRED in reasons else None


@tool("alters", grant="retry")
async def retry(
    request: Request,
    id: EitherId = None,
    run: RunId = None,
    note: Note = None,
    from_step: Annotated[
        str | None, Field(description="Do the first step of this name again, and all after it.")
    ] = None,
    from_number: Annotated[
        int | None, Field(description="The same, by the number that read_output's steps give.")
    ] = None,
    dry_run: Annotated[
        bool, Field(description="With a step: only say what would be done again, and its cost.")
    ] = False,
    cause: Cause = None,
    reuse: Annotated[bool, Field(description=f"For held tasks. {MEANINGS['reuse']}")] = False,
    as_new: Annotated[bool, Field(description=f"For held tasks. {MEANINGS['as_new']}")] = False,
) -> Retried:
    """Give a failed or cancelled task, or a run, a new allowance. What failed because of it comes
    back too. Use it only once the cause of the failure has been mended. Before a retry from a
    step, show the user its dry_run. It also resumes tasks that are held for a fix. A wrong choice
    there repeats or skips real work, so pass reuse or as_new only when the user has chosen it."""
    if reuse + as_new + (from_step is not None) + (from_number is not None) > 1:
        raise InvalidInput("give only one of reuse, as_new, from_step and from_number")
    step = from_step if from_number is None else from_number
    if dry_run and (step is None or id is None or cause is not None):
        raise InvalidInput("dry_run goes only with a task's id, and from_step or from_number")
    choice: Choice | None = "reuse" if reuse else "as_new" if as_new else None
    change = changes.retry(note, None, step, choice=choice, held=cause is not None)
    if cause is not None:
        return Retried(**dict(await _apply_to_held(request, change, _of_cause(cause, id, run))))
    found = await request.run(subject(id, run))
    if isinstance(found, RunInfo) and choice:
        return Retried(**dict(await _apply_to_held(request, change, Selection(run=found.id))))
    if isinstance(found, RunInfo) and (note, step) != (None, None):
        raise InvalidInput("note, from_step and from_number go only with a task's id")
    if bound := await request.run(_passed_bound(found)):
        raise InvalidState(f"it has passed {bound}, so only the user can retry it; see explain")
    if step is None:
        return Retried(done=(await _apply(request, change, found)).done)
    # Start with a dry run, for its clearer errors. Read the preview before steps are forgotten.
    trial = changes.apply(change, Targets([found.id]), request.by, dry_run=True)
    would = _done(await request.run(trial))
    rewind = await request.run(rewinds.preview(found.id, step))
    if rewind.once and not dry_run:
        raise InvalidState("a step with once=True would start again, so only the user can do this")
    done = would if dry_run else await _apply(request, change, found)
    return Retried(done=done.done, untrusted=rewind.words)


async def _answer(request: Request, change: Change, id: str, question: str) -> Done:
    info = await request.run(queries.task(units.name("id", id)))
    if question == NO_QUESTION and waits.question(info):
        raise InvalidInput(f"task {id} asks a question; read it with explain, and pass its id")
    return await _apply(request, change, info)


@tool("alters", grant="approve")
async def approve(
    request: Request, id: TaskId, question: Question = NO_QUESTION, note: Note = None
) -> Done:
    """Answer a task's question with yes, or let a task that waits for approval run. Do so only when
    the user has said to."""
    return await _answer(request, changes.approve(note, question), id, question)


@tool("alters", grant="approve")
async def reject(
    request: Request, id: TaskId, question: Question = NO_QUESTION, note: Note = None
) -> Done:
    """Answer a task's question with no, or cancel a task that waits for approval. Do so only when
    the user has said to."""
    return await _answer(request, changes.reject(note, question), id, question)
