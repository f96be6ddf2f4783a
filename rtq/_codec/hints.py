"""What can be learnt from a type hint without pydantic, which takes longer to import than rtq."""

from __future__ import annotations

import functools
import inspect
import sys
import typing
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from itertools import chain, repeat
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args, get_origin

from rtq._codec.packing import Typed

T = TypeVar("T")

Check: TypeAlias = Callable[[Any], bool]

UNIONS = (typing.Union, UnionType)
_JSON_TYPES = {NoneType: "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
_DICTS = (dict, abc.Mapping, abc.MutableMapping)
_ANYTHING = (Any, object, inspect.Parameter.empty)
# For each annotation, the types that fit it with no conversion.
_SCALARS: dict[type, tuple[type, ...]] = {
    NoneType: (NoneType,),
    bool: (bool,),
    int: (int,),
    float: (float, int),
    str: (str,),
    bytes: (bytes, bytearray),
}


class NotSimple(Exception):
    """The hint needs pydantic, because it describes more than plain data."""


def cached_by_hint(make: Callable[[Any], T]) -> Callable[[Any], T]:
    # The spelling is part of the key because `A | B` equals `B | A`, but rebuilds differently.
    cached = functools.lru_cache(maxsize=1024)(lambda hint, spelling: make(hint))

    def look_up(hint: Any) -> T:
        try:
            return cached(hint, repr(hint))
        except TypeError:  # The hint cannot be hashed.
            return make(hint)

    return look_up


def _names_seen_by(function: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    module = sys.modules.get(getattr(function, "__module__", ""))
    closure: dict[str, Any] = {}
    for at, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # The variable has no value yet.
            closure[function.__code__.co_freevars[at]] = cell.cell_contents
    return getattr(function, "__globals__", vars(module) if module else {}), closure


def resolve(written: Any, owner: Callable[..., Any] | None) -> Any:
    """The hint that is written on the function `owner`. Raises whatever evaluating it raises."""
    if type(written) is type:
        return written
    holder = SimpleNamespace(__annotations__={"it": written})
    hint = typing.get_type_hints(holder, *_names_seen_by(owner), include_extras=True)["it"]
    if get_origin(hint) in (abc.Awaitable, abc.Coroutine) and get_args(hint):
        return get_args(hint)[-1]
    return hint


def _is_anything(hint: Any) -> bool:
    return isinstance(hint, TypeVar) or any(hint is each for each in _ANYTHING)


def plain_schema(hint: Any) -> dict[str, Any]:
    """The JSON Schema of a type that is stored as plain data, which most are."""
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if _is_anything(hint) or hint is bytes or hint is bytearray:
        return {}
    if isinstance(kind, type) and kind in _JSON_TYPES:
        return {"type": _JSON_TYPES[kind]}
    if kind is Annotated:
        notes = (getattr(part, "description", part) for part in parts[1:])
        words = next((note for note in notes if isinstance(note, str)), None)
        return plain_schema(parts[0]) | ({"description": words} if words else {})
    if kind is Literal and all(type(part) in _JSON_TYPES for part in parts):
        return {"enum": list(parts)}
    if kind in UNIONS:
        return {"anyOf": [plain_schema(part) for part in parts]}
    if kind in _DICTS and (not parts or parts[0] in (str, Any)):
        return {"type": "object", "additionalProperties": plain_schema(parts[1] if parts else Any)}
    if kind is tuple and parts and parts[-1] is not ...:
        return {"type": "array", "prefixItems": [plain_schema(part) for part in parts]}
    if kind is tuple or kind in _LISTS:
        return {"type": "array", "items": plain_schema(parts[0] if parts else Any)}
    raise NotSimple


def is_plainly_right(value: Any, schema: dict[str, Any]) -> bool:
    """Does it fit a schema that `plain_schema` made? If this says no, ask jsonschema."""
    if "anyOf" in schema:
        return any(is_plainly_right(value, each) for each in schema["anyOf"])
    if "enum" in schema:
        return value in schema["enum"]
    kind = schema.get("type")
    if kind == "array" and type(value) is list:
        places = chain(schema.get("prefixItems", ()), repeat(schema.get("items", {})))
        return all(map(is_plainly_right, value, places))
    if kind == "object" and type(value) is dict:
        return all(map(is_plainly_right, value.values(), repeat(schema["additionalProperties"])))
    return kind in (None, _JSON_TYPES.get(type(value))) or (kind == "number" and type(value) is int)


def anything(value: object) -> bool:
    """The check of a hint that allows any value."""
    return not isinstance(value, Typed)


def _is_rule(note: object) -> bool:
    """Does this part of an `Annotated` constrain or convert the value?"""
    is_from_pydantic = type(note).__module__.startswith(("pydantic", "annotated_types"))
    return is_from_pydantic or hasattr(note, "__get_pydantic_core_schema__")


def _items_check(kind: type, item: Check) -> Check:
    # A tuple arrives as a list.
    kinds = (list, tuple, *(each for each in (str, bytes, dict) if issubclass(each, kind)))
    if item is anything:
        return lambda value: isinstance(value, kinds)
    return lambda value: isinstance(value, kinds) and all(map(item, value))


def _dict_check(item: Check) -> Check:
    if item is anything:
        return lambda value: isinstance(value, dict)
    return lambda value: isinstance(value, dict) and all(map(item, value.values()))


def check_for(hint: Any) -> Check:
    """Tells whether a value that can be stored is right for the hint as it is, as nearly all are.

    pydantic then need not be asked. A value that fails this may still be converted.
    """
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if _is_anything(hint):
        return anything
    if isinstance(kind, type) and kind in _SCALARS:
        return lambda value: isinstance(value, _SCALARS[kind])
    if isinstance(hint, typing.NewType):
        return check_for(hint.__supertype__)
    if kind is Annotated and not any(map(_is_rule, parts[1:])):
        return check_for(parts[0])
    if kind is Literal and all(type(part) in _SCALARS for part in parts):
        return lambda value: any(isinstance(value, type(each)) and value == each for each in parts)
    if kind in UNIONS:
        checks = [check_for(part) for part in parts]
        return lambda value: any(check(value) for check in checks)
    if kind in _DICTS and (not parts or parts[0] in (str, Any)):
        return _dict_check(check_for(parts[1] if parts else Any))
    if kind in _LISTS:
        return _items_check(kind, check_for(parts[0] if parts else Any))
    raise NotSimple


def _behind(hint: Any) -> Any:
    """What a NewType or a `type` statement stands for."""
    with suppress(NameError):  # A `type` statement may name what only a type checker imports.
        return getattr(hint, "__supertype__", getattr(hint, "__value__", hint))
    return hint


def enums_in(hint: Any, *outer: Any) -> list[type[Enum]]:
    """The enums that the hint itself names. Those in its models' fields are left out."""
    if isinstance(hint, Enum):
        return [type(hint)]
    if isinstance(hint, type) and issubclass(hint, Enum):
        return [hint]
    if any(hint is each for each in outer):  # An alias may name itself.
        return []
    inner = (_behind(hint), *get_args(hint))
    return [enum for each in inner for enum in enums_in(each, hint, *outer)]
