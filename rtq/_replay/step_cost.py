"""A step's `cost`."""

from __future__ import annotations

from rtq._core import units
from rtq._core.errors import Unstorable
from rtq._core.text import describe
from rtq._replay.step_rules import Rule, TryEnd


class Cost(Rule):
    options = ("cost",)
    _problem: Exception | None = None

    def start_terms(self) -> dict[str, object]:
        return {"has_cost": 1}

    def end_try(self, end: TryEnd) -> None:
        if end.error:
            return
        cost = self.settings["cost"]
        try:
            end.row["cost"] = units.amount("cost", cost(end.result)) if callable(cost) else cost
        except Exception as error:  # A bad cost function must not lose a result that is paid for.
            self._problem = error

    def after_stored(self) -> None:
        if self._problem:
            name, problem = self.entry.name, describe(self._problem)
            raise Unstorable(f"the step {name!r} is stored, but not its cost: {problem}")
