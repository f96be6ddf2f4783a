"""`ctx.step` and `ctx.spawn`. Each checks its arguments at once, and returns a flow."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeAlias

from rtq._core import units, values
from rtq._core.calls import Call, require_call
from rtq._core.errors import InvalidInput, InvalidState, StepFailed, Unstorable
from rtq._core.published import Published
from rtq._core.reports import MAX_ERROR
from rtq._core.text import clip, describe, is_printable, storable
from rtq._replay.activity import Flow, Work
from rtq._replay.effects import enclosing_step
from rtq._replay.failures import Failure, data_of
from rtq._replay.journal import Entry, Journal
from rtq._replay.results import StepResult
from rtq._store import enqueue
from rtq._store.step_rows import StepRow

# The fields of a report that say how its task goes on. The others are for breakers, which hear
# nothing from a replay.
_REPLAYED_FIELDS = ("fatal ", "delay_ms ", "approval ")

_Around: TypeAlias = Callable[[str], AbstractContextManager[object]]
_Sending: TypeAlias = Callable[[Call[Any]], AbstractContextManager[Call[Any]]]


def check_name(option: str, name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= units.MAX_NAME and is_printable(name)):
        raise units.refuse(option, f"text of 1 to {units.MAX_NAME} printable characters", name)
    return str.__str__(name)


def step(
    journal: Journal,
    name: object,
    function: object,
    args: Sequence[object],
    returns: object,
    cost: object,
    around: _Around,
) -> Flow[Any]:
    name = check_name("a step's name", name)
    if not callable(function):
        rule = "a function, followed by its arguments, and not the result of calling it"
        raise units.refuse("what a step calls", rule, function)
    price = cost if cost is None or callable(cost) else units.amount("cost", cost)
    form = StepResult(name, function, returns)
    entry = journal.find("step", name, name, args)
    return _step(journal, entry, _work(partial(function, *args), around, name), form, price)


def _work(function: Callable[[], Any], around: _Around, name: str) -> Flow[Any]:
    with around(name):
        return (yield Work(function))


def _step(
    journal: Journal, entry: Entry, work: Flow[Any], form: StepResult, cost: Any
) -> Flow[Any]:
    if entry.stored:
        return form.decode(_replay(journal, entry, entry.stored))
    yield from journal.store_failures()
    yield from _check_limits(journal, has_cost=cost is not None)
    journal.activity.require_open()
    began, outer = time.monotonic(), enclosing_step.set(entry.key)
    try:
        result = yield from work
    except Exception as error:
        raise _failure(journal, entry, error, _ms_since(began)) from error
    finally:
        enclosing_step.reset(outer)
    amount, problem = _cost_of(result, cost)
    try:
        encoded = form.encode(result)
    except InvalidInput as error:
        if amount:
            yield from journal.write("spend", amount)
        raise Unstorable(*error.args) from None
    fields = entry.lines(took_ms=_ms_since(began), cost=amount)
    yield from journal.write("step", encoded, entry.key, fields)
    journal.effects.pass_step(journal.attempt)
    if problem:
        raise Unstorable(
            f"the step {entry.name!r} is stored, but not its cost: {describe(problem)}"
        )
    return form.decode(encoded)


def _check_limits(journal: Journal, *, has_cost: bool) -> Flow[None]:
    """Before the work is paid for. Budgets need it once, since each cost checks them again."""
    if journal.room <= 0:
        yield from journal.write("require_room", "")
    if has_cost and not journal.has_checked_budget:
        yield from journal.write("spend", "0")
        journal.has_checked_budget = True


def _ms_since(began: float) -> int:
    return round((time.monotonic() - began) * 1000)


def _cost_of(result: object, cost: Any) -> tuple[str | None, Exception | None]:
    """A mistake in working it out must not lose the result, which has been paid for."""
    try:
        return units.amount("cost", cost(result)) if callable(cost) else cost, None
    except Exception as error:
        return None, error


def _failure(journal: Journal, entry: Entry, error: Exception, took_ms: int) -> StepFailed:
    words, report = clip(storable(describe(error)), MAX_ERROR), journal.classify(error)
    kept = [line for line in report.fields.split("\n") if line.startswith(_REPLAYED_FIELDS)]
    detail = {"error": words, "outcome": report.outcome, "fields": "\n".join(kept)}
    if (data := data_of(error)) is not None:
        detail["data"] = data
    journal.note_failure(entry, detail, took_ms=took_ms)
    return Failure(entry.key, original=error, data=data).attach_to(StepFailed(entry.name, words))


def _replay(journal: Journal, entry: Entry, stored: StepRow) -> bytes:
    journal.effects.pass_step(int(stored.fields["attempt"]))
    if "failed" in stored.fields:
        journal.note_raised(entry)
        value = values.decode(stored.value)
        failure = Failure(entry.key, value["outcome"], value["fields"], data=value.get("data"))
        raise failure.attach_to(StepFailed(entry.name, value["error"]))
    return stored.value


def spawn(journal: Journal, call: Call[Any], sending: _Sending) -> Flow[str]:
    """The flow returns the subtask's id."""
    name = require_call("spawn", call)._template.name
    arguments = values.decode_arguments(call._payload)
    return _spawn(journal, journal.find("spawn", name, name, arguments), call, sending)


def with_stored_parents(journal: Journal, call: Call[Any]) -> Call[Any]:
    """`after` may name a call that was spawned under another id."""
    template = call._template
    if journal.spawned_as.keys().isdisjoint(template.after):
        return call
    after = dict.fromkeys(journal.spawned_as.get(id, id) for id in template.after)
    return Call(template.using({"after": list(after)}), call._payload, call.id)


def _spawn(journal: Journal, entry: Entry, call: Call[Any], sending: _Sending) -> Flow[str]:
    if not (stored := entry.stored):
        with sending(call) as final:
            stored = yield from _start(journal, entry, final)
    journal.effects.pass_step(int(stored.fields["attempt"]))
    journal.spawned_as[call.id] = stored.fields["task"]
    return stored.fields["task"]


def _start(journal: Journal, entry: Entry, call: Call[Any]) -> Flow[StepRow]:
    call = with_stored_parents(journal, call)
    if names := call._template.unknown_handlers:
        handlers = Published((yield from journal.read("handlers", names)))
        if not handlers.has_all_for(call._template):
            handlers = Published((yield from journal.read("handlers", [])))
        call = handlers.complete(call)
    if call._template.after:
        for id in (yield from journal.read("missing", call._template.after)):
            raise enqueue.unknown_parent(id)
    yield from journal.store_failures()
    while True:  # Its id may be that of a task whose erasure each try takes a step further.
        journal.activity.require_open()
        reply = yield from journal.write(
            "spawn", "", entry.key, entry.lines(), *enqueue.encode(call)
        )
        if "deadlock" in reply:
            raise InvalidState(
                f"after names task {reply['deadlock'].decode()}, which is a spawner of this "
                "subtask and may wait for it; use ctx.then for what is to follow a task"
            )
        if "row" in reply:
            journal.newly_spawned.add(entry.name)
            return StepRow.of(reply["row"])
