"""Checking that a value can be stored: that it is small enough, and would come back equal."""

from __future__ import annotations

from datetime import datetime
from enum import Enum
from typing import Any

import msgpack

from rtq._codec import packing, scalars
from rtq._codec.packing import Shape, Typed
from rtq._codec.scalars import Masked
from rtq._core.errors import InvalidInput
from rtq._core.text import quote

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 64

_STRINGS = frozenset({str, bytes})
_FIXED_SIZE = frozenset({int, float, bool, type(None)})
_ALLOWED = (
    "use None, bool, int, float, str, bytes, UUID, Decimal, date, time, datetime, timedelta, "
    "SecretStr, or lists and dicts of these"
)


class NotPlain(InvalidInput):
    """A value of a type that only an annotation could rebuild."""


class Misfit(Exception):
    """A value and a type do not go together. The message holds no value, which may be secret."""


class _Refused(Exception):
    def __init__(self, problem: str, kind: type[InvalidInput] = InvalidInput) -> None:
        self.problem, self.kind = problem, kind
        self.path = ""


def _check_scalar(value: object) -> int:
    """Returns the size of what it holds if it is a UUID, a secret or the like, and else 0."""
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise _Refused("does not fit in 64 bits; pass it as text")
    elif isinstance(value, Masked):
        raise _Refused("is the mask that a report shows for a secret; pass the secret itself")
    elif isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise _Refused("is not valid Unicode; pass it as bytes") from None
    elif not (value is None or isinstance(value, float | bytes | bytearray | datetime | Shape)):
        if not (parts := scalars.take_apart(value)):
            problem = f"is of type {type(value).__name__}, which cannot be stored; {_ALLOWED}"
            raise _Refused(problem, NotPlain)
        return len(parts[1])
    return 0


def _walk(value: object, room: int, depth: int, thorough: bool) -> int:
    """Check a value, and return the bytes that are left of `room`, stopping once none are.

    Each item and character counts as one byte, the least that it can take. Counting before packing
    matters because a value that repeats one object is small in memory, and huge when packed.
    Unless `thorough`, plain scalars are left for msgpack to refuse.
    """
    items: Any
    if isinstance(value, dict):
        items = value.items()
        for key in value:
            if not isinstance(key, str):
                raise _Refused(f"has the key {quote(key)}; dict keys must be text", NotPlain)
            room -= len(key)
            if thorough:
                _check_scalar(key)
    elif isinstance(value, list | tuple) and not isinstance(value, msgpack.ExtType):
        items = enumerate(value)
    elif isinstance(value, Typed):
        return _walk(value.plain, room, depth, thorough=True)
    else:
        room -= len(value) if isinstance(value, str | bytes | bytearray) else 0
        return room - _check_scalar(value) if room >= 0 else room
    if depth >= MAX_DEPTH:
        raise _Refused(f"is nested more than {MAX_DEPTH} deep, or contains itself")
    room -= len(value)
    for key, item in items:
        if room < 0:
            break
        if not thorough and type(item) in _STRINGS:
            room -= len(item)
        elif thorough or type(item) not in _FIXED_SIZE:
            try:
                room = _walk(item, room, depth + 1, thorough)
            except _Refused as refused:
                if depth < 8:
                    refused.path = f"[{quote(key)}]{refused.path}"
                raise
    return room


def _is_made_of_plain_types(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_made_of_plain_types, (*value, *value.values())))
    if isinstance(value, list | tuple):
        return all(map(_is_made_of_plain_types, value))
    if isinstance(value, datetime):
        return value.utcoffset() is not None
    is_plain_type = value is None or isinstance(value, int | float | str | bytes | bytearray)
    return is_plain_type and not isinstance(value, Enum)


def is_plain(value: object) -> bool:
    """Is it made of msgpack's own types? True too if it is too large, which `pack` refuses."""
    try:
        return _walk(value, MAX_BYTES, 0, thorough=True) < 0 or _is_made_of_plain_types(value)
    except _Refused:
        return False


def _too_large(label: str) -> InvalidInput:
    return InvalidInput(
        f"{label} is too large: the limit is 1 MiB; store it elsewhere and pass a key"
    )


def _check(label: str, parts: dict[str, object], *, thorough: bool) -> None:
    room = MAX_BYTES
    for name, part in parts.items():
        try:
            room = _walk(part, room, 0, thorough)
        except _Refused as refused:
            raise refused.kind(f"{name}{refused.path} {refused.problem}") from None
    if room < 0:
        raise _too_large(label)


def is_storable(label: str, value: object) -> bool:
    """Can it be stored with no annotation? Raises if no annotation would help."""
    try:
        _check(label, {label: value}, thorough=False)
    except NotPlain:
        return False
    return True


def pack(label: str, value: object) -> bytes:
    """Check a value and pack it. `label` names it in an error."""
    parts = {label: value}
    _check(label, parts, thorough=False)
    return _pack_walked(label, value, parts)


def pack_arguments(args: tuple[object, ...], kwargs: dict[str, Any]) -> bytes:
    parts: dict[str, object] = {"args": args, "kwargs": kwargs}
    if kwargs or not _are_small_scalars(args):
        _check("the payload", parts, thorough=False)
    return _pack_walked("the payload", (args, kwargs), parts)


def _pack_walked(label: str, value: object, parts: dict[str, object]) -> bytes:
    try:
        packed = packing.pack(value)
    except (OverflowError, TypeError, ValueError) as error:
        _check(label, parts, thorough=True)
        raise InvalidInput(f"{label} cannot be stored: {error}") from None
    if len(packed) > MAX_BYTES:
        raise _too_large(label)
    return packed


def _are_small_scalars(args: tuple[Any, ...]) -> bool:
    """Most calls have only such arguments. Skipping the walk for them speeds up bulk enqueues."""
    size = 0
    for arg in args:
        if type(arg) in _STRINGS:
            size += len(arg)
        elif type(arg) not in _FIXED_SIZE:
            return False
    return size <= MAX_BYTES
