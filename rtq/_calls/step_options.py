"""The options of a step. Each is declared once, in `StepOptions`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Generic, TypedDict, TypeVar, get_type_hints

from rtq._calls import option_kinds as kinds
from rtq._calls.option_kinds import Checked
from rtq._calls.options import OPTIONS, suggest_name
from rtq._calls.undo_handlers import AnyHandler, UndoHandler
from rtq._core.errors import InvalidInput
from rtq._core.text import quote
from rtq._core.units import Amount, Duration

R = TypeVar("R")


class _Cost(kinds.Money):
    """An amount, or a function that gives one for a step's result."""

    def store(self, field: str, label: str, value: object) -> Checked:
        return {field: value} if callable(value) else super().store(field, label, value)


class StepOptions(TypedDict, Generic[R], total=False):
    """The options of `ctx.step`, for a step that returns an `R`. None leaves an option unset."""

    cost: Annotated[Amount | Callable[[R], Amount] | None, _Cost()]
    max_failures: Annotated[int | None, OPTIONS["max_failures"].kind]
    backoff: Annotated[Duration | None, OPTIONS["backoff"].kind]
    timeout: Annotated[Duration | None, OPTIONS["timeout"].kind]
    needs: Annotated[str | Iterable[str] | Mapping[str, int] | None, OPTIONS["needs"].kind]
    once: Annotated[bool | None, kinds.Switch(usual=False)]
    undo: Annotated[str | AnyHandler | None, UndoHandler()]


_KINDS: dict[str, kinds.Kind] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(StepOptions, include_extras=True).items()
}


def check(given: Mapping[str, object]) -> Checked:
    """The options that are set, under their stored names, such as `timeout_ms`."""
    checked: Checked = {}
    for name, value in given.items():
        if (kind := _KINDS.get(name)) is None:
            raise _unknown(name)
        if value is not None:
            checked |= kind.store(name + kind.suffix, name, value)
    return {name: value for name, value in checked.items() if value is not None}


def _unknown(name: str) -> InvalidInput:
    hint = suggest_name(name, [*_KINDS, "key", "returns"])
    advice = "; pass the function's arguments by position, or bind them with functools.partial"
    return InvalidInput(f"a step has no option {quote(name)}{hint or advice}")
