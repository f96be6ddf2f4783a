"""Checking a value against a handler's JSON Schema, where its code is out of reach.

The worker has the last word. This only spares the caller a task that is bound to fail, so it lets
through what is in doubt.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import Any
from uuid import UUID

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match
from pydantic import SecretBytes, SecretStr
from referencing import Registry

from rtq._codec import scalars
from rtq._codec.adapters import Adapter, Misfit
from rtq._core.text import clip

_MAX_REFERENCES = 8
_FORMATS = {"uuid": UUID, "date": date, "date-time": datetime, "time": time, "duration": timedelta}


@cache
def _formats() -> FormatChecker:
    checker = FormatChecker(())
    for name, kind in _FORMATS.items():

        def fits(value: object, adapter: Adapter = Adapter(kind)) -> bool:  # noqa: B008
            return not isinstance(value, str) or adapter.rebuild(value) is not None

        checker.checks(name, raises=Misfit)(fits)
    return checker


def _is_text(checker: object, value: object) -> bool:
    """Would JSON hold it as text?"""
    return isinstance(value, str | bytes) or scalars.as_text(value) is not None


_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine("string", _is_text),
)


def _words(error: ValidationError) -> str:
    """jsonschema's own words repeat the value, which may be secret."""
    rule, wanted = error.validator, error.validator_value
    if rule in ("required", "additionalProperties"):
        return str(error.message)
    if rule in ("anyOf", "oneOf"):
        return "it is of none of the types allowed"
    return {
        "type": f"it must be of type {wanted}",
        "format": f"it is not a valid {wanted}",
        "enum": f"it must be one of {wanted}",
    }.get(str(rule), f"it breaks the rule {rule}: {wanted}")


def _choices(
    schemas: list[Any], shared: dict[str, Any], depth: int = 0
) -> Iterator[dict[str, Any]]:
    """The schemas that these stand for, through references and unions."""
    for schema in schemas:
        if isinstance(schema, dict) and depth < _MAX_REFERENCES:
            inner = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
            if "$ref" in schema:
                inner.append(shared.get(schema["$ref"].rpartition("/")[2]))
            yield from _choices(inner, shared, depth + 1) if inner else [schema]


def _described(value: Any, schemas: list[Any], shared: dict[str, Any]) -> Any:
    choices = list({id(each): each for each in _choices(schemas, shared)}.values())
    if isinstance(value, dict):
        for key, item in value.items():
            inner = [
                each.get("properties", {}).get(key, each.get("additionalProperties"))
                for each in choices
            ]
            value[key] = _described(item, inner, shared)
    elif isinstance(value, list):
        for at, item in enumerate(value):
            inner = [
                (each.get("prefixItems", [])[at:] or [each.get("items")])[0] for each in choices
            ]
            value[at] = _described(item, inner, shared)
    else:
        return _described_scalar(
            value, [each.get("format") or each.get("type") for each in choices]
        )
    return value


def _described_scalar(value: Any, kinds: list[Any]) -> Any:
    if isinstance(value, str | bytes) and "password" in kinds:
        return SecretStr(value) if isinstance(value, str) else SecretBytes(value)
    has_zone = isinstance(value, datetime | time) and value.tzinfo is not None
    if kinds and None not in kinds and not (has_zone or scalars.is_secret(value)):
        return scalars.as_text(value) or value
    return value


def as_described(value: Any, schema: dict[str, Any]) -> Any:
    """The value as a caller with the handler's code would store it. It is changed in place.

    Text for a secret becomes a secret, so that no report shows it. A UUID, a decimal or a date
    becomes text where the annotation will rebuild it, so that release 1.1 can read it too.
    """
    return _described(value, [schema], schema["$defs"])


def problem_with(value: Any, schema: dict[str, Any]) -> str | None:
    # With an empty registry, a `$ref` to elsewhere is never fetched.
    validator = _Validator(schema, format_checker=_formats(), registry=Registry())
    with suppress(Exception):  # Such as for a pattern that only pydantic can read.
        if error := best_match(validator.iter_errors(value)):
            where = ".".join(map(str, error.absolute_path))
            return clip(f"{where}: {_words(error)}".removeprefix(": "), 500)
    return None
