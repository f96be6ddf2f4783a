"""Failures that a handler may go on from: of a step, of a subtask, or a wait's timeout."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rtq._core.errors import StepFailed

E = TypeVar("E", bound=BaseException)


@dataclass(eq=False)
class Failure:
    """If it escapes, its step is forgotten, with the steps begun while it was being handled."""

    key: str
    outcome: str = "error"
    fields: str = ""
    """With `outcome`, how it ends the attempt, unless there is an `original` to go by."""
    original: BaseException | None = None
    data: Any = None
    """What `keep_with` gave the original. A replay has this too."""
    handled_with: list[str] = field(default_factory=list)

    def attach_to(self, error: E) -> E:
        vars(error)["_rtq_failure"] = self
        return error


def failure_of(error: BaseException) -> Failure | None:
    failure: Failure | None = vars(error).get("_rtq_failure")
    return failure


def keep_with(error: BaseException, data: object) -> None:
    """If a step fails with this error, store this plain data too."""
    vars(error)["_rtq_data"] = data


def data_of(error: BaseException) -> Any:
    return vars(error).get("_rtq_data")


def is_replayed(error: BaseException | None) -> bool:
    """Is this a step's failure that an earlier attempt stored, or an error raised from one?"""
    failed = error if isinstance(error, StepFailed | None) else error.__cause__
    failure = failure_of(failed) if isinstance(failed, StepFailed) else None
    return failure is not None and failure.original is None


def related(error: BaseException | None) -> Iterator[tuple[BaseException, bool]]:
    """The error, those that it groups, and those that led to it. Each comes with whether it was
    merely being handled when another was raised."""
    seen, stack = set[int](), [(error, False)]
    while stack:
        each, is_incidental = stack.pop()
        if each is None or id(each) in seen:
            continue
        seen.add(id(each))
        yield each, is_incidental
        stack += (each.__context__, True), (each.__cause__, is_incidental)
        if isinstance(each, BaseExceptionGroup):
            stack += ((inner, is_incidental) for inner in each.exceptions)


def escaping_with(error: BaseException | None) -> list[Failure]:
    """A handler that began a step before it raised something else had gone on from the failure."""
    found = ((failure_of(each), is_incidental) for each, is_incidental in related(error))
    return [f for f, is_incidental in found if f and not (is_incidental and f.handled_with)]
