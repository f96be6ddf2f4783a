"""`ctx.step`. It checks its arguments and finds its stored call at once, and returns the flow that
carries it out."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from rtq._attempts import writes
from rtq._attempts.endings import AttemptEnded, Defer, Fatal
from rtq._attempts.reports import MAX_ERROR, MAX_TRACEBACK
from rtq._calls import step_options
from rtq._calls.calls import lines
from rtq._codec import values
from rtq._core import units
from rtq._core.errors import InvalidInput, InvalidStep, StepFailed, StepInDoubt, Unstorable, path_of
from rtq._core.text import clip, clip_middle, describe, storable
from rtq._core.tracebacks import traceback_of
from rtq._replay import inner_calls
from rtq._replay.activity import Flow, IsAsync, Work
from rtq._replay.alarms import Overdue
from rtq._replay.branches import enclosing_step
from rtq._replay.digests import digest, has_long_list
from rtq._replay.entries import Entry
from rtq._replay.failures import ReplayedFailure, data_of, related
from rtq._replay.idempotency import key_of
from rtq._replay.journal import Journal
from rtq._replay.naming import argument_of, check_key, check_name
from rtq._replay.results import StepResult
from rtq._replay.step_cost import Cost
from rtq._replay.step_needs import Needs
from rtq._replay.step_once import InDoubt, Once
from rtq._replay.step_retries import Retries
from rtq._replay.step_rules import Rule, TryEnd
from rtq._replay.step_start import start_try
from rtq._replay.step_timeout import Timeout
from rtq._replay.step_undo import OwnResult, Undo
from rtq._store.step_rows import StepRow

# The fields of a report that are stored with a step's failure. The others are for breakers, which
# must not count the failure again in a replay.
_REPLAYED_FIELDS = ("fatal ", "delay_ms ", "approval ")
_UNCHANGEABLE = (str, bytes, int, float, bool, type(None))
# `Retries` comes last, since it acts on what the others have made of a try's end.
_RULES: tuple[type[Rule], ...] = (Needs, Once, Undo, Cost, Timeout, Retries)


class Unchanging(NamedTuple):
    """The values that a step must not change."""

    digests: Callable[[], tuple[str, ...] | None]
    """Returns a digest of each value, or None to skip the check."""
    describe_change: Callable[[Entry, int], str]


def step(
    journal: Journal,
    name: object,
    function: object,
    args: Sequence[object],
    key: object,
    returns: object,
    options: Mapping[str, object],
    found_as: str | None = None,
    watched: Unchanging | None = None,
    own_result: OwnResult | None = None,
) -> Flow[Any]:
    """The last three are for integrations."""
    try:
        label, checked_key = check_name("a step's name", name), check_key(key)
        if not callable(function):
            rule = "a function, followed by its arguments, and not the result of calling it"
            raise units.refuse("what a step calls", rule, function)
        settings = step_options.check(options)
        form = StepResult(label, function, returns)
    except InvalidInput as error:
        raise InvalidStep(*error.args) from None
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
    entry.name_argument = partial(argument_of, function)
    may_change = (journal.facts.in_sandbox or not checked_key) and not all(
        type(each) in _UNCHANGEABLE for each in args
    )
    watched = watched or Unchanging(arguments if may_change else lambda: None, _describe_change)
    if entry.stored and entry.stored.has("once"):  # It holds even if a deploy drops the option.
        settings["once"] = 1
    if own_result:
        settings["own_result"] = own_result
    used = [each for each in _RULES if settings and not settings.keys().isdisjoint(each.options)]
    rules = [each(journal, entry, settings) for each in used]
    call: Callable[[], Any] = partial(function, *args)
    for each in rules:
        call = each.around(call)
    return _Step(journal, entry, call, watched, form, rules).run()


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
    rules: list[Rule]
    original: Exception | None = None
    changed_argument: int | None = None
    is_announced: bool = False
    """Redis has been asked to start the current try, so it must be told of its end."""
    has_begun: bool = False
    """Redis has admitted the current try."""

    def run(self) -> Flow[Any]:
        journal, entry = self.journal, self.entry
        may_repeat = any(isinstance(rule, Retries) for rule in self.rules)
        with journal.thread_calls.watching(entry) if may_repeat else nullcontext():
            row = yield from journal.perform(entry, self._make)
        stored = entry.stored
        # The build that changed an argument fails again. A later build may have fixed that, and
        # gets the stored result.
        if stored and stored.has("changed_argument") and stored.build == journal.build:
            self.changed_argument = int(row.fields["changed_argument"])
        if self.changed_argument is not None:
            journal.fail(self.watched.describe_change(entry, self.changed_argument))
        for rule in self.rules:
            rule.after_stored()
        if "failed" in row.fields:
            raise self._failure(values.decode(row.value))
        return (yield from journal.fitting(entry, partial(self.form.decode, row.value)))

    def _make(self) -> Flow[StepRow]:
        for rule in self.rules:
            yield from rule.prepare()
        if self.entry.row and "given" in self.entry.row.fields:
            return (yield from self._store_given(self.entry.row))
        newer_than = self.journal.races.last_number
        while True:
            terms = {name: term for rule in self.rules for name, term in rule.start_terms().items()}
            yield from self.journal.before_work(self.entry, will_ask=bool(terms))
            try:
                end = (yield from self._start(terms)) or (yield from self._try())
                if not end.tries_again:
                    return (yield from self._store(end))
                self.journal.text.void(self.entry.row_key)
                yield from self._end_try(end)
            except (asyncio.CancelledError, Overdue):
                if self.is_announced and not self.journal.activity.is_cut_short:
                    ending = {"outcome": "cancelled", "unstarted": None if self.has_begun else 1}
                    self.journal.writer.send(self._try_end(lines(ending)))
                raise
            finally:
                self.journal.safe_points.end_step(self.entry)
            if end.error:
                yield from inner_calls.prepare_replay(
                    self.journal, self.entry, end.error, newer_than
                )

    def _store_given(self, row: StepRow) -> Flow[StepRow]:
        """A person has given the result, so the function is not called, and nothing is charged."""
        yield from self.journal.before_work(self.entry, will_ask=True)
        given = yield from self.journal.downloads.load(row.value)
        try:
            end = TryEnd(result=self.form.from_person(given))
        except InvalidInput as error:
            self.journal.fail(f"{error}; resolve the step again, with a result that fits")
        for rule in self.rules:
            if isinstance(rule, Undo):
                rule.end_try(end)
        return (yield from self._store(end))

    def _start(self, terms: dict[str, object]) -> Flow[TryEnd | None]:
        """Returns None once the try may run. If it is refused, returns how the step ends."""
        self.is_announced, self.has_begun = bool(terms), False
        if not terms:
            return None
        terms["within"] = " ".join(self.entry.outer_keys()) or None
        reply = yield from start_try(self.journal, self.entry, terms)
        if "go" in reply:
            self.has_begun = True
            for rule in self.rules:
                rule.begin_try(reply)
            return None
        error = next(filter(None, (rule.error_for(reply) for rule in self.rules)), None)
        if error is None:  # The task has passed a limit.
            raise AttemptEnded
        report = self.journal.facts.classify(error)
        return TryEnd(error=error, report=report, is_final=isinstance(error, InDoubt))

    def _try(self) -> Flow[TryEnd]:
        journal, entry, end = self.journal, self.entry, TryEnd()
        began, before = time.monotonic(), self.watched.digests()
        entry.tries += 1
        journal.running[entry.row_key], outer = entry, enclosing_step.set(entry.row_key)
        try:
            with journal.facts.around_step(entry.name):
                end.result = yield Work(self.function, partial(journal.note_cancel, entry))
        except Exception as error:
            end.error, end.report = error, journal.facts.classify(error)
        finally:
            enclosing_step.reset(outer)
        self._note_changes(before)
        end.row["took_ms"] = round((time.monotonic() - began) * 1000)
        end.row["changed_argument"] = self.changed_argument
        for rule in self.rules:
            yield from rule.examine(end)
        for rule in self.rules:
            rule.end_try(end)
        return end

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

    def _store(self, end: TryEnd) -> Flow[StepRow]:
        """End the step, and with it the try."""
        journal, entry = self.journal, self.entry
        if end.error:
            # Beside other steps, its text stays open, since those may complete before its failure
            # escapes. It would then run again.
            if not (journal.is_concurrent or entry.outer):
                journal.text.close(entry.row_key)
            self.original, detail = end.error, self._detail(end)
            return (yield from journal.store_failure(entry, detail, end.row, self._ending(end)))
        try:
            within_limit = journal.facts.vault.within_limit
            encoded, more = within_limit(self.form.encode, end.result), dict[str, Any]()
            # A rule may copy `encoded`, so let a large result be freed first. The driver of this
            # flow holds it until the next request, and this one is answered at once.
            end.result = None
            yield IsAsync()
            for rule in self.rules:
                more |= within_limit(rule.beside_result, encoded)
        except InvalidInput as error:
            if self.is_announced:
                yield from self._end_try(end)
            raise Unstorable(*error.args) from None
        journal.text.keep(entry.row_key)
        return (yield from journal.store(entry, encoded, end.row, self._ending(end), **more))

    def _end_try(self, end: TryEnd) -> Flow[None]:
        """End the try, and leave the step without a result."""
        value = values.pack(self._detail(end)) if end.error else b""
        write = self._try_end(self._ending(end) or "", value, **end.row)
        yield from self.journal.writer.write(write)

    def _try_end(self, ending: str, value: bytes = b"", **row: object) -> writes.EndTry:
        fields = self.entry.lines(self.journal.build, **row)
        return writes.EndTry(self.entry.row_key, fields, value, ending)

    def _ending(self, end: TryEnd) -> str | None:
        """What the Lua's rules are told of the try's end, if it concerns them."""
        if not (self.is_announced or end.terms):
            return None
        outcome, fields = (
            (end.report.outcome, end.report.fields) if end.report else ("completed", "")
        )
        return f"{fields}\n{lines({'outcome': outcome} | end.terms)}"

    def _detail(self, end: TryEnd) -> dict[str, Any]:
        """All that a replay will know of the error."""
        error, report, binding = end.error, end.report, self.journal.safe_points.binding
        assert error
        assert report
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
        if isinstance(error, InDoubt):
            detail |= {"error": str(error), "types": [path_of(StepInDoubt)], "in_doubt": True}
        if end.is_final:
            detail |= {"is_final": True, "failures": end.terms.get("failures", 0)}
        # The step's stored failure now stands for any Fatal or Defer inside it.
        binding[:] = [each for each in binding if each not in within]
        return detail if (data := data_of(error)) is None else detail | {"data": data}

    def _failure(self, detail: dict[str, Any]) -> StepFailed:
        kind = StepInDoubt if "in_doubt" in detail else StepFailed
        failed = kind(self.entry.name, detail["error"], detail.get("types"))
        if isinstance(failed, StepInDoubt):
            key = key_of(self.entry, self.journal.facts.namespace, self.journal.task)
            failed.idempotency_key, self.original = key, None
        if self.original:
            words = traceback_of(self.original, self.original.__traceback__).rstrip()
            failed.add_note(f"In the step:\n{clip_middle(words, MAX_TRACEBACK)}")
        if detail.get("is_binding"):
            self.journal.safe_points.binding.append(failed)
        failure = ReplayedFailure(self.entry, detail["outcome"], detail["fields"], self.original)
        failure.data, failure.is_final = detail.get("data"), "is_final" in detail
        failure.failures = detail.get("failures", 0)
        return failure.attach_to(failed)
