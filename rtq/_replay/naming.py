"""The names and keys that a handler gives its calls, and the names of their arguments."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rtq._calls.calls import signature_of
from rtq._core import units
from rtq._core.text import is_printable

_MAX_KEY = 512


def check_name(option: str, name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= units.MAX_NAME and is_printable(name)):
        raise units.refuse(option, f"text of 1 to {units.MAX_NAME} printable characters", name)
    return str.__str__(name)


def check_key(key: object) -> str | None:
    """The key as JSON."""
    if key is None:
        return None
    is_text = isinstance(key, str) and 0 < len(key) <= _MAX_KEY
    is_number = isinstance(key, int | float) and not isinstance(key, bool) and abs(key) < 1e100
    if not (is_text or is_number):
        rule = f"a number, or text of 1 to {_MAX_KEY} characters such as str(row.id)"
        raise units.refuse("key", rule, key)
    return json.dumps(int(key) if isinstance(key, float) and key.is_integer() else key)


def argument_of(function: Callable[..., Any] | None, position: int) -> str:
    with suppress(TypeError, ValueError, IndexError):  # A built-in may have no signature.
        parameter = list(signature_of(function).parameters.values())[position] if function else None
        if parameter and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            return f"argument `{parameter.name}`"
    return f"argument {position + 1}"
