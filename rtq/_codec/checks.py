"""Checking that a value can be stored: that it is small enough, and would come back equal."""

from __future__ import annotations

from contextvars import ContextVar
from datetime import datetime
from enum import Enum
from typing import Any, TypeAlias

import msgpack

from rtq._codec import large, packing, scalars
from rtq._codec.envelopes import HEADER_BYTES, MAX_BYTES, Unread
from rtq._codec.packing import Shape, Typed
from rtq._codec.scalars import Masked
from rtq._core.errors import InvalidInput
from rtq._core.text import quote

MAX_DEPTH = 64
HUGE_BYTES = 4 * 1024 * 1024
"""Above this, a value is packed in a slower way that takes less memory."""

limit = ContextVar("limit", default=MAX_BYTES)
"""How many bytes a value may take. `Vault.within_limit` raises this for an app that has blobs."""

_Sizes: TypeAlias = dict[tuple[int, int], int]
"""By the id of a value, and its depth."""

_WORTH_REMEMBERING = 256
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
    elif isinstance(value, Unread):
        raise _Refused(
            "stands for a value that was not read; `task.info()` reads it, given its key"
        )
    elif isinstance(value, Masked):
        raise _Refused("is the mask that a report shows for a secret; pass the secret itself")
    elif isinstance(value, str):
        try:
            value.isascii() or value.encode()
        except UnicodeEncodeError:
            raise _Refused("is not valid Unicode; pass it as bytes") from None
    elif not (value is None or isinstance(value, float | bytes | bytearray | datetime | Shape)):
        if not (parts := scalars.take_apart(value)):
            problem = f"is of type {type(value).__name__}, which cannot be stored; {_ALLOWED}"
            raise _Refused(problem, NotPlain)
        return len(parts[1])
    return 0


def _walk(value: object, room: int, depth: int, thorough: bool, seen: _Sizes) -> int:
    """Check a value, and return the bytes that are left of `room`, stopping once none are.

    Each item and character counts as one byte, the least that it can take. Counting before packing
    matters because a value that repeats one object is small in memory, and huge when packed.
    Unless `thorough`, plain scalars are left for msgpack to refuse. `seen` has what large lists and
    dicts took, so that one which is repeated is walked once.
    """
    if seen and (known := seen.get((id(value), depth))):
        return room - known
    items: Any
    before = room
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
        return _walk(value.plain, room, depth, True, {})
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
                room = _walk(item, room, depth + 1, thorough, seen)
            except _Refused as refused:
                if depth < 8:
                    refused.path = f"[{quote(key)}]{refused.path}"
                raise
    if before - room > _WORTH_REMEMBERING:
        seen[id(value), depth] = before - room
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
        return _walk(value, limit.get(), 0, True, {}) < 0 or _is_made_of_plain_types(value)
    except _Refused:
        return False


def too_large(label: str, most: int) -> InvalidInput:
    fix = "store it elsewhere and pass a key"
    fix += ", or give the app a blob store with App(blobs=)" if most == MAX_BYTES else ""
    return InvalidInput(f"{label} is too large: the limit is {most >> 20} MiB; {fix}")


def _check(label: str, parts: dict[str, object], *, thorough: bool) -> int:
    """Returns the least that the parts can take when packed."""
    room = most = limit.get()
    for name, part in parts.items():
        try:
            room = _walk(part, room, 0, thorough, {})
        except _Refused as refused:
            raise refused.kind(f"{name}{refused.path} {refused.problem}") from None
    if room < 0:
        raise too_large(label, most)
    return most - room


def is_storable(label: str, value: object) -> bool:
    """Can it be stored with no annotation? Raises if no annotation would help."""
    try:
        _check(label, {label: value}, thorough=False)
    except NotPlain:
        return False
    return True


def pack(label: str, value: object) -> bytes:
    """Check a value and pack it. `label` names it in an error."""
    if type(value) in _FIXED_SIZE:  # Many results are, and those need no walk.
        return _pack_walked(label, value, {label: value}, 0)
    parts = {label: value}
    return _pack_walked(label, value, parts, _check(label, parts, thorough=False))


def pack_arguments(args: tuple[object, ...], kwargs: dict[str, Any], header: bytes) -> bytes:
    """`header` is one of msgpack's ways to begin a list of two."""
    parts: dict[str, object] = {"args": args, "kwargs": kwargs}
    is_small = not kwargs and _are_small_scalars(args)
    size = 0 if is_small else _check("the payload", parts, thorough=False)
    return _pack_walked("the payload", (args, kwargs), parts, size, header)


def _pack_walked(
    label: str, value: object, parts: dict[str, object], size: int, header: bytes | None = None
) -> bytes:
    most = limit.get() + HEADER_BYTES  # So that text of exactly the limit fits.
    try:
        if size > HUGE_BYTES:
            packed = large.pack(value, most, header)
        else:
            packed = packing.pack(value)
            packed = packed.replace(b"\x92", header, 1) if header else packed
    except (OverflowError, TypeError, ValueError) as error:
        _check(label, parts, thorough=True)
        raise InvalidInput(f"{label} cannot be stored: {error}") from None
    if packed is None or len(packed) > most:
        raise too_large(label, limit.get())
    return packed


def _are_small_scalars(args: tuple[Any, ...]) -> bool:
    """Most calls have only such arguments. Skipping the walk for them speeds up bulk enqueues."""
    size = 0
    for arg in args:
        if type(arg) in _STRINGS:
            size += len(arg)
        elif type(arg) not in _FIXED_SIZE:
            return False
    return size <= HUGE_BYTES
