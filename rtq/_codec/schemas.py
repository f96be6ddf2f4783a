"""Checking a value against a handler's JSON Schema, where its code is out of reach.

The worker checks the value again, by the annotation itself. This check only spares the caller a
task that is bound to fail, so it accepts a value when in doubt.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, partial
from typing import Any
from uuid import UUID

import pydantic_core
from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match
from pydantic import SecretBytes, SecretStr
from pydantic_core.core_schema import decimal_schema
from referencing import Registry

from rtq._codec import scalars
from rtq._codec.adapters import Adapter
from rtq._codec.checks import Misfit
from rtq._codec.places import SchemaPlace
from rtq._core.text import clip

_FORMATS = {"uuid": UUID, "date": date, "date-time": datetime, "time": time, "duration": timedelta}


def _is_readable(adapter: Adapter, value: object) -> bool:
    return not isinstance(value, str) or adapter.rebuild(value) is not None


@cache
def _formats() -> FormatChecker:
    checker = FormatChecker(())
    for name, kind in _FORMATS.items():
        checker.checks(name, raises=Misfit)(partial(_is_readable, Adapter(kind)))
    return checker


def _is_text(checker: object, value: object) -> bool:
    """Would JSON hold it as text?"""
    return isinstance(value, str | bytes) or scalars.as_text(value) is not None


def _decimal(
    validator: object, rules: dict[str, Any], value: object, schema: object
) -> Iterator[ValidationError]:
    """The keyword that `adapters` adds for a decimal, since `minimum` and its like ignore text."""
    if isinstance(value, str | int | float | Decimal):
        exact: dict[str, Any] = {
            name: Decimal(rule) if isinstance(rule, str) else rule for name, rule in rules.items()
        }
        try:
            pydantic_core.SchemaValidator(decimal_schema(**exact)).validate_python(value)
        except pydantic_core.ValidationError as error:
            problem = error.errors()[0]
            is_unreadable = problem["type"] == "decimal_parsing"
            words = (
                "it is not a valid decimal, such as 1234.50" if is_unreadable else problem["msg"]
            )
            yield ValidationError(words)


_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    validators={"decimal": _decimal},
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine("string", _is_text),
)


def _cause(error: ValidationError) -> ValidationError:
    """In a union such as `date | None`, the error of the one alternative of the value's type."""
    inner = error.context or []
    other_types = {e.schema_path[0] for e in inner if e.validator == "type" and not e.path}
    left = [each for each in inner if each.schema_path[0] not in other_types]
    return _cause(left[0]) if len({each.schema_path[0] for each in left}) == 1 else error


def _words(error: ValidationError) -> str:
    """jsonschema's own words repeat the value, which may be secret."""
    rule, wanted = error.validator, error.validator_value
    if rule in ("required", "additionalProperties", "decimal"):
        return str(error.message)
    if rule in ("anyOf", "oneOf"):
        return "it is of none of the types allowed"
    return {
        "type": f"it must be of type {wanted}",
        "format": f"it is not a valid {wanted}",
        "enum": f"it must be one of {wanted}",
    }.get(str(rule), f"it breaks the rule {rule}: {wanted}")


def _described(value: Any, place: SchemaPlace) -> Any:
    if isinstance(value, dict):
        for key, item in value.items():
            value[key] = _described(item, place.member(key))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            value[at] = _described(item, place.item(at))
    else:
        return _described_scalar(value, place.kinds)
    return value


def _described_scalar(value: Any, kinds: set[str]) -> Any:
    if isinstance(value, str | bytes) and "password" in kinds:
        return SecretStr(value) if isinstance(value, str) else SecretBytes(value)
    has_zone = isinstance(value, datetime | time) and value.tzinfo is not None
    if "any" not in kinds and not (has_zone or scalars.is_secret(value)):
        return scalars.as_text(value) or value
    return value


def as_described(value: Any, schema: dict[str, Any]) -> Any:
    """The value as a caller with the handler's code would store it. It is changed in place.

    Text for a secret becomes a secret, so that no report shows it. A UUID, a decimal or a date
    becomes text where the annotation will rebuild it, so that release 1.1 can read it too.
    """
    return _described(value, SchemaPlace.of(schema))


def problem_with(value: Any, schema: dict[str, Any]) -> str | None:
    # With an empty registry, a `$ref` to elsewhere is never fetched.
    validator = _Validator(schema, format_checker=_formats(), registry=Registry())
    with suppress(Exception):  # Such as for a pattern that only pydantic can read.
        if error := best_match(validator.iter_errors(value)):
            error = _cause(error)
            where = ", ".join(
                f"item {part + 1}" if isinstance(part, int) else part
                for part in error.absolute_path
            )
            return clip(f"{where}: {_words(error)}".removeprefix(": "), 500)
    return None
