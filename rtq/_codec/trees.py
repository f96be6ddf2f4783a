"""A packed value as JSON and back, with nothing lost, for exports.

What JSON lacks is an object with one key, which begins with "$":

    {"$bytes": base64}            {"$float": "nan"}       {"$time": [seconds, nanoseconds]}
    {"$type": [code, tree]}       one of msgpack's extension types; see packing.py and scalars.py
    {"$pairs": [[key, tree]]}     a map whose keys repeat, are not text, or begin with "$"

Neither direction imports or builds any of an app's types.
"""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import msgpack

from rtq._codec import scalars
from rtq._codec.packing import Shape

Tree: TypeAlias = Any

# A model stores its UUIDs, decimals and dates as text. Their stand-ins must have the same form.
_STAND_INS = {
    re.compile(r"\w{8}(-\w{4}){3}-\w{12}"): "00000000-0000-0000-0000-000000000000",
    re.compile(r"-?\d+(\.\d+)?"): "0",
    re.compile(r"\d{4}-\d\d-\d\d"): "1970-01-01",
    re.compile(r"\d{4}-\d\d-\d\dT[\d:.+Z-]+"): "1970-01-01T00:00:00Z",
}
# Such as `clientId` or `x509_cert_url`: short words, with digits only at their ends.
_WORD = r"[A-Za-z]{1,24}\d{0,3}"
_FIELD_NAME = re.compile(rf"_*{_WORD}(?:[-_. ]+{_WORD})*")


def to_tree(packed: bytes) -> Tree:
    """Raises `ValueError` if the bytes are not one packed value."""
    return _plain(msgpack.unpackb(packed, strict_map_key=False, object_pairs_hook=tuple))


def _plain(value: Any) -> Tree:
    match value:
        case msgpack.ExtType(code=code, data=data):
            return {"$type": [code, to_tree(data)] if data else [code]}
        case msgpack.Timestamp():
            return {"$time": [*divmod(value.to_unix_nano(), 10**9)]}
        case list():
            return [*map(_plain, value)]
        case tuple():
            keys = {key for key, _ in value if isinstance(key, str) and not key.startswith("$")}
            if len(keys) == len(value):
                return {key: _plain(item) for key, item in value}
            return {"$pairs": [[_plain(key), _plain(item)] for key, item in value]}
        case bytes():
            return {"$bytes": base64.b64encode(value).decode()}
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
    return value


def from_tree(tree: Tree) -> bytes:
    """Raises `ValueError`, `TypeError` or `OverflowError` if the tree is damaged."""
    match tree:
        case list():
            header = msgpack.Packer().pack_array_header(len(tree))
            return b"".join([header, *map(from_tree, tree)])
        case {"$pairs": pairs}:
            return _map_of(pairs)
        case {"$type": [code, *inner]}:
            tree = msgpack.ExtType(code, b"".join(map(from_tree, inner)))
        case {"$time": parts}:
            tree = msgpack.Timestamp(*parts)
        case {"$bytes": encoded}:
            tree = base64.b64decode(encoded, validate=True)
        case {"$float": number}:
            tree = float(number)
        case dict():
            return _map_of(tree.items())
    packed: bytes = msgpack.packb(tree)
    return packed


def _map_of(pairs: Any) -> bytes:
    header = msgpack.Packer().pack_map_header(len(pairs))
    return b"".join([header, *(from_tree(key) + from_tree(item) for key, item in pairs)])


def masked(
    tree: Tree, is_secret: Callable[[str], bool], mask: Callable[[str, bool], str], hides: bool
) -> Tree:
    """A copy in which each secret has a stand-in of the same type, so that annotations still fit.

    `is_secret` judges a key. `mask` gets each text, and whether all of it is to be hidden. It gets
    bytes as text too.
    """

    def inner(item: Tree) -> Tree:
        return masked(item, is_secret, mask, hides)

    def entry(key: Tree, item: Tree) -> list[Tree]:
        name = _text_of(key)
        # Inside a secret, a key is either the name of a field, which a replay needs, or data.
        is_data = not _FIELD_NAME.fullmatch(name)
        return [
            masked(key, is_secret, mask, hides and is_data),
            masked(item, is_secret, mask, hides or is_secret(name)),
        ]

    match tree:
        case str():
            return _text_like(tree, mask(tree, hides)) if hides else mask(tree, hides)
        case {"$type": [scalars.SECRET, secret]}:
            return {"$type": [scalars.SECRET, masked(secret, is_secret, mask, hides=True)]}
        case {"$type": [code, _]} if code in scalars.CODES:
            return {"$type": [code, scalars.STAND_INS[code]]} if hides else tree
        case {"$type": [code, *rest]}:
            return {"$type": [code, *inner(rest)]}
        case {"$pairs": pairs}:
            return {"$pairs": [entry(*pair) for pair in pairs]}
        case {"$bytes": _}:
            shown = mask(_text_of(tree), hides)
            return _plain(b"" if hides else shown.encode(errors="surrogateescape"))
        case {"$time": _} | {"$float": _} | bool() | None:
            return tree
        case [{"$type": [Shape.PAIRS.value]} as shape, *pairs]:
            return [shape, *(entry(*pair) for pair in pairs)]
        case list():
            return [*map(inner, tree)]
        case dict():
            return dict(entry(*pair) for pair in tree.items())
    return type(tree)() if hides else tree


def _text_of(tree: Tree) -> str:
    """Bytes become text that encodes to the same bytes again. Other types have no text."""
    match tree:
        case {"$bytes": encoded}:
            return base64.b64decode(encoded).decode(errors="surrogateescape")
    return tree if isinstance(tree, str) else ""


def _text_like(secret: str, usual: str) -> str:
    return next((each for form, each in _STAND_INS.items() if form.fullmatch(secret)), usual)
