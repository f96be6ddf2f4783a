"""A step's `cost`. lua/transitions/step_cost.lua reserves and charges it."""

from __future__ import annotations

from contextvars import ContextVar, Token
from typing import Any

from rtq._attempts import writes
from rtq._attempts.endings import Fatal
from rtq._core import units
from rtq._core.errors import Unstorable
from rtq._core.text import describe
from rtq._replay.digests import digest
from rtq._replay.step_rules import Rule, TryEnd

running_cost: ContextVar[Cost | None] = ContextVar("rtq_running_cost", default=None)
"""The rule of the innermost step with a cost, inside its function and its cost function."""


class Cost(Rule):
    options = ("cost",)
    is_budgeted = False
    """A task's, a run's or a resource's budget applies to the try."""
    _outer: Token[Cost | None]
    _so_far: str | None = None
    _problem: Exception | None = None

    def start_terms(self) -> dict[str, object]:
        if callable(cost := self.settings["cost"]):
            return {"cost_kind": digest(self.journal.handler, self.entry.name)[:16]}
        return {"cost": cost}

    def error_for(self, refusal: dict[str, Any]) -> Exception | None:
        """The task has ended too. Only a step around this one, which may finish, sees this."""
        is_own = refusal["refused"] == b"budget"
        return Fatal(f"a budget has no room for the step {self.entry.name!r}") if is_own else None

    def begin_try(self, reply: dict[str, Any]) -> None:
        self.is_budgeted, self._so_far = "is_budgeted" in reply, None
        self._outer = running_cost.set(self)

    def report(self, amount: object) -> None:
        """Say what the try has cost so far. It is charged that if it fails or is stopped."""
        checked = units.amount("cost", amount)
        if checked != self._so_far and callable(self.settings["cost"]):
            self._so_far = checked
            self.journal.writer.send(writes.ReportCost(self.entry.row_key, checked))

    def end_try(self, end: TryEnd) -> None:
        cost = self.settings["cost"]
        if callable(cost) and (end.is_late or not end.error):
            try:
                end.terms["cost"] = units.amount("cost", cost(end.result))
            except Exception as error:  # A bad cost function must not lose a paid result.
                self._problem = error
        running_cost.reset(self._outer)

    def after_stored(self) -> None:
        if self._problem:
            name, problem = self.entry.name, describe(self._problem)
            raise Unstorable(f"the step {name!r} is stored, but not its cost: {problem}")
