"""A VALUE on the command line."""

from __future__ import annotations

import sys

from rtq._codec.json_input import NotJson, json_or_text, read_json
from rtq._codec.values import MAX_BYTES
from rtq._core.errors import InvalidInput

_MAX_TEXT = 2 * MAX_BYTES  # JSON takes more room than the stored form.


def _text(word: str) -> str:
    """The word itself, or stdin if it is "-"."""
    try:
        word = sys.stdin.read(_MAX_TEXT + 1) if word == "-" else word
    except UnicodeDecodeError:
        raise InvalidInput(
            "the value on stdin is not text; encode it, such as with base64"
        ) from None
    if len(word) > _MAX_TEXT:
        raise InvalidInput(
            f"the value is too large: the limit is {MAX_BYTES >> 20} MiB once stored"
        )
    return word


def read_value(word: str) -> object:
    """JSON if it is JSON, else text. A number that a float cannot hold is refused."""
    return json_or_text("the value", _text(word))


def read_computed_value(word: str) -> object:
    """For a program's output, whose numbers may be longer than a float, as bc's are. They are
    rounded, since a refusal would lose the work that made them."""
    text = _text(word)
    try:
        return read_json("the value", text)
    except NotJson:
        return text
