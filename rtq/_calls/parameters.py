"""Which arguments a handler takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from rtq._calls import options as task_options
from rtq._core.errors import InvalidInput
from rtq._core.text import clip


class Parameter(NamedTuple):
    name: str
    kind: str
    """The name of one of `inspect.Parameter`'s kinds, such as "KEYWORD_ONLY"."""
    has_no_default: bool

    @property
    def is_required(self) -> bool:
        return self.has_no_default and not self.kind.startswith("VAR_")


class Parameters:
    """What a handler takes, in a form that can be published."""

    def __init__(self, handler: str, rows: Iterable[Sequence[Any]]) -> None:
        self.handler = handler
        self.listed = [Parameter(*row[:3]) for row in rows]  # A published row is longer.

    @classmethod
    def of(cls, handler: str, signature: inspect.Signature) -> Parameters:
        found = signature.parameters.values()
        return cls(handler, [(p.name, p.kind.name, p.default is p.empty) for p in found])

    def name_at(self, argument: int | str) -> str:
        """The parameter that gets the argument at this position, or of this name, if any does."""
        for position, (name, kind, _) in enumerate(self.listed):
            if isinstance(argument, str):
                found = kind == "VAR_KEYWORD" or (name == argument and "KEYWORD" in kind)
            else:
                found = kind == "VAR_POSITIONAL" or (position == argument and "POSITIONAL" in kind)
            if found:
                return name
        return ""

    def each(
        self, convert: Callable[[str, Any], Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Convert each argument, given its parameter's name."""
        return (
            [convert(self.name_at(position), value) for position, value in enumerate(args)],
            {name: convert(self.name_at(name), value) for name, value in kwargs.items()},
        )

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.Signature(
            [
                inspect.Parameter(
                    name,
                    getattr(inspect.Parameter, kind),
                    default=inspect.Parameter.empty if required else ...,
                )
                for name, kind, required in self.listed
            ]
        )

    def problem_with(self, args: Sequence[object], kwargs: Mapping[str, object]) -> str | None:
        """Why the handler cannot be called with these, whatever their types."""
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            return clip(str(error), 200)
        return None

    def check(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        if problem := self.problem_with(args, kwargs):
            shown = str(self._signature).replace("Ellipsis", "...")
            own = self._signature.parameters
            misplaced = [name for name in kwargs if name in task_options.NAMES and name not in own]
            hint = f"; options go in .using({misplaced[0]}=...)" if misplaced else ""
            raise InvalidInput(f"the arguments do not fit {self.handler}{shown}: {problem}{hint}")
