"""What a tool or a graph's node returns, as plain data. No annotation says what that will be.

An object is stored as its class's name and its fields. It is rebuilt only as a model, a dataclass,
a named tuple or an enum that this process has already defined: nothing is imported.
"""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any
from weakref import WeakValueDictionary

from pydantic import BaseModel, ValidationError

from rtq._codec import values
from rtq._codec.annotations import NoLongerFits
from rtq._core.errors import Unstorable, path_of

TAG = "rtq:type"

_COLLECTIONS: dict[str, Callable[[Any], Any]] = {
    kind.__name__: kind for kind in (tuple, set, frozenset, deque)
}
_SCALARS = (str, int, float, bool, bytes, type(None))

_classes = WeakValueDictionary[str, type]()


class Plain:
    """Turns values into plain data and back. A subclass may add forms of its own, under `TAG`."""

    def dump(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is list:
            return [self.dump(each) for each in value]
        if kind in _COLLECTIONS.values():
            return {TAG: kind.__name__, "items": [self.dump(each) for each in value]}
        if isinstance(value, dict):
            if TAG not in value and all(type(key) is str for key in value):
                return self._dump_fields(value)
            return {TAG: "dict", "items": [self.dump(list(each)) for each in value.items()]}
        if _is_rebuilt(kind):
            _classes[path_of(kind)] = kind
            return {TAG: path_of(kind), **self._dump_object(value)}
        if isinstance(value, str):
            return str.__str__(value)
        if not values.is_storable("a value", value):
            raise Unstorable(
                f"a value of type {kind.__name__} cannot be stored; "
                "use plain data, a pydantic model or a dataclass"
            )
        return value

    def _dump_fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.dump(each) for name, each in fields.items()}

    def _dump_object(self, value: Any) -> dict[str, Any]:
        if isinstance(value, Enum):
            return {"value": self.dump(value.value)}
        if isinstance(value, tuple):
            return {"fields": self._dump_fields(value._asdict())}  # type: ignore[attr-defined]
        if not isinstance(value, BaseModel):
            names = [each.name for each in dataclasses.fields(value)]
            return {"fields": self._dump_fields({name: getattr(value, name) for name in names})}
        try:
            fields = self._dump_fields(dict(value))
        except Unstorable:  # It may have a type that only its own schema knows, such as a URL.
            with suppress(ValueError):
                return {"json": value.model_dump_json(round_trip=True, by_alias=True)}
            raise
        return {"fields": fields, "set": sorted(value.model_fields_set)}

    def load(self, data: Any) -> Any:
        """Raises `NoLongerFits` if a class has gone, or its fields have changed."""
        if isinstance(data, list):
            return [self.load(each) for each in data]
        if not isinstance(data, dict):
            return data
        if (tag := data.get(TAG)) is None:
            return {name: self.load(each) for name, each in data.items()}
        if "items" in data:
            return _COLLECTIONS.get(tag, dict)(self.load(data["items"]))
        kind = defined_class(tag, object, _is_rebuilt)
        if kind is None:
            raise NoLongerFits(f"the class {tag} is no longer defined")
        try:
            return self._load_object(kind, data)
        except (TypeError, ValidationError, ValueError) as error:
            raise NoLongerFits(f"a stored {tag} cannot be rebuilt: {error}") from None

    def _load_object(self, kind: Any, data: dict[str, Any]) -> Any:
        if "json" in data:
            return kind.model_validate_json(data["json"])
        if issubclass(kind, Enum):
            return kind(self.load(data["value"]))
        fields = self.load(data["fields"])
        if issubclass(kind, BaseModel):
            return _model(kind, fields, set(data["set"]))
        if issubclass(kind, tuple):
            return kind(**fields)
        return _dataclass(kind, fields)


def _model(kind: type[BaseModel], fields: dict[str, Any], set_fields: set[str]) -> BaseModel:
    """With no validation, since a validator may change a value that has been through it."""
    known = kind.model_fields
    dropped = set() if kind.model_config.get("extra") == "allow" else set_fields - known.keys()
    added = {name for name, each in known.items() if each.is_required()} - fields.keys()
    _require_same_fields(dropped | added)
    return kind.model_construct(set_fields, **fields)


def _dataclass(kind: Any, fields: dict[str, Any]) -> Any:
    """None of its code runs, but for the default of a field that a deploy has added."""
    value = object.__new__(kind)
    for each in dataclasses.fields(kind):
        if each.name not in fields:
            factory = each.default_factory
            fields[each.name] = each.default if factory is dataclasses.MISSING else factory()
        _require_same_fields({each.name} if fields[each.name] is dataclasses.MISSING else set())
        object.__setattr__(value, each.name, fields.pop(each.name))
    _require_same_fields(set(fields))
    return value


def _require_same_fields(changed: set[str]) -> None:
    if changed:
        raise TypeError(f"its field {min(changed)!r} was added or dropped")


def _is_rebuilt(kind: type) -> bool:
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_asdict")
    return is_named_tuple or issubclass(kind, BaseModel | Enum) or dataclasses.is_dataclass(kind)


def defined_class(
    path: str, base: type, accepts: Callable[[type], bool] = lambda kind: True
) -> type | None:
    """The subclass of `base` with this path, if the process has defined one."""
    if path not in _classes:
        name = path.rpartition(".")[2]
        for kind in _subclasses(base):
            if kind.__name__.endswith(name) and path_of(kind) == path:
                _classes[path] = kind
    found = _classes.get(path)
    return found if found and issubclass(found, base) and accepts(found) else None


def _subclasses(base: type) -> Iterator[type]:
    yield base
    below: list[type] = type.__subclasses__(base)
    for each in below:
        yield from _subclasses(each)
