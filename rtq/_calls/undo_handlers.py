"""Which handlers can be a step's `undo`."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Protocol

from rtq._calls.calls import Template, signature_of
from rtq._calls.option_kinds import Kind
from rtq._calls.parameters import Parameters
from rtq._core import units
from rtq._core.errors import InvalidInput

# With any of these, an undo could be dropped, or wait for the task that waits for it.
_REFUSED = {
    **{name: name for name in ("id", "after", "unique", "sequence")},
    **dict.fromkeys(["expires_ms", "expires_at"], "expires"),
}


class AnyHandler(Protocol):
    @property
    def prepare(self) -> Callable[..., Any]: ...


class UndoHandler(Kind):
    """Checked into the handler's `Template`."""

    def check(self, label: str, value: Any) -> Template:
        if isinstance(value, str):
            return Template(units.name(label, value), {}, by_name=True)
        if not isinstance(template := getattr(value, "_template", None), Template) or (
            not callable(value)
        ):
            raise units.refuse(label, "a handler made by @app.task, or the name of one", value)
        require_fit(template, value._function and _parameters(template.name, value._function))
        return template


@lru_cache(maxsize=256)
def _parameters(name: str, function: Callable[..., Any]) -> Parameters:
    return Parameters.of(name, signature_of(function))


def require_fit(template: Template, parameters: Parameters | None) -> None:
    if parameters and (problem := parameters.problem_with([None], {})):
        raise InvalidInput(
            f"undo is called with the step's result as its one argument, which does not fit "
            f"{template.name}: {problem}"
        )
    for field, option in _REFUSED.items():
        if template.options.get(field):
            raise InvalidInput(
                f"undo takes a handler with no {option}, since every undo must run; "
                f"use {template.name}.using({option}=None)"
            )
