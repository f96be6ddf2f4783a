"""Finishing a value that pydantic has rebuilt from stored data. This imports pydantic."""

from __future__ import annotations

import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Set
from contextlib import suppress
from typing import Any, TypeAlias

from pydantic import AliasChoices, AliasPath, BaseModel, RootModel, TypeAdapter

from rtq._codec.flattening import fields_of
from rtq._codec.packing import Fields

Path: TypeAlias = tuple[Any, ...]
"""The keys and positions that lead to a part of the stored data."""

_LEAVES = frozenset({str, bytes, float, type(None)})


def validate(adapter: TypeAdapter[Any], data: Any, **options: Any) -> Any:
    return adapter.validate_python(data, strict=False, by_alias=True, by_name=True, **options)


_adapter_of: Callable[[Any], TypeAdapter[Any]] = functools.lru_cache(maxsize=1024)(TypeAdapter)


def _alias_keys(alias: object) -> list[Any]:
    if isinstance(alias, AliasChoices):
        return [key for choice in alias.choices for key in _alias_keys(choice)]
    if isinstance(alias, AliasPath):
        return alias.path[:1]
    return [] if alias is None else [alias]


@functools.lru_cache(maxsize=1024)
def _field_by_key(kind: type) -> dict[str, str]:
    """The field of a model or a dataclass that each stored key fills."""
    if not (declared := getattr(kind, "__pydantic_fields__", None)):
        is_dataclass = dataclasses.is_dataclass(kind)
        return (
            {field.name: field.name for field in dataclasses.fields(kind)} if is_dataclass else {}
        )
    aliases = {
        key: name for name, field in declared.items() for key in _alias_keys(field.validation_alias)
    }
    return aliases | {name: name for name in declared}


def _is_written_by(made: Any, key: str) -> bool:
    """A model's own serializer may add a key that is no field."""
    with suppress(Exception):
        return key in _adapter_of(type(made)).dump_python(made, round_trip=True, warnings=False)
    return False


class Finisher:
    """Walks a rebuilt value beside its data, and puts back what pydantic loses.

    pydantic drops the keys that a TypedDict does not name, makes an Iterable lazy, and takes every
    stored field for one that was set. It also makes a float of an int, which `keeps_ints` undoes.
    """

    def __init__(self, *, keeps_ints: bool, keeps_keys: bool) -> None:
        self._keeps_ints, self._keeps_keys = keeps_ints, keeps_keys
        self.unknown: dict[tuple[type, str], list[Path]] = {}
        """Where the data has a key for which a model or a dataclass has no field."""

    def __call__(self, made: Any, data: Any, path: Path = ()) -> Any:
        if type(data) in _LEAVES or made is data:
            return made
        if isinstance(made, RootModel):
            self(made.root, data, path)
        elif isinstance(data, dict):
            if isinstance(made, Mapping):
                return self._mapping(made, data, path)
            if isinstance(made, BaseModel) or dataclasses.is_dataclass(made):
                self._fields(made, data, path)
        elif isinstance(data, list | tuple | Set):
            return self._items(list(made) if isinstance(made, Iterator) else made, data, path)
        elif self._keeps_ints and type(data) in (int, bool) and type(made) in (int, float):
            return data if float(data) == made else made
        return made

    def _items(self, made: Any, data: Any, path: Path) -> Any:
        if isinstance(made, Set):
            self._models_in_set(made, data, path)
            if type(made) in (set, frozenset) and (ints := self._ints_in(data)):
                same_kind: type = type(made)
                return same_kind(
                    ints.get(each, each) if type(each) is float else each for each in made
                )
        elif isinstance(made, list | tuple | deque) and not isinstance(data, Set):
            pairs = enumerate(zip(made, data, strict=False))  # A NamedTuple may have a new field.
            items = [self(item, stored, (*path, at)) for at, (item, stored) in pairs]
            if len(made) == len(data) and type(made) in (list, tuple):
                return type(made)(items)
            if len(made) == len(data) and hasattr(made, "_make"):
                return made._make(items)
        return made

    def _ints_in(self, items: Iterable[Any]) -> dict[float, int]:
        return {item: item for item in items if self._keeps_ints and type(item) is int}

    def _models_in_set(self, made: Set[Any], data: Any, path: Path) -> None:
        """A set has no order, so each item's data is rebuilt once more, to find that item."""
        models = {each: each for each in made if fields_of(each) is not None}
        for kind in {type(each) for each in models}:
            for at, stored in enumerate(data):
                with suppress(ValueError, KeyError):  # The data is another kind's.
                    self(models[validate(_adapter_of(kind), stored)], stored, (*path, at))

    def _mapping(self, made: Any, data: dict[Any, Any], path: Path) -> Any:
        if made.keys() <= data.keys():
            stored_keys = list(made)
        elif len(made) == len(data):  # Its keys were converted, as from text to UUIDs.
            stored_keys = list(data)
        else:
            return made
        for key, stored_key in zip(list(made), stored_keys, strict=True):
            item = self(made[key], data[stored_key], (*path, stored_key))
            if isinstance(made, MutableMapping):
                made[key] = item
        if type(made) is dict and (ints := self._ints_in(data)):
            made = {ints.get(key, key) if type(key) is float else key: made[key] for key in made}
        if self._keeps_keys and type(made) is dict and made.keys() <= data.keys():
            return {**data, **made}  # All of a TypedDict's keys, in the order that they were given.
        return made

    def _fields(self, made: Any, data: dict[str, Any], path: Path) -> None:
        kind: type = type(made)
        names, is_model = _field_by_key(kind), isinstance(made, BaseModel)
        for key, stored in data.items():
            if (name := names.get(key)) is None:
                self._note_unknown(made, key, path)
            elif type(stored) not in _LEAVES:
                before = vars(made).get(name) if is_model else getattr(made, name, None)
                after = self(before, stored, (*path, key))
                # A model converts its fields when it is made, but a dataclass holds what it gets.
                if after is not before and self._keeps_ints and not is_model:
                    object.__setattr__(made, name, after)  # It may be frozen.
        if is_model and isinstance(data, Fields):
            made.model_fields_set.difference_update(names.get(key, key) for key in data.unset)

    def _note_unknown(self, made: Any, key: str, path: Path) -> None:
        if key in (getattr(made, "model_extra", None) or ()):
            return
        if (type(made), key) in self.unknown or not _is_written_by(made, key):
            self.unknown.setdefault((type(made), key), []).append(path)
