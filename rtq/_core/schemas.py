"""Checking a value against a handler's JSON Schema, where its code is out of reach.

The worker has the last word. This only spares the caller a task that is bound to fail, so it lets
through what is in doubt.
"""

from __future__ import annotations

from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import Any
from uuid import UUID

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from rtq._core.adapters import Adapter, Misfit
from rtq._core.text import clip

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
    return isinstance(value, str | bytes | datetime)  # What JSON would hold as text.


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


def problem_with(value: Any, schema: dict[str, Any]) -> str | None:
    # With an empty registry, a `$ref` to elsewhere is never fetched.
    validator = _Validator(schema, format_checker=_formats(), registry=Registry())
    with suppress(Exception):  # Such as for a pattern that only pydantic can read.
        if error := best_match(validator.iter_errors(value)):
            where = ".".join(map(str, error.absolute_path))
            return clip(f"{where}: {_words(error)}".removeprefix(": "), 500)
    return None
