"""JSON that a person or a program has typed."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import Any

from rtq._codec.values import MAX_DEPTH
from rtq._core.errors import InvalidInput

# Values are checked exactly when they are stored. This only keeps one from overflowing a stack
# before that, and leaves room for a request around it.
_MAX_DEPTH = 2 * MAX_DEPTH


class NotJson(InvalidInput):
    """The caller may take it as text. Any other refusal is of JSON that rtq cannot hold."""


def read_json(label: str, text: str | bytearray, *, allow_nan: bool = True) -> Any:
    def constant(word: str) -> float:
        if not allow_nan:
            raise NotJson(f"{label} is not JSON, which has no {word}")
        return float(word)

    too_deep = InvalidInput(f"{label} is nested more than {MAX_DEPTH} deep")
    try:
        value = json.loads(text, parse_constant=constant, parse_int=_whole_number(label))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise NotJson(f"{label} is not JSON: {error}") from None
    except RecursionError:
        raise too_deep from None
    if _is_too_deep(value):
        raise too_deep
    return value


def json_or_text(label: str, text: str, *, allow_nan: bool = True) -> Any:
    try:
        return read_json(label, text, allow_nan=allow_nan)
    except NotJson:
        return text


def _whole_number(label: str) -> Callable[[str], int]:
    def parse(digits: str) -> int:
        try:
            return int(digits)
        except ValueError:
            most = sys.get_int_max_str_digits()
            raise InvalidInput(
                f"{label} has a number of over {most:,} digits; put it in double quotes, as text"
            ) from None

    return parse


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        inner: list[object] = []
        for each in level:
            if isinstance(each, dict | list):
                inner += each.values() if isinstance(each, dict) else each
        level = inner
    return bool(level)
