"""Getting users' JSON values through a client unchanged.

Clients that are written in JavaScript hold every number as a float, and so round long numbers.
JSON inside a string passes through any client as it is.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from decimal import Decimal

from rtq._codec.json_input import NotJson, as_meant, read_json
from rtq._codec.json_output import MAX_EXACT_INTEGER
from rtq._core.errors import InvalidInput


def _scalars(value: object) -> Iterator[object]:
    stack = [value]
    while stack:
        if isinstance(each := stack.pop(), dict | list):
            stack += each.values() if isinstance(each, dict) else each
        else:
            yield each


def has_large_integer(value: object) -> bool:
    return any(isinstance(each, int) and abs(each) > MAX_EXACT_INTEGER for each in _scalars(value))


def _is_long_float(value: object) -> bool:
    digits = Decimal(repr(value)).normalize().as_tuple().digits if isinstance(value, float) else ()
    return len(digits) > sys.float_info.dig


def refuse_long_numbers(name: str, value: object) -> None:
    if has_large_integer(value):
        what = f"an integer beyond {MAX_EXACT_INTEGER}"
    elif any(map(_is_long_float, _scalars(value))):
        what = f"a number of over {sys.float_info.dig} digits"
    else:
        return
    raise InvalidInput(
        f"{name} has {what}, which your client may have rounded; "
        f"give the whole {name} as a string of JSON"
    )


def read_value(given: object) -> object:
    """A string holds JSON. Anything else is JSON that the client has parsed already."""
    if not isinstance(given, str):
        refuse_long_numbers("value", given)
        return given
    try:
        return as_meant("value", read_json("value", given, allow_nan=False))
    except NotJson:
        raise InvalidInput(
            'value must be JSON, such as false, 3 or {"size": "large"}; to send words, use text'
        ) from None
