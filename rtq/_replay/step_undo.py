"""A step's `undo`. Its call is stored with the step's result, for lua/transitions/undo.lua."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from rtq._calls.calls import Call, Template
from rtq._calls.undo_handlers import require_fit
from rtq._codec import values
from rtq._codec.values import SenderKind
from rtq._replay.activity import Flow
from rtq._replay.idempotency import undone_as
from rtq._replay.spawns import published_for
from rtq._replay.step_rules import Rule, TryEnd

OwnResult: TypeAlias = Callable[[Any], tuple[Any, ...]]
"""For an integration that wraps what a user's function returns. Given the wrapper, it returns that
value alone in a tuple, or an empty one if the function did not return. Then nothing is undone."""


class Undo(Rule):
    options = ("undo",)
    _template: Template
    _arguments: tuple[Any, ...] | None = None

    def prepare(self) -> Flow[None]:
        """Look up a handler that is known only by name, while the step has had no effect."""
        self._template = given = self.settings["undo"]
        if given.unknown_handlers:
            handlers = yield from published_for(self.journal, given)
            self._template = handlers.complete(Call(given, b""))._template
            is_published = given.name in handlers
            require_fit(self._template, handlers.parameters(given.name) if is_published else None)

    def start_terms(self) -> dict[str, object]:
        self.entry.is_guarded = True
        return {"guarded": 1}

    def end_try(self, end: TryEnd) -> None:
        if not end.error and (own_result := self.settings.get("own_result")):
            self._arguments = own_result(end.result)
        if not (end.error or self._arguments == ()):
            end.row["undo"] = self._template.name
            end.terms["oldest_inside"] = self.entry.oldest_inside
            end.terms["within"] = " ".join(self.entry.outer_keys()) or None

    def beside_result(self, encoded: bytes) -> dict[str, Any]:
        if self._arguments == ():
            return {}
        # The undo's annotation rebuilds the result when the undo runs. It is not checked here: the
        # step has had its effect, and must be stored even if the two do not fit.
        if self._arguments:
            payload = values.encode_arguments(self._arguments, {}, SenderKind.BY_NAME)
        else:
            payload = values.as_only_argument(encoded, SenderKind.BY_NAME)
        made_as = undone_as(self.entry, self.journal.task, self._template.name, payload)
        lane, options, _ = self._template.replacing({"made_as": made_as}).encoded
        return {"undo": f"{lane}\n{options}", "payload": payload}
