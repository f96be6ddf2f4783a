"""A VALUE on the command line."""

from __future__ import annotations

import sys

from rtq._codec.json_input import json_or_text
from rtq._codec.values import MAX_BYTES
from rtq._core.errors import InvalidInput

_MAX_TEXT = 8 * MAX_BYTES  # JSON spends up to six bytes on one.


def read_value(word: str) -> object:
    """JSON if it is JSON, else text. "-" reads stdin."""
    try:
        word = sys.stdin.read(_MAX_TEXT + 1) if word == "-" else word
    except UnicodeDecodeError:
        raise InvalidInput(
            "the value on stdin is not text; encode it, such as with base64"
        ) from None
    if len(word) > _MAX_TEXT:
        raise InvalidInput("the value is too large: the limit is 1 MiB once stored")
    return json_or_text("the value", word)
