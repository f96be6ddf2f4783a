"""Values that arrive as text: from a command line, a form, a plan, an assistant or a program.

JSON cannot say whether 0.10 is a float or a decimal. So a number keeps its digits, as a `Numeral`,
until `as_meant` is told what the handler's annotation wants.
"""

from __future__ import annotations

import json
import math
import re
import sys
from contextlib import suppress
from decimal import Decimal
from typing import Any, Self

from rtq._codec.places import ANYWHERE, SchemaPlace
from rtq._codec.values import MAX_DEPTH
from rtq._core.errors import InvalidInput
from rtq._core.text import clip, quote, suggest

# Values are checked exactly when they are stored. This only keeps one from overflowing a stack
# before that, and leaves room for a request around it.
_MAX_DEPTH = 2 * MAX_DEPTH
_STORABLE = range(-(2**63), 2**64)
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


class NotJson(InvalidInput):
    """The text is not JSON at all, so a caller may use it as plain text."""


class Numeral(float):
    """A number with the text that it was written as. Left as it is, it is stored as a float."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text

    @property
    def is_whole(self) -> bool:
        """Was it written with no point and no exponent?"""
        return self.text.lstrip("+-").isdigit()

    @property
    def is_exact(self) -> bool:
        """Does the float have every digit? It does for 0.1, and for C's 0.10000000000000001."""
        with suppress(ArithmeticError):  # The exponent is beyond even a Decimal.
            written = Decimal(self.text)
            places = len(written.as_tuple().digits) - 1
            return written in (Decimal(repr(self)), Decimal(f"{self:.{places}e}"))
        return False


def number(text: str) -> int | Numeral:
    """An int if rtq can store it as one."""
    with suppress(ValueError):
        if (whole := int(text)) in _STORABLE:
            return whole
    return Numeral(text)


def distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`. Without it, JSON keeps only the last value of a repeated key."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InvalidInput(f"{quote(key)} is given twice")
        found[key] = value
    return found


def read_json(label: str, text: str | bytearray, *, allow_nan: bool = True) -> Any:
    def constant(word: str) -> float:
        if not allow_nan:
            raise NotJson(f"{label} is not JSON, which has no {word}")
        return float(word)

    too_deep = InvalidInput(f"{label} is nested more than {MAX_DEPTH} deep")
    try:
        value = json.loads(
            text, parse_constant=constant, parse_float=Numeral, object_pairs_hook=distinct_keys
        )
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise NotJson(f"{label} is not JSON: {error}") from None
    except RecursionError:
        raise too_deep from None
    except InvalidInput:
        raise
    except ValueError:  # Python's limit on converting text to an int.
        raise InvalidInput(
            f"{label} has a number of over {sys.get_int_max_str_digits():,} digits; "
            "put it in double quotes, as text"
        ) from None
    if _is_too_deep(value):
        raise too_deep
    return value


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        inner: list[object] = []
        for each in level:
            if isinstance(each, dict | list):
                inner += each.values() if isinstance(each, dict) else each
        level = inner
    return bool(level)


def json_or_text(label: str, text: str, place: SchemaPlace = ANYWHERE) -> Any:
    """What a person means by a word on a command line, or by a field of a form."""
    if place.takes_text:
        return text
    try:
        # Alone, "NaN" and "Infinity" are words.
        value = read_json(label, text, allow_nan=text.lstrip().startswith(("[", "{")))
    except NotJson:
        if place.kinds <= {"array", "object", "null"}:
            raise
        value = text
    return as_meant(label, value, place)


def as_meant(label: str, value: Any, place: SchemaPlace = ANYWHERE, path: str = "") -> Any:
    """A copy, with each number in the form that its place wants.

    Raises `InvalidInput` where a part would be lost: digits that a float cannot hold, or a key that
    a model would ignore. The schema's other rules are checked afterwards.
    """
    if isinstance(value, dict):
        fields = place.fields
        for key in value if fields else ():
            if key not in fields:
                hint = suggest(key, fields) or f"; the fields are {clip(', '.join(fields), 200)}"
                raise InvalidInput(f"{label}{path} has no field {quote(key)}{hint}")
        return {
            key: as_meant(label, item, place.member(key), f"{path}[{quote(key)}]")
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            as_meant(label, item, place.item(at), f"{path}[{at}]") for at, item in enumerate(value)
        ]
    kinds = place.kinds - {"null"}
    if isinstance(value, str) and kinds <= {"integer", "number"} and kinds:
        # Only a number fits here, so .5, +5 and "5" can mean nothing else.
        value = number(value.strip()) if _NUMBER.fullmatch(value.strip()) else value
    elif type(value) is int and value not in _STORABLE:
        value = Numeral(str(value))
    return _number_for(kinds, value, label + path) if isinstance(value, Numeral) else value


def _number_for(kinds: set[str], written: Numeral, label: str) -> str | int | float:
    if "decimal" in kinds and kinds.isdisjoint({"number", "string", "any"}):
        return written.text
    # Only an annotation of float may round. Release 1.1 publishes a Decimal as number or string.
    if "number" in kinds and kinds.isdisjoint({"decimal", "string"}) and math.isfinite(written):
        return float(written)
    if kinds == {"integer"} and written.is_integer() and written:
        whole = int(exact := Decimal(written.text))
        if whole == exact and whole in _STORABLE:
            return whole
    if written.is_exact and not written.is_whole:
        return float(written)
    if kinds == {"integer"} and not written.is_whole:
        raise InvalidInput(f"{label} must be an integer of at most 64 bits")
    if kinds <= {"integer", "number"}:
        raise InvalidInput(f"{label} does not fit in 64 bits; a Decimal parameter would take it")
    problem = (
        "does not fit in 64 bits" if written.is_whole else "has more digits than a float holds"
    )
    raise InvalidInput(f"{label} {problem}; put it in double quotes, as text")
