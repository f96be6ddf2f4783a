"""A handler's annotations, applied to its arguments and its result."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property
from typing import Any

from rtq._core import values
from rtq._core.annotations import Annotation
from rtq._core.calls import signature_of
from rtq._core.errors import InvalidInput
from rtq._core.parameters import Parameters
from rtq._core.values import Typed


def returned_by(function: Callable[..., Any]) -> Annotation:
    if isinstance(function, type):
        return Annotation(function)
    with suppress(TypeError, ValueError):  # A built-in may have no signature.
        return Annotation(signature_of(function).return_annotation, function)
    return Annotation(Any)


class Signature:
    def __init__(self, handler: str, function: Callable[..., Any]) -> None:
        self._handler = handler
        self._signature = signature_of(function)
        self._annotations = {
            name: Annotation(each.annotation, function)
            for name, each in self._signature.parameters.items()
        }
        self.parameters = Parameters.of(handler, self._signature)
        self.result = Annotation(self._signature.return_annotation, function)

    @cached_property
    def _typed(self) -> dict[str, Annotation]:
        """The parameters whose values may need rebuilding."""
        return {name: each for name, each in self._annotations.items() if each.plain_schema is None}

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        self.parameters.check(args, kwargs)
        stored = (
            self.parameters.each(self._flatten, args, kwargs) if self._typed else (args, kwargs)
        )
        try:
            return values.encode_arguments(tuple(stored[0]), stored[1])
        except values.NotPlain as error:
            raise InvalidInput(f"{error}{next(self._advice(*stored), '')}") from None

    def _flatten(self, name: str, value: object) -> object:
        return self._annotations[name].flatten(self._label(name), value)

    def _advice(self, args: Any, kwargs: dict[str, Any]) -> Iterator[str]:
        placed: list[tuple[int | str, object]] = [*enumerate(args), *kwargs.items()]
        for place, value in placed:
            if not values.is_plain(value) and (name := self.parameters.name_at(place)):
                yield self._annotations[name].advice(f"annotate {name} with its type")

    def decode(self, payload: bytes) -> tuple[list[Any], dict[str, Any]]:
        if not self._typed:
            return values.decode_arguments(payload)
        return self.parameters.each(self._rebuild, *values.decode_arguments(payload, typed=True))

    def _rebuild(self, name: str, stored: object) -> object:
        annotation = self._typed.get(name)
        if not isinstance(stored, Typed):
            return annotation.with_members(stored) if annotation else stored
        # A caller that had only the handler's name cannot know that nothing rebuilds this type.
        if annotation is None or isinstance(annotation.adapter, str):
            return stored.plain
        return annotation.rebuild(self._label(name), stored)

    def _label(self, name: str) -> str:
        return f"the argument {name} of {self._handler}"

    @cached_property
    def rebuilt(self) -> list[str]:
        """The names of the parameters that plain data is converted for."""
        return [name for name, each in self._typed.items() if not isinstance(each.adapter, str)]

    @cached_property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the arguments, as an object that has each by its parameter's name."""
        found, shared = self._rebuilt_schemas()
        parameters = self._signature.parameters.values()
        schema: dict[str, Any] = {"type": "object", "properties": {}, "required": []}
        schema["additionalProperties"] = False
        for each in parameters:
            own = dict(found.get(each.name) or self._annotations[each.name].plain_schema or {})
            if each.kind is each.VAR_KEYWORD:
                schema["additionalProperties"] = own
            elif each.kind is each.VAR_POSITIONAL:
                schema["properties"][each.name] = {"type": "array", "items": own}
            else:
                schema["properties"][each.name] = own | _default(each)
                schema["required"] += [each.name] if each.default is each.empty else []
        return schema | ({"$defs": shared} if shared else {})

    def _rebuilt_schemas(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if not self.rebuilt:
            return {}, {}
        from rtq._core.adapters import Adapter, json_schemas

        adapters = {name: each.adapter for name, each in self._typed.items()}
        with suppress(Exception):  # A type's own schema may be broken, and its handler still runs.
            return json_schemas(
                {n: each for n, each in adapters.items() if isinstance(each, Adapter)}
            )
        return {}, {}


def _default(parameter: inspect.Parameter) -> dict[str, Any]:
    """One that is text is left out, since it is often a key, read from the environment."""
    default = parameter.default
    if isinstance(default, Enum) and isinstance(default.value, str | int):
        return {"default": default.value}
    return {"default": default} if default is None or type(default) in (bool, int, float) else {}
