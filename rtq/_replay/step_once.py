"""A step's `once`. lua/transitions/step_once.lua stores its start, and refuses a second one."""

from __future__ import annotations

from typing import Any

from rtq._models.tasks import IN_DOUBT
from rtq._replay.step_rules import Rule, TryEnd


class InDoubt(Exception):
    """Stored as the error of a step that is refused. The handler gets `StepInDoubt`."""


class Once(Rule):
    options = ("once",)

    def start_terms(self) -> dict[str, object]:
        self.entry.is_guarded = True
        return {"once": 1, "guarded": 1}

    def error_for(self, refusal: dict[str, Any]) -> Exception | None:
        return InDoubt(IN_DOUBT) if refusal["refused"] == b"once" else None

    def end_try(self, end: TryEnd) -> None:
        end.is_final = True
