"""How a step's options take part in its tries. A try is one call of the step's function.

Each option has a `Rule` in a file of its own, and steps.py lists them. What a rule puts in a try's
terms goes to its counterpart in lua/transitions/step_tries.lua.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from rtq._attempts.reports import Report
from rtq._calls.option_kinds import Checked
from rtq._replay.activity import Flow
from rtq._replay.entries import Entry
from rtq._replay.journal import Journal


@dataclass(slots=True)
class TryEnd:
    """How a try has ended, and what is to be written about it."""

    result: Any = None
    is_late: bool = False
    """The function did return `result`, but after its timeout. So there is an `error` too."""
    error: Exception | None = None
    report: Report | None = None
    """How `error` would end the attempt."""
    terms: dict[str, object] = field(default_factory=dict)
    """For the Lua's rules, which also get the `outcome` and the fields of `report`."""
    row: dict[str, object] = field(default_factory=dict)
    """Fields for the step's row."""
    tries_again: bool = False
    is_final: bool = False
    """If the error escapes from the handler, the task fails at once."""


class Rule:
    """A step has one of these only if it has one of the rule's `options`."""

    options: ClassVar[tuple[str, ...]]
    """Their stored names."""

    def __init__(self, journal: Journal, entry: Entry, settings: Checked) -> None:
        self.journal, self.entry, self.settings = journal, entry, settings

    def prepare(self) -> Flow[None]:
        """Read what the rule needs, before the step's first try in this attempt."""
        yield from ()

    def start_terms(self) -> dict[str, object]:
        """What Redis must check or take before a try. If no rule has any, it is not asked."""
        return {}

    def error_for(self, refusal: dict[str, Any]) -> Exception | None:
        """The step's final error, if this rule's counterpart has refused the try."""
        return None

    def around(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """What each try is to call, in place of the step's function."""
        return function

    def begin_try(self, reply: dict[str, Any]) -> None:
        """Redis has admitted the try with this reply, and the function is about to be called."""

    def examine(self, end: TryEnd) -> Flow[None]:
        """Like `end_try`, but before any rule's, and it may ask the worker."""
        yield from ()

    def end_try(self, end: TryEnd) -> None:
        """Add to what is written now that the function has returned or raised."""

    def beside_result(self, encoded: bytes) -> dict[str, Any]:
        """More fields for the `StoreResult` that has the step's encoded result."""
        return {}

    def after_stored(self) -> None:
        """The step's result or error is about to reach the handler. This may raise instead."""
