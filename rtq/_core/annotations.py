"""What an annotation says of how a value is stored and rebuilt.

Plain data is stored as it is and arrives as it is, whatever its annotation, as in a local call.
Anything else is stored as `Typed`, and only if its annotation rebuilds it to the same value.
"""

from __future__ import annotations

import functools
import inspect
import sys
import typing
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cached_property
from types import NoneType, SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, get_args, get_origin

from rtq._core import values
from rtq._core.errors import InvalidInput
from rtq._core.text import clip, describe
from rtq._core.values import Typed

if TYPE_CHECKING:
    from rtq._core.adapters import Adapter

_JSON_TYPES = {NoneType: "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_LISTS = (list, tuple, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
_DICTS = (dict, abc.Mapping, abc.MutableMapping)
_ANYTHING = (Any, object, bytes, bytearray, inspect.Parameter.empty)


class NoLongerFits(InvalidInput):
    """A value fitted its annotation when it was stored, and the annotation has changed since."""


class _NotPlain(Exception):
    pass


def _plain_schema(hint: Any) -> dict[str, Any]:
    """The JSON Schema of a type of plain data, which most are."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if isinstance(hint, TypeVar) or any(hint is each for each in _ANYTHING):
        return {}
    if isinstance(kind, type) and kind in _JSON_TYPES:
        return {"type": _JSON_TYPES[kind]}
    if kind is Annotated:
        notes = (getattr(part, "description", part) for part in parts[1:])
        words = next((note for note in notes if isinstance(note, str)), None)
        return _plain_schema(parts[0]) | ({"description": words} if words else {})
    if kind is Literal and all(type(part) in _JSON_TYPES for part in parts):
        return {"enum": list(parts)}
    if kind in (typing.Union, UnionType):
        return {"anyOf": [_plain_schema(part) for part in parts]}
    if kind in _DICTS and (not parts or parts[0] in (str, Any)):
        return {"type": "object", "additionalProperties": _plain_schema(parts[1] if parts else Any)}
    if kind is tuple and parts and parts[-1] is not ...:
        return {"type": "array", "prefixItems": [_plain_schema(part) for part in parts]}
    if kind in _LISTS:
        return {"type": "array", "items": _plain_schema(parts[0] if parts else Any)}
    raise _NotPlain


def _behind(hint: Any) -> Any:
    """What a NewType or a `type` statement stands for."""
    with suppress(NameError):  # A `type` statement may name what only a type checker imports.
        return getattr(hint, "__supertype__", getattr(hint, "__value__", hint))
    return hint


def _enums_in(hint: Any, *outer: Any) -> list[type[Enum]]:
    if isinstance(hint, Enum):
        return [type(hint)]
    if isinstance(hint, type) and issubclass(hint, Enum):
        return [hint]
    if any(hint is each for each in outer):  # An alias may name itself.
        return []
    inner = (_behind(hint), *get_args(hint))
    return [enum for each in inner for enum in _enums_in(each, hint, *outer)]


def _is_made_of_members(value: object, plain: object) -> bool:
    """Is this `plain` again, with nothing changed but members in place of their values?"""
    if isinstance(value, Enum):
        return bool(value.value == plain)
    if type(value) is list and type(plain) is list and len(value) == len(plain):
        return all(map(_is_made_of_members, value, plain))
    if type(value) is dict and type(plain) is dict:
        return _is_made_of_members([*value, *value.values()], [*plain, *plain.values()])
    return type(value) is type(plain) and value == plain


def _names_seen_by(function: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    module = sys.modules.get(getattr(function, "__module__", ""))
    closure: dict[str, Any] = {}
    with suppress(TypeError, ValueError):
        closure.update(inspect.getclosurevars(function).nonlocals)
    return getattr(function, "__globals__", vars(module) if module else {}), closure


def _new_adapter(hint: Any) -> Adapter | str:
    from rtq._core.adapters import Adapter, Misfit

    try:
        return Adapter(hint)
    except Misfit as misfit:
        return str(misfit)


@functools.lru_cache(maxsize=1024)
def _known_adapter(hint: Any, spelling: str) -> Adapter | str:
    """`A | B` equals `B | A`, but what fits both is rebuilt as the first."""
    return _new_adapter(hint)


def _adapter_for(hint: Any) -> Adapter | str:
    try:
        return _known_adapter(hint, repr(hint))
    except TypeError:  # It cannot be hashed.
        return _new_adapter(hint)


class Annotation:
    """`owner` is the function that it is written on. Names in it are looked up at first use."""

    def __init__(self, written: Any, owner: Callable[..., Any] | None = None) -> None:
        self._written, self._owner = written, owner
        self._unknown = ""

    def __str__(self) -> str:
        written = self._written
        return clip(written if isinstance(written, str) else inspect.formatannotation(written), 100)

    @cached_property
    def _hint(self) -> Any:
        holder = SimpleNamespace(__annotations__={"it": self._written})
        try:
            seen = _names_seen_by(self._owner)
            hint = typing.get_type_hints(holder, *seen, include_extras=True)["it"]
        except Exception as error:  # It may name what only a type checker imports.
            self._unknown = describe(error)
            return Any
        if get_origin(hint) in (abc.Awaitable, abc.Coroutine) and get_args(hint):
            return get_args(hint)[-1]
        return hint

    @cached_property
    def plain_schema(self) -> dict[str, Any] | None:
        """None if its values may need rebuilding."""
        try:
            return _plain_schema(self._hint)
        except _NotPlain:
            return None

    @cached_property
    def adapter(self) -> Adapter | str:
        """Or else why there is none."""
        hint = self._hint
        return f"it cannot be found ({self._unknown})" if self._unknown else _adapter_for(hint)

    @cached_property
    def _enums(self) -> list[type[Enum]]:
        return _enums_in(self._hint)

    def flatten(self, label: str, value: object, *, as_base: bool = False) -> object:
        """What to store. A value that this cannot help with is left for `values` to refuse."""
        if self.plain_schema is not None or values.is_plain(value):
            return value
        from rtq._core.adapters import Misfit

        try:
            return Typed(self._require_adapter().flatten(value, as_base))
        except Misfit as misfit:
            with suppress(InvalidInput):
                values.encode(label, value)
                return value  # Such as a StrEnum's member, which can go as its text.
            raise InvalidInput(f"{label} cannot be stored as {self}: {misfit}") from None

    def rebuild(self, label: str, stored: object) -> Any:
        if not isinstance(stored, Typed):
            return stored
        if self.plain_schema is not None:
            return stored.plain
        value = self.convert(label, stored.plain)
        if type(value) in (str, int):  # Of `Tier | str`, pydantic prefers the text.
            members = (
                each for enum in self._enums if issubclass(enum, type(value)) for each in enum
            )
            return next((each for each in members if each == value), value)
        return value

    def convert(self, label: str, plain: object) -> Any:
        from rtq._core.adapters import Misfit

        try:
            return self._require_adapter().rebuild(plain)
        except Misfit as misfit:
            raise InvalidInput(f"{label} does not fit {self}: {misfit}") from None

    def with_members(self, plain: object) -> Any:
        """An enum's members in place of their values. Any other value stays as it is."""
        with suppress(Exception):  # A validator may raise anything.
            if self._enums and _is_made_of_members(converted := self.convert("", plain), plain):
                return converted
        return plain

    def advice(self, how: str) -> str:
        """To end the refusal of a value that this cannot rebuild. `how` says to annotate it."""
        if self.plain_schema is not None and self._unknown:
            return f"; or let the annotation {self} be found as the code runs ({self._unknown})"
        return f"; or, to have it rebuilt, {how}"

    def _require_adapter(self) -> Adapter:
        from rtq._core.adapters import Misfit

        if isinstance(self.adapter, str):
            raise Misfit(self.adapter)
        return self.adapter

    def encode(self, label: str, value: object, how: str, *, as_base: bool = False) -> bytes:
        try:
            return values.encode(label, self.flatten(label, value, as_base=as_base))
        except values.NotPlain as error:
            raise InvalidInput(f"{error}{self.advice(how)}") from None
