"""Deciding about a call that matches nothing stored: it runs, or the task is held for a fix.

"The exact rule" in docs/contributing/replay.md defines the terms: met, mark, new and blocked.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rtq._attempts import writes
from rtq._attempts.reports import Report, failure_report
from rtq._codec.annotations import NoLongerFits
from rtq._replay import pairing
from rtq._replay.activity import Activity, Flow, Pause
from rtq._replay.branches import Branch, enclosing_step
from rtq._replay.digests import digest
from rtq._replay.entries import Alias, Entry, Identity, Record, compact
from rtq._replay.matching import Matcher
from rtq._replay.safe_points import SafePoints
from rtq._replay.writer import Writer

QUIET_SECONDS = 10.0
"""How long a blocked call waits for branches that make no call."""
_FIRST_PAUSE_SECONDS, _LAST_PAUSE_SECONDS = 0.001, 0.1
_SIGN_OF_LIFE_SECONDS = 0.5


@dataclass(eq=False)
class _Blocked:
    entry: Entry
    find_blockers: Callable[[Entry], Iterator[Record]]
    is_decided: bool = False


def token_of(entry: Entry) -> str:
    """A short name for a call, which is the same in a replay."""
    return digest(entry.identity.for_lookup())[:12]


def hold_for_misfit(handler: str, error: NoLongerFits) -> Report:
    """`--reuse` and `--as-new` are not offered: the value cannot be rebuilt, or safely redone."""
    problem = f"A stored value no longer fits its annotation: {error}."
    return failure_report("held", problem, cause=digest(handler, str(error))[:12])


class Divergence:
    def __init__(
        self,
        activity: Activity,
        safe_points: SafePoints,
        writer: Writer,
        matcher: Matcher,
        handler: str,
        build: str,
        record: dict[str, str],
    ) -> None:
        """`record` is the task's record, which has any choice that a person has made."""
        self._activity, self._tree, self._safe_points = activity, activity.tree, safe_points
        self._writer, self._matcher, self._handler, self._build = writer, matcher, handler, build
        self._choice, self._cause = record.get("choice"), record.get("fix_cause")
        self._held_call = record.get("fix_call")
        self._runs_again = set(record.get("runs_again", "").split())
        self._is_choosing = False
        self._blocked: dict[Entry, _Blocked] = {}
        self._given_up: list[_Blocked] = []
        """Calls that the handler cancelled while they were blocked."""
        self._borrowers: dict[Record, Identity] = {}
        self._ignores_siblings = False
        self._next_look_at = self._next_sign_at = 0.0

    def take(self, entry: Entry, record: Record) -> None:
        """Match the call to this stored call."""
        entry.stored, entry.row_key = record, record.row_key
        self._matcher.meet(record, entry.identity)
        if record.has("replaces"):  # It was asked in these words twice, so it is no rewording.
            self._writer.amend(record, replaces="")
        if entry.kind == "ask" and record.is_released:  # The code has been rolled back.
            for later in list(self._matcher.after_mark(None)):
                if later.has("replaces") and not later.has("ended_at"):
                    self._release(later)

    def admit(self, entry: Entry) -> Flow[None]:
        """Returns once a new call may run, or has been given a stored call as `entry.stored`."""
        if lent := self._matcher.lent_away(entry.identity):
            yield from self._doubt_reuse(entry, lent)
        with self._matcher.lock:
            if entry.kind == "changed" or not self._matcher.has_unmet():
                return
        if not (self._runs_again and token_of(entry) in self._runs_again):
            yield from self._wait(_Blocked(entry, self._blockers))
        with self._matcher.lock:
            if entry.stored is None:
                entry.is_inserted |= entry.kind == "sleep" and any(self._matcher.blockers(entry))
                if earlier := self._matcher.earlier_question(entry):
                    entry.replaces = True
                    self._release(earlier)

    def is_ahead(self, guard: Entry) -> Flow[bool]:
        """For `ctx.changed`: has the handler passed all that other builds have stored?"""
        blocked = _Blocked(guard, self._stored_by_other_builds)
        yield from self._wait(blocked)
        return not blocked.is_decided

    def wait_for_others(self, is_needed: Callable[[], bool]) -> Flow[None]:
        """Wait while `is_needed()`, as a blocked call does, so other branches can catch up."""
        entry = Entry("", Identity(enclosing_step.get(), "changed", "", None, (), 0), "", None)
        entry.place, entry.is_async = self._tree.place(), True
        entry.outer = self._safe_points.running.get(enclosing_step.get() or "")
        own = Record("", None, 0, entry.identity, entry.place.branch.path)
        return self._wait(_Blocked(entry, lambda _: iter([own] * is_needed())))

    def await_cancel(self, entry: Entry, took: float) -> Flow[None]:
        """An earlier attempt cancelled this call after `took` seconds, and went on without it.

        Returns only if a person has chosen to let the call go ahead.
        """
        deadline = time.monotonic() + 2 * took + QUIET_SECONDS
        while time.monotonic() < deadline and entry.can_pause:
            self._activity.changed_at = time.monotonic()  # So blocked calls keep waiting.
            yield Pause(_LAST_PAUSE_SECONDS)
            yield from self._safe_points.halt_if_ending(entry)
        cause = self._cause_of("not cancelled", entry.name)
        if not self._may_choose(cause):
            problem = (
                f"An earlier attempt cancelled the {entry.stored} and went on without it, "
                "but the handler no longer cancels it."
            )
            self._safe_points.end_with(_hold(problem, cause, token_of(entry)))
            yield from self._safe_points.halt_if_ending(entry)

    def check_given_up(self) -> None:
        """Hold the task if the handler cancelled a call, as at a timeout, that is still blocked."""
        with self._matcher.lock:
            if stuck := [each for each in self._given_up if any(self._left_for(each))]:
                self._safe_points.end_with(self._explain(stuck)[1])

    def _doubt_reuse(self, entry: Entry, lent: Record) -> Flow[None]:
        """`--reuse` gave a stored call to one of another name, and now a new call has the old name.

        If that other call was in fact inserted, going on would repeat the stored one.
        """
        borrower = self._borrowers.get(lent, lent.current)
        said = f"The stored {lent} was reused for {borrower.name!r}, but the handler"
        if lent.identity.for_lookup() == entry.identity.for_lookup():
            self._writer.amend(lent, also="")
            cause = self._cause_of(borrower.kind, entry.kind, borrower.name, entry.identity.name)
            words = f"still makes that call too. If {borrower.name!r} was inserted, use --as-new."
            self._safe_points.end_with(_hold(f"{said} {words}", cause, token_of(entry)))
        else:
            cause = self._cause_of("reused", borrower.name, entry.identity.name)
            choice = self._choice if cause == self._cause else None
            if choice == "as_new":
                self._release(lent)
                return
            ending = _hold(
                f"{said} also called the {entry}, which may be it.", cause, token_of(entry)
            )
            if choice:  # The other call already has the result, so the handler must start again.
                self._writer.amend(lent, also=compact(Alias(entry.identity)))
                ending = failure_report("interrupted", "a reused call changed hands", uncharged=1)
            self._safe_points.end_with(ending)
        yield from self._safe_points.halt(entry)

    def _blockers(self, entry: Entry) -> Iterator[Record]:
        for record in self._matcher.blockers(entry):
            # With the code unchanged, a new sleep is a polling loop that goes round once more.
            if not (entry.kind == "sleep" and record.build == self._build):
                yield record
        earlier = self._matcher.earlier_question(entry)
        if earlier and (earlier.has("replaces") or pairing.is_variant(entry, earlier, self._build)):
            yield earlier

    def _stored_by_other_builds(self, guard: Entry) -> Iterator[Record]:
        unmet = self._matcher.after_mark(guard.identity.outer)
        return (each for each in unmet if each.build != self._build)

    def _left_for(self, blocked: _Blocked) -> Iterator[Record]:
        entry = blocked.entry
        for record in blocked.find_blockers(entry):
            # A sync call on an event loop keeps its siblings from running, so it cannot wait.
            is_ignored = self._ignores_siblings or not entry.can_pause
            is_ignored = is_ignored or self._had_no_chance(record)
            if not (is_ignored and self._is_by_sibling(record, entry.place.branch)):
                yield record

    def _had_no_chance(self, record: Record) -> bool:
        """Was the branch that stored this call cancelled before it reached the call again? That
        happens to a loop in the background."""
        is_cancelled = record.branch in self._tree.cancelled_paths
        return is_cancelled and not self._given_up

    def _is_by_sibling(self, record: Record, branch: Branch) -> bool:
        if record.branch is None or any(each.path == record.branch for each in branch.line()):
            return False
        if record.branch.startswith("t") and "." not in record.branch:
            # A pool gives its items to any thread, and an idle thread looks as busy as any other.
            thread = self._tree.threads.get(record.branch)
            return thread is not None and not thread.calls and not thread.has_ended
        return True

    def _wait(self, blocked: _Blocked) -> Flow[None]:
        entry, branch, pause = blocked.entry, blocked.entry.place.branch, _FIRST_PAUSE_SECONDS
        if self._is_free(blocked):
            return
        self._blocked[entry], branch.is_parked = blocked, True
        try:
            while not self._is_free(blocked):
                if entry.can_pause and not self._tree.is_alone(branch, entry.identity.outer):
                    changes = self._activity.changes
                    yield Pause(pause)
                    self._give_sign_of_life()
                    pause = min(2 * pause, _LAST_PAUSE_SECONDS)
                    if changes == self._activity.changes and time.monotonic() > self._next_look_at:
                        self._decide_if_quiet(entry)
                else:
                    self._decide([blocked])
                yield from self._safe_points.halt_if_ending(entry)
        except asyncio.CancelledError:
            is_unwinding = self._tree.is_cancelled_for_a_failure(branch)
            if not (is_unwinding or self._activity.has_stopped or entry.kind == "changed"):
                self._given_up.append(blocked)
            raise
        finally:
            del self._blocked[entry]
            branch.is_parked = False

    def _give_sign_of_life(self) -> None:
        """The time that a call is blocked must not count towards a timeout or a stall."""
        if time.monotonic() > self._next_sign_at and not self._safe_points.running:
            self._next_sign_at = time.monotonic() + _SIGN_OF_LIFE_SECONDS
            self._writer.send(writes.PollWaits(is_resting=True))

    def _is_free(self, blocked: _Blocked) -> bool:
        with self._matcher.lock:
            return blocked.is_decided or not any(self._left_for(blocked))

    def _decide_if_quiet(self, entry: Entry) -> None:
        """Decide about all the blocked calls beside this one, unless a branch may yet free them."""
        with self._matcher.lock:
            began, outer = time.monotonic(), entry.identity.outer
            waiting = [b for b in list(self._blocked.values()) if b.entry.identity.outer == outer]
            if not any(map(self._is_free, waiting)):
                self._decide_by_branches(waiting, entry)
            # Thousands of blocked calls may ask for this check, so cap it at 20% of the time.
            self._next_look_at = time.monotonic() + 4 * (time.monotonic() - began)

    def _decide_by_branches(self, waiting: list[_Blocked], entry: Entry) -> None:
        outer = entry.outer if entry.identity.outer else None
        live = [outer.place.branch if outer else self._tree.root]
        live += self._tree.live_tasks(entry.identity.outer)
        parents = {each.parent for each in live}
        unparked = [each for each in live if not each.is_parked]
        # A parent is most likely awaiting its children, but nothing says so for certain.
        busy = [each for each in unparked if each not in parents]
        threads = [each for each in self._tree.threads.values() if not each.has_ended]
        if time.monotonic() - self._activity.changed_at >= QUIET_SECONDS:
            is_outside = any(not each.open_calls for each in (*busy, *threads))
            if is_outside and not self._ignores_siblings:
                self._ignores_siblings = True
            else:
                self._decide(waiting)
        elif not (busy or threads) and (not unparked or any(map(self._has_own_blocker, waiting))):
            self._decide(waiting)

    def _has_own_blocker(self, blocked: _Blocked) -> bool:
        path = blocked.entry.place.branch.path
        return any(each.branch == path for each in self._left_for(blocked))

    def _decide(self, waiting: list[_Blocked]) -> None:
        """No other branch will meet the blockers. So apply a person's choice, or hold the task."""
        with self._matcher.lock:
            if guards := [each for each in waiting if each.entry.kind == "changed"]:
                for guard in guards:
                    guard.is_decided = True
                return
            left = {each.entry: self._candidates(each) for each in waiting}
            if variants := pairing.variants(left, self._build):
                self._take(variants)
                return
            cause, hold = self._explain(waiting)
            if not self._may_choose(cause):
                self._safe_points.end_with(hold)
            elif self._choice == "reuse":
                self._reuse(left)
            else:
                self._run_as_new(left)

    def _candidates(self, blocked: _Blocked) -> list[Record]:
        earlier = self._matcher.earlier_question(blocked.entry)
        return list(dict.fromkeys([*self._left_for(blocked), *filter(None, [earlier])]))

    def _may_choose(self, cause: str) -> bool:
        """A choice applies to the cause that the person saw, and to later ones in that attempt."""
        self._is_choosing |= self._choice is not None and cause == self._cause
        return self._is_choosing

    def _reuse(self, left: dict[Entry, list[Record]]) -> None:
        pairs = pairing.closest(left, self._matcher.records.values())
        for entry, record in pairs.items():
            is_steady = token_of(entry) == self._held_call
            alias = Alias(entry.identity, None if is_steady else self._build)
            self._writer.amend(record, also=compact(alias), replaces="")
        self._take(pairs)
        if not pairs:  # With no pair, the calls run as new. Otherwise they may yet be unblocked.
            for entry in left:
                entry.is_inserted = self._blocked[entry].is_decided = True

    def _take(self, pairs: dict[Entry, Record]) -> None:
        for entry, record in pairs.items():
            self.take(entry, record)
            self._borrowers[record] = entry.identity
            self._blocked[entry].is_decided = True

    def _run_as_new(self, left: dict[Entry, list[Record]]) -> None:
        for entry in left:
            blocked = self._blocked[entry]
            for record in list(self._left_for(blocked)):
                self._release(record)
            entry.is_inserted = blocked.is_decided = True

    def _release(self, record: Record) -> None:
        self._matcher.release(record)
        if record.row:
            self._writer.amend(record, released=1)
        else:
            inner = self._matcher.records[record.inner_row_key]
            self._writer.amend(inner, released_outer=record.row_key)

    def _explain(self, waiting: list[_Blocked]) -> tuple[str, Report]:
        """The cause, and the report that holds the task."""
        options = [(each.entry, list(self._left_for(each))) for each in waiting]
        entry, record = pairing.likeliest(options)
        names = [
            "" if each.kind == "ask" else each.name for each in (entry.identity, record.current)
        ]
        cause = self._cause_of(entry.kind, record.identity.kind, *names)
        problem = pairing.difference(entry, record, self._build)
        return cause, _hold(problem, cause, token_of(entry))

    def _cause_of(self, *parts: str) -> str:
        return digest(self._handler, *parts)[:12]


def _hold(problem: str, cause: str, call: str) -> Report:
    return failure_report("held", problem, cause=cause, call=call, can_choose=1)
