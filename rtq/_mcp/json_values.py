"""Getting users' JSON values through a client unchanged.

Clients that are written in JavaScript hold every number as a float, and so round large integers.
JSON inside a string passes through any client as it is.
"""

from __future__ import annotations

import json
import math

from rtq._core.errors import InvalidInput

_MAX_EXACT_INTEGER = 2**53 - 1


def has_large_integer(value: object) -> bool:
    stack = [value]
    while stack:
        each = stack.pop()
        if isinstance(each, dict | list):
            stack += each.values() if isinstance(each, dict) else each
        elif isinstance(each, int) and abs(each) > _MAX_EXACT_INTEGER:
            return True
    return False


def refuse_large_integers(name: str, value: object) -> None:
    if has_large_integer(value):
        raise InvalidInput(
            f"{name} has an integer beyond {_MAX_EXACT_INTEGER}, which your client may have "
            f"rounded; give the whole {name} as a string of JSON"
        )


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def read_value(given: object) -> object:
    """A string holds JSON. Anything else is JSON that the client has parsed already."""
    if not isinstance(given, str):
        refuse_large_integers("value", given)
        return given
    try:
        return json.loads(given, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise InvalidInput("value is nested too deeply") from None
    except ValueError:
        raise InvalidInput(
            'value must be JSON, such as false, 3 or {"size": "large"}; to send words, use text'
        ) from None
