"""A step's result, as it is stored and as it reads back."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType
from typing import Any
from weakref import WeakKeyDictionary

from rtq._calls.calls import signature_of
from rtq._codec import hints, values
from rtq._codec.annotations import Annotation
from rtq._codec.values import Typed
from rtq._core.errors import InvalidInput, Unstorable

_HOW = "pass returns=, or annotate what the function returns"
_ANYTHING = Annotation(Any)

# A replay decodes hundreds of results, and looking an annotation up costs more than decoding one.
_by_function: WeakKeyDictionary[Callable[..., Any], Annotation] = WeakKeyDictionary()
_of_type = hints.cached_by_hint(Annotation)


def _look_up(function: Callable[..., Any]) -> Annotation:
    with suppress(TypeError, ValueError):  # A built-in may have no signature.
        return Annotation(signature_of(function).return_annotation, function).detached()
    return _ANYTHING


def _returned_by(function: Callable[..., Any]) -> Annotation:
    if isinstance(function, type):
        return _of_type(function)
    # A partial, a bound method or a built-in method is a new object each time, so is not cached.
    if type(function) is functools.partial and not vars(function):
        return _returned_by(function.func)
    if isinstance(function, MethodType):
        return _returned_by(function.__func__)
    if isinstance(function, BuiltinFunctionType | MethodWrapperType):
        return _ANYTHING  # They have no annotations, and their signatures are slow to read.
    if not isinstance(function, FunctionType):
        return _look_up(function)
    if function.__code__.co_name == "<lambda>" and not vars(function):
        return _ANYTHING
    if (annotation := _by_function.get(function)) is None:
        annotation = _by_function[function] = _look_up(function)
    return annotation


class StepResult:
    def __init__(self, name: str, function: Callable[..., Any], returns: Any) -> None:
        self._label = f"the result of the step {name!r}"
        self._is_demanded = returns is not None
        self._annotation = _of_type(returns) if self._is_demanded else _returned_by(function)
        # Refuse a bad type now, before the step runs and is paid for.
        if self._is_demanded and (problem := self._annotation.problem):
            raise InvalidInput(f"returns takes a type, but {problem}")

    def encode(self, result: object) -> bytes:
        # SDKs often return a subclass of the annotated class. Store it as that class, since
        # refusing it would lose work that has been paid for.
        return self._annotation.encode(self._label, result, _HOW, as_base=True)

    def from_person(self, encoded: bytes) -> Any:
        """What `rtq resolve` gave, as the step's function would have returned it."""
        return self._annotation.convert(self._label, values.decode(encoded))

    def decode(self, encoded: bytes) -> Any:
        """Raises `NoLongerFits` if the annotation has changed, and `Unstorable` for a result that
        never did fit `returns`."""
        stored = values.decode(encoded, typed=True)
        if isinstance(stored, Typed) or not self._is_demanded:
            return self._annotation.rebuild_result(self._label, stored)
        try:
            return self._annotation.convert(self._label, stored)
        except InvalidInput as error:
            raise Unstorable(f"{error}; fix the type, or retry from that step") from None
