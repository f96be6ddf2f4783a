"""Richer values as plain data, and whether one came back the same. This imports pydantic."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import datetime, time
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel, TypeAdapter
from pydantic_core import to_jsonable_python

from rtq._codec import scalars
from rtq._codec.checks import MAX_DEPTH, Misfit, limit
from rtq._codec.packing import CONTAINERS, Fields, Shape
from rtq._core.text import quote

_SEQUENCES = (list, tuple, deque)


class NeverStored(Misfit):
    """A value that cannot be stored, whatever its annotation."""


def fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a model or a dataclass, without private attributes. None for other values."""
    if isinstance(value, BaseModel):
        own = {name: vars(value).get(name) for name in type(value).model_fields}
        return own | (value.model_extra or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    return None


class Flattener:
    """Makes plain data of what pydantic has dumped. It walks the original value alongside, since
    only the original says which fields were set, and which are secret.

    With `keeps_scalars`, a UUID, a decimal or a time stays one, and does not become text. With
    `keeps_shapes`, sets, tuples, enums' members and keys that are not text become `Shape`s.
    """

    def __init__(self, *, keeps_scalars: bool = False, keeps_shapes: bool = False) -> None:
        self._keeps_scalars, self._keeps_shapes = keeps_scalars, keeps_shapes
        self._room = limit.get()

    def __call__(self, dumped: Any, source: Any, depth: int = 0) -> Any:
        self._room -= 1
        if self._room < 0 or depth > MAX_DEPTH:
            raise NeverStored("it is too large, or nested too deep")
        while isinstance(source, RootModel):
            source = source.root
        if scalars.is_secret(source) or (self._keeps_scalars and scalars.take_apart(source)):
            return source
        if isinstance(source, Iterator):  # It may be endless.
            raise NeverStored(f"a {type(source).__name__} is never stored")
        if dumped is None or type(dumped) in (bool, int, float, str, bytes):
            return dumped
        if isinstance(dumped, Mapping):
            return self._mapping(dumped, source, depth + 1)
        if isinstance(dumped, (Set, *_SEQUENCES)):
            return self._items(dumped, source, depth + 1)
        if fields_of(dumped) is not None:
            return self(
                TypeAdapter(type(dumped)).dump_python(dumped, warnings=False), dumped, depth
            )
        return self._scalar(dumped, depth)

    def _scalar(self, value: Any, depth: int) -> Any:
        if scalars.is_secret(value) or (self._keeps_scalars and scalars.take_apart(value)):
            return value
        if hasattr(value, "get_secret_value"):
            raise NeverStored(f"a {type(value).__name__} is never stored; use SecretStr")
        if isinstance(value, Iterator):
            raise Misfit(f"a {type(value).__name__} is never stored")
        if isinstance(value, Enum) and self._keeps_shapes:
            return [Shape.MEMBER, type(value).__name__, self(value.value, None, depth + 1)]
        return to_jsonable_python(value)

    def _mapping(self, dumped: Mapping[Any, Any], source: Any, depth: int) -> Any:
        if type(source) is dict and dumped.keys() <= source.keys():
            dumped = {**source, **dumped}  # pydantic drops the keys that a TypedDict does not name.
        sources: Iterable[Any]
        if not isinstance(source, Mapping):
            sources = map((fields_of(source) or {}).get, dumped)
        elif len(source) == len(dumped) and source.keys() != dumped.keys():  # They became text.
            sources = source.values()
        else:
            sources = map(source.get, dumped)
        items = [self(*pair, depth) for pair in zip(dumped.values(), sources, strict=True)]
        if self._keeps_shapes and any(type(key) is not str for key in dumped):
            keys = (self(key, key, depth) for key in dumped)
            return [Shape.PAIRS, *map(list, zip(keys, items, strict=True))]
        made = dict(zip(map(_key, dumped), items, strict=True))
        if isinstance(source, BaseModel):
            unset = type(source).model_fields.keys() - source.model_fields_set
            return Fields(made, unset) if unset else made
        return made

    def _items(self, dumped: Any, source: Any, depth: int) -> list[Any]:
        is_alike = isinstance(source, (Set, *_SEQUENCES)) and len(source) == len(dumped)
        # Two sets need not list their items in one order.
        sources = source if is_alike and not isinstance(dumped, Set) else dumped
        items = [self(item, each, depth) for item, each in zip(dumped, sources, strict=True)]
        if isinstance(dumped, Set) or isinstance(source, Set):
            items.sort(key=repr)  # In one order, since a replay finds a spawn by its arguments.
        shapes = (shape for shape, kind in CONTAINERS.items() if isinstance(dumped, kind))
        return [*shapes, *items] if self._keeps_shapes else items


def _key(key: object) -> str:
    if type(key) is str:
        return key
    if scalars.is_secret(key):
        raise NeverStored("a secret cannot be the key of a dict")
    (text,) = to_jsonable_python({key: None})
    return str(text)


def _kind(value: object) -> type:
    """`Page[Item](...)` and `Page(...)` make the same kind of thing."""
    generic = getattr(value, "__pydantic_generic_metadata__", {})
    return generic.get("origin") or type(value)


def _compared_fields(value: Any) -> dict[str, Any] | None:
    if (fields := fields_of(value)) is not None and dataclasses.is_dataclass(value):
        return {f.name: fields[f.name] for f in dataclasses.fields(value) if f.compare}
    return fields


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Compares a value with what it becomes once it is stored and rebuilt."""

    as_base: bool
    """Whether an instance of a subclass may come back as the annotated class."""
    enums: Set[type[Enum]]
    """The enums that the annotation names. Members of others may come back as their values."""

    def difference(self, given: Any, back: Any, path: str = "") -> str | None:
        if (pairs := self._pairs(given, back)) is not None:
            return next(
                filter(None, (self.difference(a, b, path + at) for at, a, b in pairs)), None
            )
        if self._is_same_scalar(given, back):
            return None
        now = "changed" if type(given) is type(back) else f"as {type(back).__name__}"
        return f"the {type(given).__name__}{path and f' at {path}'} would come back {now}"

    def _pairs(self, given: Any, back: Any) -> list[tuple[str, Any, Any]] | None:
        """Their parts side by side, if they are containers of one form."""
        if (fields := _compared_fields(given)) is not None:
            theirs = _compared_fields(back)
            is_alike = _kind(given) is _kind(back) and fields.keys() == (theirs or {}).keys()
            is_base = self.as_base and isinstance(given, _kind(back))
            if theirs is not None and (is_alike or is_base):
                return [(f".{name}", fields.get(name), theirs[name]) for name in theirs]
        elif isinstance(given, Mapping) and isinstance(back, Mapping):
            if given.keys() == back.keys() and _count_of_ints(given) == _count_of_ints(back):
                items = [(f"[{quote(key)}]", given[key], back[key]) for key in given]
                return [*_equal_items(given, back), *items]
        elif isinstance(given, Set) and isinstance(back, Set):
            return _equal_items(given, back) if given == back else None
        elif isinstance(given, _SEQUENCES) and isinstance(back, _SEQUENCES):
            is_alike = isinstance(given, deque) == isinstance(back, deque)
            if is_alike and len(given) == len(back):
                return [(f"[{at}]", *pair) for at, pair in enumerate(zip(given, back, strict=True))]
        return None

    def _is_same_scalar(self, given: Any, back: Any) -> bool:
        if fields_of(given) is not None or isinstance(given, (Mapping, Set, *_SEQUENCES)):
            return False
        if isinstance(given, datetime | time):  # Equal moments may be in different zones.
            return scalars.take_apart(given) == scalars.take_apart(back)
        if type(given) in self.enums:
            return bool(given == back) and type(given) is type(back)
        if any(map(scalars.take_apart, (given, back))) and not isinstance(given, type(back)):
            return False  # Decimal(1) equals 1.
        return bool(given == back or (given != given and back != back))  # NaN


def _count_of_ints(keys: Iterable[Any]) -> int:
    """Keys are stored as text, so the key 1 of a `dict[float, ...]` would come back as 1.0."""
    return sum(type(key) is int for key in keys)


def _equal_items(given: Iterable[Any], back: Iterable[Any]) -> list[tuple[str, Any, Any]]:
    theirs = {each: each for each in back}
    return [("", each, theirs[each]) for each in given if type(each) is not str]
