"""Failures that a handler may catch: of a step or a subtask, or a wait's timeout."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from rtq._attempts.endings import Defer
from rtq._attempts.reports import Report
from rtq._core.errors import StepFailed
from rtq._replay.entries import Entry

E = TypeVar("E", bound=BaseException)


@dataclass(eq=False)
class ReplayedFailure:
    """Attached to the exception that a call raises. If that escapes from the handler, the call is
    forgotten, so that the next attempt makes it again."""

    entry: Entry
    outcome: str = "error"
    fields: str = ""
    """The stored report's fields. A replay has no `original`, so it reports these instead."""
    original: BaseException | None = None
    data: Any = None
    """The data that `keep_with` attached to the original. It is stored, so a replay has it."""
    is_final: bool = False
    """The step may not be tried again, so the task fails at once if this escapes."""
    failures: int = 0
    """How many of the step's tries have failed, if it has `max_failures`."""

    def attach_to(self, error: E) -> E:
        vars(error)["_rtq_failure"], self.entry.error = self, error
        return error


def failure_of(error: BaseException) -> ReplayedFailure | None:
    failure: ReplayedFailure | None = vars(error).get("_rtq_failure")
    return failure


def keep_with(error: BaseException, data: object) -> None:
    """If a step fails with this error, store this plain data too."""
    vars(error)["_rtq_data"] = data


def data_of(error: BaseException) -> Any:
    return vars(error).get("_rtq_data")


def own_timeout(words: str) -> TimeoutError:
    """The error for a step's `timeout`. That is the user's own limit, so it is never an outage."""
    error = TimeoutError(words)
    vars(error)["_rtq_is_own"] = True
    return error


def is_own_timeout(error: BaseException) -> bool:
    return "_rtq_is_own" in vars(error)


def mark_counted(error: BaseException, report: Report) -> None:
    """A step's needs have judged this error, so it counts against no other resource."""
    vars(error)["_rtq_counted"] = report


def counted_report(error: BaseException) -> Report | None:
    """What `mark_counted` was given, for this error or for one that it was raised from."""
    causes = (each for each, is_incidental in related(error) if not is_incidental)
    return next(filter(None, (vars(each).get("_rtq_counted") for each in causes)), None)


def is_deferral(error: BaseException) -> bool:
    failure = failure_of(error)
    return failure.outcome == "deferred" if failure else isinstance(error, Defer)


def is_replayed(error: BaseException | None) -> bool:
    """Is this a step's failure that an earlier attempt stored, or an error raised from one?"""
    failed = error if isinstance(error, StepFailed | None) else error.__cause__
    failure = failure_of(failed) if isinstance(failed, StepFailed) else None
    return failure is not None and failure.original is None


def reveal_causes(error: BaseException) -> None:
    """Give each step's failure its original as its cause, now that the handler has ended.

    The handler must not see that cause, since a replay has none and would take another branch.
    """
    for each, _ in related(error):
        if (failure := failure_of(each)) and failure.original and each.__cause__ is None:
            each.__cause__ = failure.original
            vars(each).pop("__notes__", None)  # The note stood in for the cause's traceback.


def related(error: BaseException | None) -> Iterator[tuple[BaseException, bool]]:
    """Yield the error, the members of its groups, and its causes and contexts. The flag is true for
    a context: an error that was only being handled when another was raised."""
    seen, stack = set[int](), [(error, False)]
    while stack:
        each, is_incidental = stack.pop()
        if each is None or id(each) in seen:
            continue
        seen.add(id(each))
        yield each, is_incidental
        stack += (each.__context__, True), (each.__cause__, is_incidental)
        if failure := failure_of(each):
            stack.append((failure.original, is_incidental))
        if isinstance(each, BaseExceptionGroup):
            stack += ((inner, is_incidental) for inner in each.exceptions)
