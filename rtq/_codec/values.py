"""Encoding and decoding users' values. Only what comes back equal is accepted."""

from __future__ import annotations

import base64
import json
import math
from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum
from typing import Any

import msgpack

from rtq._codec import scalars
from rtq._codec.packing import GUARD, Reader, Shape, without_shapes
from rtq._codec.packing import Typed as Typed
from rtq._codec.packing import pack as pack
from rtq._codec.scalars import Masked as Masked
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

_FOR_REPORTS = Reader(typed=False, secrets=False)
_FOR_HANDLERS = Reader(typed=False, secrets=True)
_FOR_ANNOTATIONS = Reader(typed=True, secrets=True)


class Sender(Enum):
    """What the sender of a payload knew of the handler's annotations.

    A payload is a list of two, and msgpack has three ways to begin such a list. Which one is used
    tells this. That costs no time, and every release reads all three alike.
    """

    UNKNOWN = b"\x92"
    """rtq's own calls, and those of releases in which plain data passed any annotation."""
    CHECKED = b"\xdc\x00\x02"
    """It had the handler's code, and the arguments fitted."""
    BY_NAME = b"\xdd\x00\x00\x00\x02"
    """It had only the handler's name."""


_SENDERS = {sender.value[:1]: sender for sender in Sender}


class NotPlain(InvalidInput):
    """A value of a type that only an annotation could rebuild."""


class _Refused(Exception):
    def __init__(self, problem: str, kind: type[InvalidInput] = InvalidInput) -> None:
        self.problem, self.kind = problem, kind
        self.path = ""


def _check_scalar(value: object) -> int:
    """Returns the size of the text that it holds, if it is not itself text."""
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
    """Is it made of msgpack's own types? One that is too large counts, to be refused."""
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


def _encode(value: object, label: str, parts: dict[str, object]) -> bytes:
    try:
        packed = pack(value)
    except (OverflowError, TypeError, ValueError) as error:
        _check(label, parts, thorough=True)
        raise InvalidInput(f"{label} cannot be stored: {error}") from None
    if len(packed) > MAX_BYTES:
        raise _too_large(label)
    return packed


def encode(label: str, value: object) -> bytes:
    """`label` names the value in an error. None is stored as no bytes at all."""
    if value is None:
        return b""
    parts = {label: value}
    _check(label, parts, thorough=False)
    return _encode(value, label, parts)


def _are_small_scalars(args: tuple[Any, ...]) -> bool:
    """Most calls' arguments are, and need no walk."""
    size = 0
    for arg in args:
        if type(arg) in _STRINGS:
            size += len(arg)
        elif type(arg) not in _FIXED_SIZE:
            return False
    return size <= MAX_BYTES


def encode_arguments(
    args: tuple[object, ...], kwargs: dict[str, Any], sender: Sender = Sender.UNKNOWN
) -> bytes:
    parts: dict[str, object] = {"args": args, "kwargs": kwargs}
    if kwargs or not _are_small_scalars(args):
        _check("the payload", parts, thorough=False)
    return _encode((args, kwargs), "the payload", parts).replace(b"\x92", sender._value_, 1)


def sender_of(payload: bytes) -> Sender:
    first = payload[2:3] if payload.startswith(GUARD) else payload[:1]
    return _SENDERS.get(first, Sender.UNKNOWN)


def decode(data: bytes, *, typed: bool = False, secrets: bool = False) -> Any:
    """By default for a report: each secret is `Masked`, and what is `Typed` is its plain data.

    `secrets` gives secrets whole, for a handler. `typed` does too, and leaves what is `Typed` for
    an annotation to rebuild.
    """
    reader = _FOR_ANNOTATIONS if typed else _FOR_HANDLERS if secrets else _FOR_REPORTS
    return reader.read(data) if data else None


def decode_all(data: bytes) -> list[Any]:
    """Values that are stored one after another, as in a stream. Secrets are masked."""
    return list(_FOR_REPORTS.read_all(data))


def decode_arguments(payload: bytes, *, typed: bool = False) -> tuple[list[Any], dict[str, Any]]:
    try:
        args, kwargs = (_FOR_ANNOTATIONS if typed else _FOR_REPORTS).read(payload)
        if type(args) is list and type(kwargs) is dict:
            return args, kwargs
    except (ValueError, TypeError, OverflowError):
        pass
    raise InvalidInput("the stored payload is damaged and cannot be decoded; enqueue the task anew")


def _for_digest(value: Any, is_flattened: bool = False) -> Any:
    if isinstance(value, Typed):
        return without_shapes(_for_digest(value.plain, is_flattened=True))
    if isinstance(value, dict):
        return {key: _for_digest(item, is_flattened) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_digest(item, is_flattened) for item in value]
    if value is None or isinstance(value, int | float | str | bytes | Shape):
        return value
    if scalars.is_secret(value):
        return value.get_secret_value()
    if is_flattened:
        from pydantic_core import to_jsonable_python

        return to_jsonable_python(value)
    if isinstance(value, datetime) and value.utcoffset() is not None:
        with suppress(OverflowError):
            return value.astimezone(UTC)
    return value


def arguments_for_digest(payload: bytes) -> tuple[list[Any], dict[str, Any]]:
    """The arguments by which a replay finds a spawn. They hold secrets, so never show them.

    Digests that release 1.1 stored must still match, so this leaves out what 1.1 did not keep:
    zones, which fields were set, and the types inside a flattened value.
    """
    args, kwargs = decode_arguments(payload, typed=True)
    return _for_digest(args), _for_digest(kwargs)


def _jsonable(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if hasattr(value, "__dataclass_fields__"):
        return {name: _jsonable(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return scalars.as_text(value) or value


def to_json(value: object, *, ascii_only: bool = True, indent: int | None = None) -> str:
    """Strict JSON. Times and durations become ISO text, and bytes {"base64": ...}. UUIDs, decimals,
    NaN and infinity become text, and secrets are masked."""
    return json.dumps(_jsonable(value), ensure_ascii=ascii_only, indent=indent, default=repr)
