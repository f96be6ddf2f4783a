"""A step's result, as it is stored and as it reads back."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from rtq._core import values
from rtq._core.annotations import Annotation
from rtq._core.errors import InvalidInput, Unstorable
from rtq._core.signatures import returned_by
from rtq._core.values import Typed

_HOW = "pass returns=, or annotate what the function returns"


class StepResult:
    def __init__(self, name: str, function: Callable[..., Any], returns: Any) -> None:
        self._label = f"the result of the step {name!r}"
        self._function, self._returns = function, returns
        # Refused before the work is paid for.
        if returns is not None and isinstance(problem := self._annotation.adapter, str):
            raise InvalidInput(f"returns takes a type, but {problem}")

    @cached_property
    def _annotation(self) -> Annotation:
        return returned_by(self._function) if self._returns is None else Annotation(self._returns)

    def encode(self, result: object) -> bytes:
        if values.is_plain(result):
            return values.encode(self._label, result)
        # SDKs return subclasses. The handler sees at once what it gets, and the call is paid for.
        return self._annotation.encode(self._label, result, _HOW, as_base=True)

    def decode(self, encoded: bytes) -> Any:
        stored = values.decode(encoded, typed=True)
        is_typed = isinstance(stored, Typed)
        try:
            if self._returns is not None:
                return self._annotation.convert(self._label, stored.plain if is_typed else stored)
            return self._annotation.rebuild(self._label, stored) if is_typed else stored
        except InvalidInput as error:
            raise Unstorable(f"{error}; mend the type, or retry from that step") from None
