"""`ctx.step`, `ctx.spawn` and `ctx.changed`. Each checks its arguments and finds its stored call at
once, and returns the flow that carries it out."""

from __future__ import annotations

import json
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from rtq._attempts import reads, writes
from rtq._attempts.endings import Defer, Fatal
from rtq._attempts.reports import MAX_ERROR, MAX_TRACEBACK
from rtq._calls.calls import Call, require_call, signature_of
from rtq._calls.published import Published
from rtq._codec import values
from rtq._core import units
from rtq._core.errors import InvalidInput, InvalidState, StepFailed, Unstorable, path_of
from rtq._core.text import clip, clip_middle, describe, is_printable, storable
from rtq._replay.activity import Flow, Pause, Work, mapped
from rtq._replay.branches import enclosing_step
from rtq._replay.digests import digest, has_long_list
from rtq._replay.entries import Entry
from rtq._replay.failures import ReplayedFailure, data_of, related
from rtq._replay.journal import Journal
from rtq._replay.results import StepResult
from rtq._replay.safe_points import FULL_REDIS, FULL_REDIS_PAUSES
from rtq._store import enqueue
from rtq._store.step_rows import StepRow

# The fields of a report that are stored with a step's failure. The others are for breakers, which
# must not count the failure again in a replay.
_REPLAYED_FIELDS = ("fatal ", "delay_ms ", "approval ")
_UNCHANGEABLE = (str, bytes, int, float, bool, type(None))
_MAX_KEY = 512


class Unchanging(NamedTuple):
    """The values that a step must not change."""

    digests: Callable[[], tuple[str, ...] | None]
    """Returns a digest of each value, or None to skip the check."""
    describe_change: Callable[[Entry, int], str]


def check_name(option: str, name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= units.MAX_NAME and is_printable(name)):
        raise units.refuse(option, f"text of 1 to {units.MAX_NAME} printable characters", name)
    return str.__str__(name)


def check_key(key: object) -> str | None:
    """The key as JSON."""
    if key is None:
        return None
    is_text = isinstance(key, str) and 0 < len(key) <= _MAX_KEY
    is_number = isinstance(key, int | float) and not isinstance(key, bool) and abs(key) < 1e100
    if not (is_text or is_number):
        rule = f"a number, or text of 1 to {_MAX_KEY} characters such as str(row.id)"
        raise units.refuse("key", rule, key)
    return json.dumps(int(key) if isinstance(key, float) and key.is_integer() else key)


def _argument_of(function: Callable[..., Any] | None, position: int) -> str:
    with suppress(TypeError, ValueError, IndexError):  # A built-in may have no signature.
        parameter = list(signature_of(function).parameters.values())[position] if function else None
        if parameter and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            return f"argument `{parameter.name}`"
    return f"argument {position + 1}"


def step(
    journal: Journal,
    name: object,
    function: object,
    args: Sequence[object],
    key: object,
    returns: object,
    cost: object,
    found_as: str | None = None,
    watched: Unchanging | None = None,
) -> Flow[Any]:
    label, checked_key = check_name("a step's name", name), check_key(key)
    if not callable(function):
        rule = "a function, followed by its arguments, and not the result of calling it"
        raise units.refuse("what a step calls", rule, function)
    price = cost if cost is None or callable(cost) else units.amount("cost", cost)
    form = StepResult(label, function, returns)
    not_data = (InvalidInput,) if checked_key else ()  # A step with a key may take any argument.

    def arguments() -> tuple[str, ...] | None:
        with suppress(*not_data):
            return journal.digests.of_arguments(label, args)
        return None

    def whole(outer: str | None) -> str:
        with suppress(*not_data):
            return journal.digests.of_call("step", outer, label, args)
        return digest("keyed step", outer, label)

    is_large = partial(has_long_list, args)
    entry = journal.find("step", label, checked_key, arguments, whole, found_as, is_large)
    entry.name_argument = partial(_argument_of, function)
    may_change = (journal.facts.in_sandbox or not checked_key) and not all(
        type(each) in _UNCHANGEABLE for each in args
    )
    watched = watched or Unchanging(arguments if may_change else lambda: None, _describe_change)
    return _Step(journal, entry, partial(function, *args), watched, form, price).run()


def _describe_change(entry: Entry, position: int) -> str:
    return (
        f"the step {entry.name!r} changed its {entry.name_argument(position)}, and a replay would "
        "skip that change; let the step return the new value, or pass it a copy if it was "
        "another branch that made the change"
    )


@dataclass(slots=True)
class _Step:
    journal: Journal
    entry: Entry
    function: Callable[[], Any]
    watched: Unchanging
    form: StepResult
    cost: Any
    original: Exception | None = None
    cost_problem: Exception | None = None
    changed_argument: int | None = None

    def run(self) -> Flow[Any]:
        journal, entry = self.journal, self.entry
        row = yield from journal.perform(entry, self._make)
        stored = entry.stored
        # The build that changed an argument fails again. A later build may have fixed that, and
        # gets the stored result.
        if stored and stored.has("changed_argument") and stored.build == journal.build:
            self.changed_argument = int(row.fields["changed_argument"])
        if self.changed_argument is not None:
            journal.fail(self.watched.describe_change(entry, self.changed_argument))
        if self.cost_problem:
            problem = describe(self.cost_problem)
            raise Unstorable(f"the step {entry.name!r} is stored, but not its cost: {problem}")
        if "failed" in row.fields:
            raise self._failure(values.decode(row.value))
        return (yield from journal.fitting(entry, partial(self.form.decode, row.value)))

    def _make(self) -> Flow[StepRow]:
        journal, entry = self.journal, self.entry
        yield from journal.before_work(entry, has_cost=self.cost is not None)
        began, before = time.monotonic(), self.watched.digests()
        journal.running[entry.row_key], outer = entry, enclosing_step.set(entry.row_key)
        try:
            try:
                with journal.facts.around_step(entry.name):
                    result = yield Work(self.function, partial(journal.note_cancel, entry))
            except Exception as error:
                self.original = error
            finally:
                enclosing_step.reset(outer)
            self._note_changes(before)
            fields = {
                "took_ms": round((time.monotonic() - began) * 1000),
                "changed_argument": self.changed_argument,
            }
            if self.original:
                detail = self._detail(self.original)
                return (yield from journal.store_failure(entry, detail, fields))
            return (yield from self._store(result, fields))
        finally:
            journal.safe_points.end_step(entry)

    def _note_changes(self, before: tuple[str, ...] | None) -> None:
        if before is None:
            return
        try:
            after = self.watched.digests()
        except InvalidInput:  # The step has put a value that is not data into an argument.
            after = ()
        if after is not None and after != before:
            pairs = enumerate(zip(before, after, strict=False))
            self.changed_argument = next((at for at, (old, new) in pairs if old != new), 0)

    def _store(self, result: object, fields: dict[str, Any]) -> Flow[StepRow]:
        amount = None
        try:
            amount = units.amount("cost", self.cost(result)) if callable(self.cost) else self.cost
        except Exception as error:  # A bad cost function must not lose a result that is paid for.
            self.cost_problem = error
        try:
            encoded = self.form.encode(result)
        except InvalidInput as error:
            if amount:
                yield from self.journal.writer.write(writes.Spend(amount))
            raise Unstorable(*error.args) from None
        return (yield from self.journal.store(self.entry, encoded, fields | {"cost": amount}))

    def _detail(self, error: Exception) -> dict[str, Any]:
        """All that a replay will know of the error."""
        report, binding = self.journal.facts.classify(error), self.journal.safe_points.binding
        kept = [line for line in report.fields.split("\n") if line.startswith(_REPLAYED_FIELDS)]
        inner = error._types or () if isinstance(error, StepFailed) else ()
        within = [each for each, _ in related(error)]
        detail = {
            "error": clip(storable(describe(error)), MAX_ERROR),
            "outcome": report.outcome,
            "fields": "\n".join(kept),
            "types": [*map(path_of, type(error).__mro__[:-1]), *inner],
            "is_binding": isinstance(error, Fatal | Defer) or any(e in within for e in binding),
        }
        # The step's stored failure now stands for any Fatal or Defer inside it.
        binding[:] = [each for each in binding if each not in within]
        return detail if (data := data_of(error)) is None else detail | {"data": data}

    def _failure(self, detail: dict[str, Any]) -> StepFailed:
        failed = StepFailed(self.entry.name, detail["error"], detail.get("types"))
        if self.original:
            words = "".join(traceback.format_exception(self.original)).rstrip()
            failed.add_note(f"In the step:\n{clip_middle(words, MAX_TRACEBACK)}")
        if detail.get("is_binding"):
            self.journal.safe_points.binding.append(failed)
        failure = ReplayedFailure(self.entry, detail["outcome"], detail["fields"], self.original)
        failure.data = detail.get("data")
        return failure.attach_to(failed)


def spawn(
    journal: Journal, call: Call[Any], key: object, function: Callable[..., Any] | None
) -> Flow[str]:
    """The flow returns the subtask's id. `function` is the handler's, if it is known here."""
    name = require_call("spawn", call)._template.name
    args, kwargs = values.arguments_for_digest(call._payload)
    names = sorted(kwargs)
    given = [*args, *([each, kwargs[each]] for each in names)]
    entry = journal.find(
        *("spawn", name, check_key(key)),
        lambda: tuple(digest(each)[:16] for each in given),
        lambda outer: digest("spawn", outer, name, (args, kwargs)),
    )

    def name_argument(position: int) -> str:
        if len(args) <= position < len(given):
            return f"argument `{names[position - len(args)]}`"
        return _argument_of(function, position)

    def make() -> Flow[StepRow]:
        with journal.facts.sending(call) as final:
            return (yield from _start(journal, entry, final))

    def flow() -> Flow[str]:
        id = (yield from journal.perform(entry, make)).fields["task"]
        journal.stored_ids[call.id] = id
        return id

    entry.name_argument = name_argument
    return flow()


def with_stored_parents(stored_ids: dict[str, str], call: Call[Any]) -> Call[Any]:
    """`after` may name a call that an earlier attempt spawned or enqueued, under another id."""
    template = call._template
    if stored_ids.keys().isdisjoint(template.after):
        return call
    after = dict.fromkeys(stored_ids.get(id, id) for id in template.after)
    return Call(template.using({"after": list(after)}), call._payload, call.id)


def _start(journal: Journal, entry: Entry, call: Call[Any]) -> Flow[StepRow]:
    call = with_stored_parents(journal.stored_ids, call)
    if names := call._template.unknown_handlers:
        handlers = Published((yield from journal.writer.read(reads.ReadHandlers(names))))
        if not handlers.has_all_for(call._template):
            handlers = Published((yield from journal.writer.read(reads.ReadHandlers())))
        call = handlers.complete(call)
    if call._template.after:
        for id in (yield from journal.writer.read(reads.FindMissing(call._template.after))):
            raise enqueue.unknown_parent(id)
    pauses = iter(FULL_REDIS_PAUSES)
    # If a task with this id is still being erased, each try erases some more of it.
    while True:
        journal.activity.require_open()
        subtask: Sequence[Any] = enqueue.encode(call)
        write = writes.Spawn(entry.row_key, entry.lines(journal.build), *subtask)
        reply = yield from journal.writer.write(write)
        if "deadlock" in reply:
            raise InvalidState(
                f"after names task {reply['deadlock'].decode()}, which is a spawner of this "
                "subtask and may wait for it; use ctx.then for what is to follow a task"
            )
        if "row" in reply:
            return StepRow.of(reply["row"])
        if "redis_full" in reply:
            if (seconds := next(pauses, None)) is None:
                journal.safe_points.end_with(FULL_REDIS)
                yield from journal.safe_points.halt(entry)
            yield Pause(seconds)


def changed(journal: Journal, name: object) -> Flow[bool]:
    """The first call with a name decides, and is stored. Later ones only repeat its answer."""
    label = check_name("the name given to changed", name)
    scope = enclosing_step.get(), label
    if scope in journal.guards_made:
        return _same_answer(journal, label)
    journal.guards_made.add(scope)
    entry = journal.find("changed", label, None, tuple, lambda outer: digest("changed", *scope))

    def make() -> Flow[StepRow]:
        if label not in journal.guards:
            is_ahead = yield from journal.divergence.is_ahead(entry)
            journal.guards.setdefault(label, is_ahead)
        entry.is_inserted = not journal.guards[label]
        return (yield from journal.store(entry, values.pack(journal.guards[label]), {}))

    return mapped(journal.perform(entry, make), lambda row: bool(values.decode(row.value)))


def _same_answer(journal: Journal, name: str) -> Flow[bool]:
    branch = journal.activity.tree.here()
    branch.is_parked = True
    try:
        while name not in journal.guards:  # Another branch is deciding.
            yield Pause(0.005)
            journal.activity.require_open()
    finally:
        branch.is_parked = False
    return journal.guards[name]
