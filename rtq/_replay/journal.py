"""An attempt's view of its task's stored calls: finding them, and adding to them."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar

from rtq._attempts import writes
from rtq._attempts.endings import AttemptEnded, Fatal
from rtq._attempts.messages import Ask, Message
from rtq._attempts.reports import Report
from rtq._calls.calls import Call
from rtq._calls.options import DEFAULT_MAX_STEPS
from rtq._codec import values
from rtq._codec.annotations import NoLongerFits
from rtq._codec.errors import Unreadable
from rtq._codec.vault import Vault
from rtq._connections.ops import text
from rtq._core.errors import InvalidState
from rtq._models.tasks import CANCELLED_CALL
from rtq._replay import digests, failures
from rtq._replay.activity import Activity, Flow, IsAsync, Pause
from rtq._replay.branches import Place, Tree, enclosing_step, origin
from rtq._replay.divergence import Divergence, hold_for_misfit
from rtq._replay.downloads import Downloads, report_of
from rtq._replay.effects import Effects
from rtq._replay.entries import EFFECTS, Alias, Entry, Identity, Record, compact
from rtq._replay.escapes import Escapes
from rtq._replay.matching import Matcher
from rtq._replay.overspending import Overspending
from rtq._replay.races import Races
from rtq._replay.safe_points import PAUSE_SECONDS, SafePoints
from rtq._replay.step_line import StepLine
from rtq._replay.step_text import StepText
from rtq._replay.suspension import Suspension
from rtq._replay.thread_calls import ThreadCalls
from rtq._replay.writer import Writer
from rtq._store.step_rows import StepRow

T = TypeVar("T")

# Two identical calls of these kinds may get different results, so a replay must know their order.
# Identical spawns, and waits for the same tasks, are interchangeable.
_HOW_TO_TELL_APART = {
    "step": "name them apart, or give each its own key",
    "ask": "give each its own wording, `about` or key",
    "receive": "give each its own signal",
    "sleep": "give each its own name=",
}
_ORDER_FIELDS = ("number", "after", "ended_at")
_CANCELLED = {"error": CANCELLED_CALL, "outcome": "error", "fields": ""}


class AttemptFacts(NamedTuple):
    id: str
    namespace: str
    ask: Ask
    tell: Callable[[Message], None]
    attempt: int
    handler: str
    build: str
    vault: Vault
    in_sandbox: bool
    began_at: float
    classify: Callable[[BaseException], Report]
    lane: bytes
    classify_in: Callable[[BaseException, bytes], Report]
    """Like `classify`, for an attempt in another lane."""
    around_step: Callable[[str], AbstractContextManager[object]]
    sending: Callable[[Call[Any]], AbstractContextManager[Call[Any]]]
    """This and `around_step` run the app's hooks."""

    def lane_with(self, needs: Iterable[str]) -> bytes:
        """The attempt's lane, with other needs."""
        return b" ".join([*self.lane.split(b" ")[:3], *map(str.encode, needs)])


class Journal:
    def __init__(
        self,
        facts: AttemptFacts,
        tree: Tree,
        effects: Effects,
        stored_ids: dict[str, str],
        binding: list[BaseException],
        task: dict[str, str],
        records: Iterable[Record],
    ) -> None:
        """`task` is the task's record, and `records` are its stored calls."""
        self.facts, self.handler, self.build = facts, facts.handler, facts.build
        self.effects, self.task = effects, task
        self.stored_ids = stored_ids
        """The id of each spawned or enqueued call's task. A call gets a new id at each replay."""
        self.activity = activity = Activity(tree)
        self.safe_points = safe_points = SafePoints(facts.ask, activity, binding)
        self.running = safe_points.running
        room = int(task.get("step_room", DEFAULT_MAX_STEPS))  # Each write's reply updates it.
        self.writer = writer = Writer(facts.ask, activity, safe_points, room, facts.began_at)
        self.matcher = Matcher(records)
        self.digests = digests.Digests()
        self.divergence = Divergence(
            activity, safe_points, writer, self.matcher, facts.handler, facts.build, task
        )
        self.downloads = Downloads(facts.vault, self.matcher.records.values())
        self.escapes = Escapes()
        self.races = Races(activity, self.matcher)
        self.suspension = Suspension(
            activity, safe_points, writer, may_wait_in_place=not facts.in_sandbox
        )
        self.line = StepLine(facts.ask, activity, self.suspension)
        self.text = StepText(facts.ask, facts.tell)
        self.overspending = Overspending(safe_points, tree)
        self.thread_calls = ThreadCalls()
        self.is_concurrent = False
        self.open_waits: set[Entry] = set()
        self.guards: dict[str, bool] = {
            each.identity.name: each.row.result()
            for each in self.matcher.records.values()
            if each.identity.kind == "changed" and each.row and not each.has("failed")
        }
        """What `ctx.changed` has answered for each name."""
        self.guards_made: set[tuple[str | None, str]] = set()
        self.fatal: Fatal | None = None
        self.on_replay_inside: list[Callable[[set[str]], None]] = []
        """For integrations that count calls themselves. Each gets `replay_inside`'s row keys."""
        self._inner_keys: dict[str, set[str]] = {}
        """For each step that has calls inside it: their row keys."""
        self._places: dict[Identity, Place] = {}
        self._new_calls: dict[str | None, list[str]] = {}
        """For each enclosing step: the new calls that its branch has made since its last match."""

    # Finding a call

    def find(
        self,
        kind: str,
        name: str,
        key: str | None,
        arguments: Callable[[], tuple[str, ...] | None],
        digest: Callable[[str | None], str],
        found_as: str | None = None,
        is_large: Callable[[], bool] = lambda: False,
    ) -> Entry:
        """Match a call. Identical calls are told apart by their order, so an async call comes here
        when it is made, and not when it is awaited.

        `arguments` returns a digest of each argument. `digest` returns one of the whole call, given
        its enclosing step. They are functions because a stored call with a key needs neither.
        `found_as` replaces the name of a call with a key, so that its shown name may change.
        """
        self._require_usable(kind)
        outer, place = enclosing_step.get(), self.activity.tree.place()
        whole, is_from_thread = partial(digest, outer), not outer and origin.get() is None
        digested = None if key is not None and kind != "ask" else arguments()
        identity = Identity(outer, kind, name if found_as is None else found_as, key, digested, 0)
        with self.matcher.lock:
            if is_from_thread and (offer := self.thread_calls.take(identity)):
                entry = Entry(name, offer.entry.identity, offer.entry.row_key, offer.record)
            else:
                self._require_order(identity, name, place)
                entry = self._entry_for(name, identity, arguments, whole, is_large)
            if is_from_thread and kind in EFFECTS:
                self.thread_calls.note(entry)
        entry.place, entry.outer = place, self.step_around_caller()
        entry.handling, entry.is_beside = (
            _chain_of(sys.exception()),
            bool(entry.outer and not outer),
        )
        if outer and entry.outer:
            entry.outer.has_inner_calls = True
            self._inner_keys.setdefault(entry.outer.row_key, set()).add(entry.row_key)
        return entry

    def step_around_caller(self) -> Entry | None:
        """The running step that the caller is inside. For a thread that a step has started, which
        does not inherit its context variables, this is a guess."""
        if (outer := enclosing_step.get()) or origin.get():
            return self.running.get(outer or "")
        beside = [each for each in [*self.running.values()] if not each.place.branch.is_thread]
        return beside[-1] if beside else None

    def _entry_for(
        self,
        name: str,
        identity: Identity,
        arguments: Callable[[], tuple[str, ...] | None],
        whole: Callable[[], str],
        is_large: Callable[[], bool],
    ) -> Entry:
        key = identity.key
        identity, record = self._match(identity, arguments, whole)
        if not record:
            # Digesting a whole conversation is slow, and a call with a key does not need it.
            own = digests.digest(identity) if key and is_large() else whole()
            return Entry(name, identity, self.matcher.new_row_key(own, identity), None)
        entry = Entry(name, identity, record.row_key, None)
        self.divergence.take(entry, record)
        if key and not record.current.key:  # From now on, its arguments may change.
            self.writer.amend(record, also=compact(Alias(identity)))
        return entry

    def replay_inside(self, step: Entry, records: list[Record]) -> None:
        """From now on, match the calls inside this step to `records`, as a new attempt would."""
        inside = self._made_inside(step.row_key) | {each.row_key for each in records}
        steps = inside | {step.row_key}
        with self.matcher.lock:
            self.matcher.replay_inside(steps, inside, records)
            self._places = {i: at for i, at in self._places.items() if i.outer not in steps}
        self.races.replay(inside)
        self.guards_made -= {each for each in self.guards_made.copy() if each[0] in steps}
        for key in steps:
            self._new_calls.pop(key, None)
            del step.place.branch.children[key]
        for notify in self.on_replay_inside:
            notify(steps)

    def _made_inside(self, row_key: str) -> set[str]:
        keys = self._inner_keys.pop(row_key, set())
        return keys.union(*map(self._made_inside, keys))

    def _require_usable(self, kind: str) -> None:
        self.activity.require_open()
        if enclosing_step.get() and kind not in ("step", "changed"):
            raise InvalidState(
                f"a step's function cannot {kind.replace('result', 'wait')}, "
                "since it does not run in a replay; do that in the handler"
            )
        if self.fatal:
            raise self.fatal

    def _match(
        self,
        identity: Identity,
        arguments: Callable[[], tuple[str, ...] | None],
        whole: Callable[[], str],
    ) -> tuple[Identity, Record | None]:
        if not identity.key:
            return self.matcher.match_arguments(identity, whole)
        identity, record = self.matcher.match_key(identity)
        if record and record.row:
            return identity, record
        identity = identity._replace(arguments=arguments())
        if record or not self.matcher.has_unkeyed(identity):
            return identity, record
        return self.matcher.match_arguments(identity, whole)

    def _require_order(self, identity: Identity, name: str, place: Place) -> None:
        if identity.kind not in _HOW_TO_TELL_APART:
            return
        earlier, self._places[identity] = self._places.get(identity), place
        if earlier and not place.always_follows(earlier):
            fix = _HOW_TO_TELL_APART[identity.kind]
            self.fail(
                f"concurrent branches each have a {identity.kind} {name!r}, which a replay could "
                f"not tell apart; {fix}"
            )

    # Making a call

    def perform(self, entry: Entry, make: Callable[[], Flow[StepRow]]) -> Flow[StepRow]:
        """Carry out any call, and return its row. `make` is run unless its result is stored."""
        entry.is_async = yield IsAsync()
        self._begin(entry)
        branch = entry.place.branch
        try:
            if entry.stored is None:
                yield from self.divergence.admit(entry)
            entry.is_admitted = True
            self._move_mark(entry)
            row = entry.row
            if row and "cancelled" in row.fields:
                yield from self.divergence.await_cancel(entry, int(row.fields["cancelled"]) / 1000)
                self.writer.forget([entry])
                row = None if "failed" in row.fields else row
            if not (row and row.has_ended):
                yield from self.safe_points.before_new_call(entry)
                row = yield from make()
            else:
                yield from self.races.let_timers_fire(entry)
            entry.has_completed = "failed" not in row.fields
            row = yield from self.races.wait_for_earlier(entry, row, self.downloads)
        except Unreadable as error:  # The handler must not take this for the call's own failure.
            self.safe_points.end_with(report_of(error))
            return (yield from self.safe_points.halt(entry))
        except asyncio.CancelledError:
            self.note_cancel(entry)
            raise
        except AttemptEnded:
            if self.safe_points.is_revoked:
                yield from self.safe_points.halt(entry)
            if not self.activity.is_closed:  # `kill_after` is unwinding the handler.
                self.activity.cut_short()
            raise
        finally:
            branch.open_calls -= 1
            self.open_waits.discard(entry)
        self.effects.pass_step(int(row.fields.get("attempt", self.facts.attempt)))
        if entry.outer and "number" in row.fields:
            entry.outer.note_inside(row.number)
        if "failed" in row.fields:
            self.escapes.note_failure(entry, self.activity.tree.place())
            self.activity.tree.note_failure(branch)
        return row

    def fitting(self, entry: Entry, rebuild: Callable[[], T]) -> Flow[T]:
        """Rebuild a stored value. If it no longer fits its annotation, the task is held."""
        try:
            return self.facts.vault.within_limit(rebuild)
        except NoLongerFits as error:
            self.safe_points.end_with(hold_for_misfit(self.handler, error))
        return (yield from self.safe_points.halt(entry))

    def _begin(self, entry: Entry) -> None:
        tree = self.activity.tree
        entry.place = Place(tree.here(), entry.place.at)
        entry.began_at, branch = time.monotonic(), entry.place.branch
        branch.calls, branch.open_calls = branch.calls + 1, branch.open_calls + 1
        self.activity.calls += 1
        self.is_concurrent |= branch is not tree.root
        for each in branch.line():
            entry.handling += _chain_of(each.handling)
        self.escapes.note_call(entry)
        if entry.kind not in ("step", "spawn", "changed"):
            self.open_waits.add(entry)

    def _move_mark(self, entry: Entry) -> None:
        inside = entry.outer if entry.identity.outer else None
        own_branch = inside.place.branch if inside else self.activity.tree.root
        outer = entry.identity.outer
        if entry.place.branch is not own_branch:
            return
        if not entry.stored:
            self._new_calls.setdefault(outer, []).append(entry.row_key)
            return
        self.matcher.move_mark(outer, entry.stored)
        # The new calls come before this one in the handler, but are stored after it. Flag them, so
        # that they do not move the mark past it in a replay.
        for row_key in self._new_calls.pop(outer, ()):
            self.writer.send_later(writes.AmendCall(row_key, "inserted 1"))

    def before_work(self, entry: Entry, *, will_ask: bool) -> Flow[None]:
        """Returns once a step may start: earlier writes are stored, and the claim is valid.

        If the step `will_ask` Redis to start its try, that write checks the claim instead.
        """
        while (
            self.running
            and self.writer.room <= len(self.running)
            and entry.can_pause
            and not entry.outer
        ):
            yield Pause(PAUSE_SECONDS)  # The steps in flight may use up `max_steps`.
            self.activity.require_open()
        yield from self.writer.flush()
        if self.writer.room <= 0 or not (will_ask or self.writer.is_in_contact):
            yield from self.writer.write(writes.RequireRoom(entry.row_key, entry.lines(self.build)))
        yield from self.safe_points.before_new_call(entry)

    def store(
        self,
        entry: Entry,
        value: bytes,
        fields: dict[str, Any],
        ending: str | None = None,
        **more: Any,
    ) -> Flow[StepRow]:
        """`ending` and `more` are the further fields of `writes.StoreResult`."""
        answer = self.writer.send(self._result(entry, value, fields, ending, **more))
        self.safe_points.end_step(entry)
        reply = yield from self.writer.answer(answer)
        if "due" in reply:  # Other branches may have waited for what the try held.
            self.suspension.wake(map(text, reply["due"]))
        known = {name: text(reply[name]) for name in _ORDER_FIELDS if name in reply}
        return StepRow(known | ({"failed": "1"} if "failed" in fields else {}), value)

    def store_failure(
        self,
        entry: Entry,
        detail: dict[str, Any],
        fields: dict[str, Any],
        ending: str | None = None,
    ) -> Flow[StepRow]:
        value, fields = values.pack(detail), fields | {"failed": 1}
        may_end_a_race = not self.activity.tree.is_alone(entry.place.branch, entry.identity.outer)
        if ending or may_end_a_race:
            return (yield from self.store(entry, value, fields, ending))
        # Most failures escape at once and are forgotten, so store this only if the handler goes on.
        self.writer.send_later(self._result(entry, value, fields, None))
        return StepRow({"failed": "1"}, value)

    def _result(
        self, entry: Entry, value: bytes, fields: dict[str, Any], ending: str | None, **more: Any
    ) -> writes.StoreResult:
        is_completed_step = entry.kind == "step" and "failed" not in fields
        if self.effects.emits_before_steps is not None and is_completed_step:
            fields = fields | {"emits": self.effects.own_emits}
        return writes.StoreResult(
            entry.row_key, entry.lines(self.build, **fields), value, ending, **more
        )

    def note_cancel(self, entry: Entry) -> bool:
        """The call's branch is being cancelled. Returns whether a step is still to finish."""
        tree, task = self.activity.tree, asyncio.current_task()
        if self.activity.is_cut_short:
            return False
        for_a_failure = tree.is_cancelled_for_a_failure(entry.place.branch)
        is_unwinding = self.activity.is_suspended or self.activity.is_closed
        is_news = entry.is_admitted and not (entry.is_cancelled or is_unwinding)
        if is_news and task and task.cancelling():
            entry.is_cancelled = True
            took_ms = round((time.monotonic() - entry.began_at) * 1000)
            self.escapes.note_cancel(entry, tree.place(), for_a_failure=for_a_failure)
            if not (entry.stored and entry.stored.has("cancelled")):
                fields = entry.lines(self.build, failed=1, cancelled=took_ms, took_ms=took_ms)
                failure = values.pack(_CANCELLED)
                self.writer.send_later(writes.CancelCall(entry.row_key, fields, failure))
        return for_a_failure

    def save_effects(self, *, always: bool = False) -> None:
        if always or self.effects.has_news:
            self.text.keep(None)
            self.writer.send(writes.SaveEffects(self.stored_effects()))

    def stored_effects(self) -> bytes:
        return self.effects.to_store(self.facts.attempt, is_concurrent=self.is_concurrent)

    def fail(self, problem: str) -> NoReturn:
        """Fail the task. Catching the error does not help."""
        self.fatal = self.fatal or Fatal(problem)
        raise self.fatal


def _chain_of(error: BaseException | None) -> list[BaseException]:
    return [each for each, _ in failures.related(error)]
