"""Richer values to plain data and back, through pydantic. Only an annotation that needs this
imports it, since pydantic takes longer to import than all of rtq."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping, Set
from enum import Flag
from typing import Any, Literal

from pydantic import BaseModel, PydanticSchemaGenerationError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from rtq._core.text import clip, describe, quote
from rtq._core.values import MAX_BYTES, MAX_DEPTH

_PROBLEMS_SHOWN = 3


class Misfit(Exception):
    """A value and a type do not go together. The message holds no value, which may be secret."""


class _Flattener:
    def __init__(self) -> None:
        self._room = MAX_BYTES

    def __call__(self, value: Any, depth: int = 0) -> Any:
        self._room -= 1
        if self._room < 0 or depth > MAX_DEPTH:
            raise Misfit("it is too large, or nested too deep")
        if value is None or type(value) in (bool, int, float, str, bytes):
            return value
        if isinstance(value, Mapping):
            return {_key(key): self(item, depth + 1) for key, item in value.items()}
        if isinstance(value, Set):  # In one order, since a replay finds a spawn by its arguments.
            return sorted((self(item, depth + 1) for item in value), key=repr)
        if isinstance(value, list | tuple | deque):
            return [self(item, depth + 1) for item in value]
        if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
            return self(TypeAdapter(type(value)).dump_python(value, warnings=False), depth)
        if isinstance(value, Iterator) or hasattr(value, "get_secret_value"):
            raise Misfit(f"a {type(value).__name__} is never stored")
        return to_jsonable_python(value)


def _key(key: object) -> str:
    if type(key) is str:
        return key
    (text,) = to_jsonable_python({key: None})
    return str(text)


def flatten(value: object) -> Any:
    """Plain data for a value whose annotation is elsewhere."""
    try:
        return _Flattener()(value)
    except (TypeError, ValueError) as error:
        raise Misfit(_first_line(error)) from None


def _first_line(error: Exception) -> str:
    return clip(describe(error).partition("\n")[0], 200)


def _fields(value: Any) -> dict[str, Any] | None:
    """Those that a model or a dataclass is made of. Its private attributes are not among them."""
    if isinstance(value, BaseModel):
        own = {name: vars(value).get(name) for name in type(value).model_fields}
        return own | (value.model_extra or {})
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
    return None


def _kind(value: object) -> type:
    """`Page[Item](...)` and `Page(...)` make the same kind of thing."""
    generic = getattr(value, "__pydantic_generic_metadata__", {})
    return generic.get("origin") or type(value)


def _difference(given: Any, back: Any, as_base: bool, path: str = "") -> str | None:
    pairs: list[tuple[str, Any, Any]] | None = None
    if (fields := _fields(given)) is not None:
        theirs = _fields(back)
        is_alike = _kind(given) is _kind(back) and fields.keys() == (theirs or {}).keys()
        if theirs is not None and (is_alike or (as_base and isinstance(given, _kind(back)))):
            pairs = [(f".{name}", fields.get(name), theirs[name]) for name in theirs]
    elif isinstance(given, Mapping) and isinstance(back, Mapping):
        if given.keys() == back.keys():
            pairs = [(f"[{quote(key)}]", given[key], back[key]) for key in given]
    elif isinstance(given, list | tuple) and isinstance(back, list | tuple):
        if len(given) == len(back):
            pairs = [(f"[{at}]", each, back[at]) for at, each in enumerate(given)]
    elif given == back or (given != given and back != back):  # NaN
        return None
    if pairs is not None:
        return next(
            filter(None, (_difference(a, b, as_base, path + at) for at, a, b in pairs)), None
        )
    now = "changed" if type(given) is type(back) else f"as {type(back).__name__}"
    return f"the {type(given).__name__}{path and f' at {path}'} would come back {now}"


def _whole(made: Any, given: Any) -> Any:
    """pydantic drops the keys that a TypedDict does not name, and makes an Iterable lazy."""
    if isinstance(made, Iterator) and type(given) is list:
        made = list(made)
    if type(made) is list and type(given) is list and len(made) == len(given):
        return list(map(_whole, made, given))
    if type(made) is dict and type(given) is dict and made.keys() <= given.keys():
        kept = {key: _whole(item, given[key]) for key, item in made.items()}
        return kept | {key: item for key, item in given.items() if key not in kept}
    return made


class Adapter:
    def __init__(self, annotation: Any) -> None:
        try:
            self._adapter = TypeAdapter[Any](annotation)
            self._adapter.rebuild()
        except PydanticSchemaGenerationError:  # Its advice, to allow any type, would not help.
            raise Misfit("pydantic cannot rebuild that type; use a dataclass or a model") from None
        except Exception as error:
            raise Misfit(f"pydantic cannot rebuild that type ({_first_line(error)})") from None

    def rebuild(self, plain: Any) -> Any:
        try:
            value = self._adapter.validate_python(plain, strict=False, by_alias=True, by_name=True)
            return _whole(value, plain)
        except ValidationError as error:
            problems = [
                f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ")
                for each in error.errors()[:_PROBLEMS_SHOWN]
            ]
            raise Misfit(clip("; ".join(problems), 500)) from None

    def flatten(self, value: object, as_base: bool) -> Any:
        """Plain data from which `rebuild` makes the same value. With `as_base`, an instance of a
        subclass may come back as the annotated class."""
        try:
            return self._flatten(value, "python", as_base)  # This keeps bytes, as JSON cannot.
        except Misfit as misfit:
            if isinstance(value, Iterator):  # It may be endless.
                raise
            try:
                plain = self._flatten(value, "json", as_base)  # Some types serialize only so.
            except Misfit:
                raise misfit from None
        return sorted(plain, key=repr) if isinstance(value, Set) else plain

    def _flatten(self, value: object, mode: Literal["python", "json"], as_base: bool) -> Any:
        try:
            dumped = self._adapter.dump_python(
                value, mode=mode, by_alias=False, round_trip=True, warnings=False
            )
            plain = flatten(_whole(dumped, value))
            difference = _difference(value, self.rebuild(plain), as_base)
        except Misfit:
            raise
        except Exception as error:  # From a type's own code. A retry would only repeat the work.
            raise Misfit(_first_line(error)) from None
        if difference:
            raise Misfit(difference)
        return plain


class _Schemas(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}

    def enum_schema(self, schema: Any) -> dict[str, Any]:
        if not issubclass(schema["cls"], Flag):
            return super().enum_schema(schema)
        flags = ", ".join(f"{each.value} ({each.name})" for each in schema["cls"])
        return {"type": "integer", "description": f"A sum of any of {flags}."}

    def default_schema(self, schema: Any) -> dict[str, Any]:
        """A default that is text is often a key, read from the environment."""
        if isinstance(schema.get("default"), bool | int | float):
            return super().default_schema(schema)
        return self.generate_inner(schema["schema"])


def json_schemas(adapters: Mapping[str, Adapter]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The JSON Schema of each, and the `$defs` that those refer to."""
    schemas, shared = TypeAdapter.json_schemas(
        [(name, "validation", each._adapter) for name, each in adapters.items()],
        schema_generator=_Schemas,
    )
    return {name: schema for (name, _), schema in schemas.items()}, shared.get("$defs", {})
