"""A handler's annotations, applied to its arguments and its result."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from operator import call
from typing import Any

from rtq._calls.calls import signature_of
from rtq._calls.parameters import Parameters
from rtq._codec import values
from rtq._codec.annotations import Annotation, NoLongerFits
from rtq._codec.hints import Check
from rtq._codec.values import SenderKind, Typed
from rtq._core.errors import InvalidInput

_SHAPES_KEPT = 100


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
        self._checks: dict[tuple[object, ...], list[Check] | None] = {}

    @cached_property
    def _typed(self) -> dict[str, Annotation]:
        """The parameters whose values are not all plain data."""
        return {name: each for name, each in self._annotations.items() if each.plain_schema is None}

    def _checks_for(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Check] | None:
        """A check for each argument, or None if the call is invalid or needs pydantic."""
        shape = (len(args), *kwargs)
        if shape in self._checks:
            return self._checks[shape]
        if self.parameters.problem_with(args, kwargs):
            return None
        places: list[int | str] = [*range(len(args)), *kwargs]
        found = (self._annotations[self.parameters.name_at(place)].check for place in places)
        checks = [*filter(None, found)]
        complete = checks if len(checks) == len(places) else None
        if len(self._checks) < _SHAPES_KEPT:
            self._checks[shape] = complete
        return complete

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        if (checks := self._checks_for(args, kwargs)) is not None:
            try:  # Encoded first, since that bounds the size of what is checked.
                payload = values.encode_arguments(args, kwargs, SenderKind.CHECKED)
                if all(map(call, checks, (*args, *kwargs.values()))):
                    return payload
            except values.NotPlain:
                pass
        self.parameters.check(args, kwargs)
        stored = self.parameters.each(self._flatten, args, kwargs)
        try:
            return values.encode_arguments(tuple(stored[0]), stored[1], SenderKind.CHECKED)
        except values.NotPlain as error:
            raise InvalidInput(f"{error}{next(self._advice(*stored), '')}") from None

    def _is_default_none(self, name: str, value: object) -> bool:
        """`day: date = None` takes None, though its annotation does not say so."""
        return value is None and self._signature.parameters[name].default is None

    def _flatten(self, name: str, value: object) -> object:
        if self._is_default_none(name, value):
            return None
        return self._annotations[name].flatten(self._label(name), value)

    def _advice(self, args: Any, kwargs: dict[str, Any]) -> Iterator[str]:
        placed: list[tuple[int | str, object]] = [*enumerate(args), *kwargs.items()]
        for place, value in placed:
            if not values.is_storable("an argument", value):
                name = self.parameters.name_at(place)
                yield self._annotations[name].advice(f"annotate the parameter {name!r}")

    def decode(self, payload: bytes) -> tuple[list[Any], dict[str, Any]]:
        """Raises `NoLongerFits` if the sender had the handler's code, and else `InvalidInput`."""
        args, kwargs = values.decode_arguments(payload, typed=True)
        checks = self._checks_for(args, kwargs)
        if checks is not None and all(map(call, checks, (*args, *kwargs.values()))):
            return args, kwargs
        sender = values.sender_of(payload)
        if sender is SenderKind.CHECKED and (problem := self.parameters.problem_with(args, kwargs)):
            raise NoLongerFits(f"the arguments no longer fit {self._handler}: {problem}")
        return self.parameters.each(partial(self._rebuild, sender), args, kwargs)

    def _rebuild(self, sender: SenderKind, name: str, stored: object) -> object:
        if sender is SenderKind.UNKNOWN:
            return self._rebuild_unmarked(name, stored)
        plain = stored.data() if type(stored) is Typed else stored
        if not name or self._is_default_none(name, plain):
            return plain
        checked = sender is SenderKind.CHECKED
        return self._annotations[name].rebuild(
            self._label(name), stored, fitted=checked, whole=checked
        )

    def _rebuild_unmarked(self, name: str, stored: object) -> object:
        """Rebuild an argument from release 1.1 as 1.1 did. A suspended run must get the same value
        as before, or it would not find the steps that it passed the argument to."""
        annotation = self._typed.get(name)
        if not isinstance(stored, Typed):
            return annotation.with_members(stored) if annotation else stored
        if annotation is None:
            return stored.data()
        return annotation.convert(self._label(name), stored)

    def _label(self, name: str) -> str:
        return f"the argument {name} of {self._handler}"

    @cached_property
    def rebuilt(self) -> list[str]:
        """The parameters whose annotations convert plain data, as from text to a UUID."""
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
        from rtq._codec.adapters import Adapter, json_schemas

        adapters = {name: each.adapter for name, each in self._typed.items()}
        with suppress(Exception):  # A type's own schema may be broken, and its handler still runs.
            return json_schemas(
                {n: each for n, each in adapters.items() if isinstance(each, Adapter)}
            )
        return {}, {}


def _default(parameter: inspect.Parameter) -> dict[str, Any]:
    """A default that is text is not published, since it is often a key from the environment."""
    default = parameter.default
    if isinstance(default, Enum) and isinstance(default.value, str | int):
        return {"default": default.value}
    return {"default": default} if default is None or type(default) in (bool, int, float) else {}
