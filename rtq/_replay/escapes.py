"""What becomes of stored failures and cancels when an error escapes from the handler.

A failure that escapes is forgotten, so that the next attempt tries its call again. But if the
handler caught it and completed a step in answer, such as a refund, a second try could make that
step wrong. Then the task fails, and a person chooses the step to retry from.
"""

from __future__ import annotations

import dis
import re
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import FrameType, TracebackType
from typing import NamedTuple

from rtq._replay.branches import Branch, Place
from rtq._replay.entries import EFFECTS, Entry
from rtq._replay.failures import ReplayedFailure, failure_of, related

# These modules pass exceptions from one branch to another.
_PLUMBING = re.compile(r"(rtq|asyncio|concurrent|langgraph)\b")


class _Raised(NamedTuple):
    place: Place
    top_frame: FrameType | None
    """The outermost frame of its branch, if that is an asyncio task."""


@dataclass
class Verdict:
    escaping: list[ReplayedFailure] = field(default_factory=list)
    forgotten: list[Entry] = field(default_factory=list)
    answered: tuple[Entry, Entry] | None = None
    """A call whose failure escapes, and a step that the handler completed after catching it."""


class Escapes:
    def __init__(self) -> None:
        self._failures: dict[Entry, _Raised] = {}
        self._cancels: dict[Entry, tuple[Place, bool]] = {}
        self._later_calls: list[Entry] = []
        """The calls made since the first failure or cancel."""

    def note_call(self, entry: Entry) -> None:
        if self._failures or self._cancels:
            self._later_calls.append(entry)

    def note_failure(self, entry: Entry, place: Place) -> None:
        task = place.branch.task
        frame = getattr(task.get_coro(), "cr_frame", None) if task else None
        self._failures[entry] = _Raised(place, frame)

    def note_cancel(self, entry: Entry, place: Place, *, for_a_failure: bool) -> None:
        self._cancels[entry] = place, for_a_failure

    def judge(self, error: BaseException) -> Verdict:
        verdict = Verdict()
        for each, is_incidental in related(error):
            failure = failure_of(each)
            if not failure or failure in verdict.escaping or failure.entry not in self._failures:
                continue
            raised = self._failures[failure.entry]
            was_kept = _is_raised_by_hand(error, each, raised.top_frame)
            answers = [c for c in self._later_calls if _answers(c, failure, raised, was_kept)]
            # The handler dealt with this failure: it made a call, and then raised another error.
            if is_incidental and answers:
                continue
            verdict.escaping.append(failure)
            if step := next((c for c in answers if c.has_completed and c.kind in EFFECTS), None):
                verdict.answered = failure.entry, step
                return verdict
            # Newest first, so that signals are put back in order.
            verdict.forgotten += [c for c in reversed(answers) if c.kind != "changed"]
            verdict.forgotten.append(failure.entry)
        verdict.forgotten += self._loose_ends(bool(verdict.escaping))
        return verdict

    def leave_step(self, step: Entry, error: BaseException) -> list[Entry]:
        """An error has ended a try of the step. Returns the calls inside it that are forgotten."""

        verdict = self.judge(error)
        # A thread's call has only a guess as its outer step, but its error shows where it was.
        causes = {failure_of(each) for each, is_incidental in related(error) if not is_incidental}
        escaped = {each.entry for each in verdict.escaping if each in causes}

        def is_inside(entry: Entry) -> bool:
            return step.row_key in entry.outer_keys() or (
                entry in escaped and entry.place.branch.is_thread and entry.place.at > step.place.at
            )

        forgotten = list(filter(is_inside, verdict.forgotten))
        for entry in filter(is_inside, [*self._failures, *self._cancels]):
            if entry in forgotten or not entry.is_beside:  # It may yet escape from another step.
                self._failures.pop(entry, None)
                self._cancels.pop(entry, None)
        self._later_calls = [each for each in self._later_calls if not is_inside(each)]
        return forgotten

    def _loose_ends(self, has_escaped: bool) -> Iterator[Entry]:
        """The failures and cancels after which the handler made no call. They are forgotten too.

        `gather` raises only the first failure of its branches. If the others stayed stored, each
        would be raised in a later attempt, and fail it.
        """
        went_on_at: dict[tuple[str | None, Branch], int] = {}
        for call in self._later_calls:
            for branch, at in call.place.seen_from_above():
                where = call.identity.outer, branch
                went_on_at[where] = max(went_on_at.get(where, 0), at)

        def is_loose(entry: Entry, at: int, branches: Iterable[Branch]) -> bool:
            return all(went_on_at.get((entry.identity.outer, each), 0) < at for each in branches)

        for entry, ((branch, at), _) in self._failures.items():
            # If the failure escaped to a pool, the thread's later calls were for other items.
            line = list(branch.line())[_has_reached_a_pool(entry.error) :]
            if branch.parent and is_loose(entry, at, line):
                yield entry
        for entry, ((branch, at), for_a_failure) in self._cancels.items():
            if is_loose(entry, at, branch.line()) or (for_a_failure and has_escaped):
                yield entry


def _has_reached_a_pool(error: BaseException | None) -> bool:
    frames = traceback.walk_tb(error.__traceback__ if error else None)
    return any(
        frame.f_globals.get("__name__") == "concurrent.futures.thread" for frame, _ in frames
    )


def _answers(call: Entry, failure: ReplayedFailure, raised: _Raised, was_kept: bool) -> bool:
    """Did the handler make this call after it had caught the failure?"""
    if any(failure_of(each) is failure for each in call.handling):
        return True
    meeting = call.place.meeting(raised.place)
    if meeting.at < raised.place.at:
        return False
    # A pool's thread goes on to its next item without having caught anything.
    if meeting.branch is raised.place.branch:
        return not meeting.branch.is_thread
    # An ancestor has seen the failure for certain only if it kept that as a value.
    return was_kept


def _is_raised_by_hand(
    error: BaseException, failed: BaseException, top_frame: FrameType | None
) -> bool:
    """Did the handler hold the failure as a value, as `gather(return_exceptions=True)` gives it?

    It then escapes by a `raise` statement above its own branch, and not by an `await`.
    """
    for each, _ in related(error):
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        wraps_it = failed in (each.__cause__, *members) and each.__context__ is not failed
        if (each is failed or wraps_it) and _has_raise_statement(each.__traceback__, top_frame):
            return True
    return False


def _has_raise_statement(entry: TracebackType | None, until: FrameType | None) -> bool:
    while entry and (frame := entry.tb_frame) is not until:
        if frame.f_code.co_code[entry.tb_lasti] == dis.opmap["RAISE_VARARGS"]:
            return not _PLUMBING.match(frame.f_globals.get("__name__", ""))
        entry = entry.tb_next
    return False
