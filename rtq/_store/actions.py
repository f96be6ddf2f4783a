"""What an operator does to tasks, runs, queues and breakers."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import TypedDict, Unpack

from rtq._attempts.endings import AttemptEnded
from rtq._calls.calls import lines
from rtq._calls.options import OPTIONS
from rtq._codec import values
from rtq._connections.ops import SLICE, Argument, Op, Script, chunks, pairs, text
from rtq._core import units
from rtq._core.errors import Error, InvalidInput, InvalidState, TaskNotFound
from rtq._core.text import storable
from rtq._store import holds, requests, revival, runs, stored, tasks
from rtq._store.requests import Intent, Stale
from rtq._store.tasks import catch_up, not_found
from rtq._wording.phrases import ABANDONED, TRIMMED, command

MAX_NOTE = 2000
_MAX_KEY = 512
NO_QUESTION = "-"
"""Pass this as `question` to answer only a plain approval, and never a handler's question."""

Question = str | Mapping[str, str] | None
"""The id of the question to answer, or such an id for each task. None answers whatever it asks."""

Refusals = dict[str, Error]
"""The error for each task that was not changed, by the task's id."""

_ONLY = {
    "cancel": "only an unfinished task can be cancelled",
    "retry": "only a failed, cancelled or held task can be retried",
    "resolve": "only a failed or cancelled task's step can be resolved",
    "approve": "it does not wait for approval, and asks no question",
    "reject": "it does not wait for approval, and asks no question",
    "purge": "only a finished task can be purged, so cancel it first",
}


class ParentFailed(InvalidState):
    """A retry is refused until `root_cause` is retried."""

    root_cause: str


class NotRetained(InvalidState):
    """A retry is refused for good, because retention has removed something that it needs."""


class HasCompleted(InvalidState):
    """The task has completed, so there is nothing left to do to it."""


class CancelledWithSpawner(Stale):
    """The task was already cancelled along with its spawner, perhaps by this same bulk change."""


def _refusal(action: str, id: str, code: str, subject: str = "") -> Error:
    if code == "with_spawner":
        return CancelledWithSpawner(f"task {id} was cancelled with its spawner, {subject}")
    if code == "not_found":
        return not_found(id)
    if code == "no_step":
        return tasks.no_step_numbered(id, subject)
    if code == "budget_too_low":
        return InvalidInput(
            f"budget must be at least the {float(subject):g} that task {id} has spent"
        )
    if code == "cap_too_low":
        return InvalidInput(
            f"max_followups must be at least {int(subject):,}, to cover the follow-ups and "
            f"subtasks made so far, and any that task {id} was refused"
        )
    from_step = command("retry", id, "--from-step", "STEP")
    is_done = (action, subject) == ("retry", "completed")
    in_run = f". If another task of its run has failed, `{command('why', id)}` leads to it"
    problem = {
        "wrong_state": f"is {subject}; {_ONLY[action]}" + (in_run if is_done else ""),
        "parent_failed": f"depends on task {subject}, which did not complete; retry that one",
        "unique_taken": f"has a unique key that task {subject} now has; wait for it, or cancel it",
        "still_stopping": "has an attempt that is still stopping; try again in a moment",
        "forgotten": f"was discarded when its spawner, {subject}, was retried from a step",
        "run_cancelled": f"is in a cancelled run; use `{command('retry', None, '--run', subject)}`",
        "abandoned": f"cannot be retried: {ABANDONED}",
        "trimmed": f"cannot be retried: {TRIMMED}; enqueue it anew, with a new id",
        "run_expired": f"cannot be retried: the retention of the run {subject} has ended, and the "
        "task stays only for another that needs it; enqueue it anew, with a new id",
        "stopped": "had already failed; the steps that it was still finishing are now stopped",
        "needs_from_step": "completed a step in answer to the failure that ended it, so a plain "
        f"retry is not safe; choose where it starts again with `{from_step}`",
        "state_changed": "has stored steps, and its sequence's state has changed since they ran, "
        f"so a plain retry is not safe; enqueue it anew, or use `{from_step}`",
        "is_undo": f"undoes a step of task {subject}; to cancel it, name it or its handler",
        "undoing": f"is undoing its steps, at task {subject}; once the last undo has ended, choose "
        f"where it starts again with `{from_step}`",
        "undone": f"has undone its steps from number {subject} on, so it cannot go on from their "
        f"results; use `{command('retry', id, '--from-number', subject)}`, or an earlier step",
        "has_result": "no longer has that step without a result",
        "gone_on": "went on to other steps after that one had failed, so a result could "
        "contradict them; deploy a handler that copes, and retry the task",
        "not_held": f"is {subject}, not held for a fix; --reuse and --as-new are for held tasks",
        "not_held_for": f"is no longer held for the cause {subject}",
        "other_cause": f"is now held for another cause, {subject}; `{command('why', id)}` shows it",
        "no_choice": "is held for a cause that --reuse and --as-new cannot settle; deploy a fix, "
        f"or use `{from_step}`",
        "stale_question": "no longer asks that question"
        + (f", but question {subject}; `{command('why', id)}` shows it" if subject else ""),
    }
    words = f"task {id} {problem[code]}"
    if code in ("trimmed", "run_expired"):
        return NotRetained(words)
    if (code, subject) == ("wrong_state", "completed"):
        return HasCompleted(words)
    if code != "parent_failed":
        return InvalidState(words)
    refusal = ParentFailed(words)
    refusal.root_cause = subject
    return refusal


class Manner(TypedDict, total=False):
    by: str
    """The person to name in the tasks' history and in events."""
    intent: Intent | None
    dry_run: bool
    on_progress: Callable[[int], object]
    """Called after each slice, with the number of tasks in it."""


class _Request:
    """One action on any number of tasks. It makes one event, however many calls it takes.

    The event says that `size` tasks were acted on. If `size` is None, there is no event.
    """

    def __init__(self, action: str, size: int | None, manner: Manner, note: object = None) -> None:
        self._action, self._manner, self._note = action, manner, _note(note)
        self._announce = size
        self.value: bytes | None = None
        """A stored value, for an action that takes one in place of a note."""

    def apply(self, ids: Sequence[str], **options: object) -> Op[Refusals]:
        refusals: Refusals = {}
        for chunk in chunks(ids, SLICE):
            found = yield from self._apply_once(chunk, options)
            if missed := [id for id, why in found.items() if isinstance(why, TaskNotFound)]:
                yield from catch_up(missed)
                found = {id: why for id, why in found.items() if id not in missed}
                # The Lua ignores `caught_up`. It keeps this call from passing for a repeat.
                found |= yield from self._apply_once(missed, options | {"caught_up": 1})
            refusals |= found
            if on_progress := self._manner.get("on_progress"):
                on_progress(len(chunk))
        return refusals

    def _apply_once(self, ids: Sequence[str], options: dict[str, object]) -> Op[Refusals]:
        request, by = requests.new_id(), requests.signature(self._manner.get("by"))
        options = options | {"by": by, "announce": self._announce}
        if intent := self._manner.get("intent"):
            # Each call needs its own id, which must be the same if the form is sent again.
            call = " ".join([intent.request, *options, *ids])
            request = hashlib.sha256(call.encode()).hexdigest()[:20]
            options["seen_at"] = intent.seen_at
            options |= {f"states:{id}": intent.states.get(id) for id in ids}
        note = self.value or (yield from stored.seal_text(self._note))
        args: list[Argument] = [self._action, note]
        args += lines(options), *ids
        is_dry = self._manner.get("dry_run")
        reply = pairs(
            (yield Script("dry_run", args) if is_dry else Script("act", [request, *args]))
        )
        unfinished = "unfinished" in reply
        while unfinished:
            unfinished = yield Script("propagate", [request])
        results = text(reply["results"]).split("\n")
        if results[-1] == "announced":
            self._announce = None
        refusals: Refusals = {}
        for id, result in zip(ids, results, strict=False):
            code, _, detail = result.partition(" ")
            if code != "ok":
                subject = f"{'run' if 'to_runs' in options else 'task'} {id}"
                stale = requests.refuse_stale(subject, code, detail)
                refusals[id] = stale or _refusal(self._action, id, code, detail)
        return refusals


def _note(note: object) -> str:
    if not (note is None or (isinstance(note, str) and len(note) <= MAX_NOTE)):
        raise units.refuse("note", f"text of at most {MAX_NOTE:,} characters", note)
    return storable(note or "")


def one(op: Op[Refusals]) -> Op[None]:
    """Act on a single task, and raise if it is refused."""
    for refusal in (yield from op).values():
        raise refusal


def cancel(
    ids: Sequence[str],
    cause: str | None = None,
    spares_undos: bool = False,
    abandon: bool = False,
    **manner: Unpack[Manner],
) -> Op[Refusals]:
    """With a `cause`, a task is refused unless it is still held for that cause."""
    request = _Request("cancel", len(ids), manner)
    if abandon:
        return request.apply(ids, cause=cause, abandons=1)
    return request.apply(ids, cause=cause, spares_undos=1 if spares_undos else None)


def cancel_reach(relation: str, ids: Sequence[str], since: int | None) -> Op[list[str]]:
    """The direct "subtasks" or "children" that a cancel would reach, or has reached `since`."""
    found: list[str] = []
    done = score = 0
    while done < len(ids):
        args: list[Argument] = [relation, since or "", score, *ids[done : done + 4 * SLICE]]
        reply = pairs((yield Script("read_cancel_reach", args)))
        found += map(text, reply["found"])
        done, score = done + reply["done"], reply["from"]
    return found


def keep_counted(name: str, ids: Sequence[str]) -> Op[None]:
    """Store, for an hour, the ids that a person is asked to confirm a change for."""
    yield Script("counted", [name, " ".join(ids)])


def counted(name: str) -> Op[list[str]]:
    if not (ids := text((yield Script("counted", [name]))).split()):
        raise Stale("the tasks were counted over an hour ago; go back, and count them again")
    return ids


def _in_time(cancelling: Op[None]) -> Op[bool]:
    """Whether a cancel came before the work ended by itself. Losing that race is no error."""
    try:
        yield from cancelling
    except InvalidState:
        return False
    return True


def cancel_one(id: str, by: str, abandon: bool = False) -> Op[bool]:
    return _in_time(one(cancel([id], abandon=abandon, by=by)))


def _step_number(id: str, name: str) -> Op[int]:
    try:
        return (yield from tasks.steps_from(id, name))[0].number
    except InvalidInput:
        if (yield from revival.of(id)).obstacle == "trimmed":
            raise _refusal("retry", id, "trimmed") from None
        raise


def _retry_from_name(
    request: _Request, ids: Sequence[str], name: str, **options: object
) -> Op[Refusals]:
    refusals: Refusals = {}
    for id in ids:
        try:
            number = yield from _step_number(id, name)
        except (InvalidInput, NotRetained, TaskNotFound) as error:
            refusals[id] = error
        else:
            refusals |= yield from request.apply([id], from_step=number, **options)
    return refusals


def _choice(reuse: object, as_new: object, from_step: object) -> str | None:
    for option, value in ("reuse", reuse), ("as_new", as_new):
        if not isinstance(value, bool):
            raise units.refuse(option, "True or False", value)
    if reuse and as_new:
        raise InvalidInput(
            "reuse and as_new contradict each other: the calls are either the stored ones or other "
            "work; give one of them"
        )
    choice = "reuse" if reuse else "as_new" if as_new else None
    if choice and from_step is not None:
        raise InvalidInput(
            f"{choice} cannot go with from_step, which forgets stored calls; give one of them"
        )
    return choice


def retry(
    ids: Sequence[str],
    note: str | None = None,
    budget: object = None,
    from_step: object = None,
    *,
    max_followups: object = None,
    reuse: bool = False,
    as_new: bool = False,
    cause: str | None = None,
    **manner: Unpack[Manner],
) -> Op[Refusals]:
    """With a `cause`, a task is refused unless it is still held for that cause."""
    choice = _choice(reuse, as_new, from_step)
    cause = None if cause is None else holds.check_cause("cause", cause)
    bounds: dict[str, object] = {}
    for name, value in ("budget", budget), ("max_followups", max_followups):
        if value is not None:
            bounds |= OPTIONS[name].store(value)
    request = _Request("retry", len(ids), manner, note)
    if isinstance(from_step, str):
        return _retry_from_name(request, ids, from_step, cause=cause, **bounds)
    number = None if from_step is None else units.whole("a step's number", from_step, 1, 2**53)
    return request.apply(ids, from_step=number, choice=choice, cause=cause, **bounds)


def resolve(id: str, step: str | int, result: object, **manner: Unpack[Manner]) -> Op[Refusals]:
    """Give a step with `once` its result, and retry its task."""
    packed, request = values.encode("result", result), _Request("resolve", 1, manner)
    try:
        key = yield from tasks.key_of_unresolved_step(id, step)
    except (InvalidInput, TaskNotFound) as error:
        return {id: error}
    (request.value,) = yield from stored.store(
        [packed], (yield from stored.tenant_for([packed], id))
    )
    return (yield from request.apply([id], step=key))


def _answer(request: _Request, ids: Sequence[str], question: Question) -> Op[Refusals]:
    def named(id: str) -> str | None:
        own = question[id] if isinstance(question, Mapping) else question
        return None if own is None else units.name("question", own)

    refusals: Refusals = {}
    for posed, alike in groupby(ids, named):
        refusals |= yield from request.apply(list(alike), question=posed)
    return refusals


def approve(
    ids: Sequence[str], note: str | None = None, question: Question = None, **manner: Unpack[Manner]
) -> Op[Refusals]:
    return _answer(_Request("approve", len(ids), manner, note), ids, question)


def reject(
    ids: Sequence[str], note: str | None = None, question: Question = None, **manner: Unpack[Manner]
) -> Op[Refusals]:
    return _answer(_Request("reject", len(ids), manner, note), ids, question)


def act_on_run(action: str, id: str, **manner: Unpack[Manner]) -> Op[None]:
    """Cancel or retry a run. This returns once every task of the run has been changed."""
    for refusal in (yield from _Request(action, 1, manner).apply([id], to_runs=1)).values():
        if isinstance(refusal, Stale):
            raise refusal
        run = yield from runs.info(id)
        state = run.state
        if isinstance(refusal, NotRetained) and state != "completed":
            why = TRIMMED if run.trimmed else "its retention has ended"
            raise InvalidState(f"run {id} cannot be retried: {why}; enqueue it anew, with a new id")
        if (state == "completed" or action == "cancel") and state != "running":
            raise InvalidState(f"run {id} has {state}, so there is nothing to {action}")
        if state == "running":
            raise InvalidState(f"run {id} has no failed, cancelled or held task")
        raise refusal
    if (
        action == "retry"
        and not manner.get("dry_run")
        and (left := (yield from runs.left_failed(id)))
    ):
        code, subject, _ = yield from revival.of(left)
        is_named = code in ("abandoned", "trimmed", "state_changed", "undoing", "undone")
        problem = _refusal(action, left, code if is_named else "needs_from_step", subject)
        raise InvalidState(f"run {id} was retried only in part: {problem}")


def cancel_run(id: str, by: str) -> Op[bool]:
    return _in_time(act_on_run("cancel", id, by=by))


def send(
    id: str,
    name: object,
    value: object,
    key: object,
    sender: Sequence[Argument] = (),
    *,
    by: str | None = None,
    intent: Intent | None = None,
) -> Op[None]:
    """Send a signal. If a handler sends it, `sender` is that handler's task and attempt.

    Only an operator's signal has a `by`. Only such a signal makes an event, because programs may
    send a great many. The arguments are checked at once, before the operation is run.
    """
    if not (key is None or (isinstance(key, str) and 0 < len(key) <= _MAX_KEY)):
        raise units.refuse("key", f"text of 1 to {_MAX_KEY} characters", key)
    # Every signal gets a key, which makes the call safe to repeat.
    request = intent.request if intent else requests.new_id()
    stored_key = f"given {storable(key)}" if key else request
    checked, packed = units.name("a signal's name", name), values.encode("value", value)
    options = requests.options(by, intent) if by or intent else ""
    return _send(id, checked, packed, [stored_key, options, *sender])


def _send(id: str, name: str, packed: bytes, rest: Sequence[Argument]) -> Op[None]:
    (value,) = yield from stored.store([packed], (yield from stored.tenant_for([packed], id)))
    request = Script("send", [id, name, value, *rest], replicate=True)
    if (reply := text((yield request))) == "not_found":
        yield from catch_up([id])
        reply = text((yield request))
    if reply == "not_found":
        raise not_found(id)
    if reply == "stale":
        raise AttemptEnded
    if stale := requests.refuse_stale(f"task {id}", reply, ""):
        raise stale
    if reply == "full":
        raise InvalidState(
            f"task {id} has 10,000 unread signals, or 64 MiB; send again once it has received some"
        )
    if reply != "ok":
        fix = "" if reply == "completed" else "; retry it first"
        raise InvalidState(f"task {id} is {reply}, so it receives no signal{fix}")


def purge(ids: Sequence[str], **manner: Unpack[Manner]) -> Op[Refusals]:
    """End the tasks' retention. Each is erased with its whole run, once no other task needs it."""
    return _Request("purge", len(ids), manner).apply(ids)


def purge_again(ids: Sequence[str]) -> Op[Refusals]:
    """Purge the tasks that a purge has just left stored, without making a second event."""
    return _Request("purge", None, {}).apply(ids)


def open_breaker(
    name: str, duration: object, by: str | None = None, intent: Intent | None = None
) -> Op[None]:
    for_ms = units.positive_duration_ms("duration", duration)
    yield from _set_breaker(name, "open", requests.options(by, intent, for_ms=for_ms))


def reset_breaker(name: str, by: str | None = None, intent: Intent | None = None) -> Op[bool]:
    """Returns False if the breaker was already closed."""
    return _set_breaker(name, "reset", requests.options(by, intent))


def _set_breaker(name: str, action: str, options: str) -> Op[bool]:
    reply = yield Script("set_breaker", [name, action, options])
    return requests.outcome(f"the breaker of {name}", reply)[0] == "ok"
