"""Arguments, results and checkpoints as msgpack. Only what comes back equal is accepted."""

from __future__ import annotations

import base64
import json
import math
import threading
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import Any

import msgpack

from rtq._core.errors import InvalidInput
from rtq._core.text import quote

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 64

_TYPED_CODE = 1
_STRINGS = frozenset({str, bytes})
_FIXED_SIZE = frozenset({int, float, bool, type(None)})
_ALLOWED = "use None, bool, int, float, str, bytes, an aware datetime, or lists and dicts of these"


@dataclass(frozen=True, slots=True)
class Typed:
    """Plain data that stands for a richer value, which an annotation rebuilds. It names no type."""

    plain: Any


def _pack_typed(value: object) -> msgpack.ExtType:
    if not isinstance(value, Typed):
        raise TypeError(f"a {type(value).__name__} is not plain data")
    return msgpack.ExtType(_TYPED_CODE, msgpack.packb(value.plain, datetime=True))


def _as_plain(code: int, data: bytes) -> Any:
    return msgpack.unpackb(data, timestamp=3)


def _as_typed(code: int, data: bytes) -> Typed:
    return Typed(_as_plain(code, data))


def _new_packer() -> msgpack.Packer:
    return msgpack.Packer(datetime=True, default=_pack_typed)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.packer = _new_packer()  # Making one costs more than a small value.


_local = _PerThread()


class NotPlain(InvalidInput):
    """A value of a type that only an annotation could rebuild."""


class _Refused(Exception):
    def __init__(self, problem: str, kind: type[InvalidInput] = InvalidInput) -> None:
        self.problem, self.kind = problem, kind
        self.path = ""


def _check_scalar(value: object) -> None:
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise _Refused("is a naive datetime; give it a time zone")
    elif isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise _Refused("does not fit in 64 bits; pass it as text")
    elif isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            raise _Refused("is not valid Unicode; pass it as bytes") from None
    elif not (value is None or isinstance(value, float | bytes | bytearray)):
        problem = f"is of type {type(value).__name__}, which cannot be stored; {_ALLOWED}"
        raise _Refused(problem, NotPlain)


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
                raise _Refused(f"has the key {quote(key)}; dict keys must be text")
            room -= len(key)
            if thorough:
                _check_scalar(key)
    elif isinstance(value, list | tuple) and not isinstance(value, msgpack.ExtType):
        items = enumerate(value)
    elif isinstance(value, Typed):
        return _walk(value.plain, room, depth, thorough=True)
    else:
        room -= len(value) if isinstance(value, str | bytes | bytearray) else 0
        if room >= 0:
            _check_scalar(value)
        return room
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


def _has_enum(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_has_enum, value)) or any(map(_has_enum, value.values()))
    return (
        any(map(_has_enum, value)) if isinstance(value, list | tuple) else isinstance(value, Enum)
    )


def is_plain(value: object) -> bool:
    """Does it come back as it is, with no help? One that is too large counts, to be refused."""
    try:
        return _walk(value, MAX_BYTES, 0, thorough=True) < 0 or not _has_enum(value)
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


def encode_arguments(args: tuple[object, ...], kwargs: dict[str, Any]) -> bytes:
    parts: dict[str, object] = {"args": args, "kwargs": kwargs}
    if kwargs or not _are_small_scalars(args):
        _check("the payload", parts, thorough=False)
    return _encode((args, kwargs), "the payload", parts)


def decode(data: bytes, *, typed: bool = False, secrets: bool = False) -> Any:
    """Unless `typed`, what is `Typed` comes as its plain data. A handler's own code gets
    `secrets`."""
    hook = _as_typed if typed else _as_plain
    return msgpack.unpackb(data, timestamp=3, ext_hook=hook) if data else None


def decode_all(data: bytes) -> list[Any]:
    """Values that are stored one after another, as in a stream."""
    unpacker = msgpack.Unpacker(timestamp=3, ext_hook=_as_plain)
    unpacker.feed(data)
    return list(unpacker)


def decode_arguments(payload: bytes, *, typed: bool = False) -> tuple[list[Any], dict[str, Any]]:
    try:
        args, kwargs = decode(payload, typed=typed)
        if type(args) is list and type(kwargs) is dict:
            return args, kwargs
    except (ValueError, TypeError, OverflowError):
        pass
    raise InvalidInput("the stored payload is damaged and cannot be decoded; enqueue the task anew")


def arguments_for_digest(payload: bytes) -> tuple[list[Any], dict[str, Any]]:
    """The arguments by which a replay finds a spawn. They hold secrets, so never show them."""
    return decode_arguments(payload)


def pack(value: object) -> bytes:
    """Encode rtq's own data, unchecked."""
    packed = _local.packer.pack(value)
    if len(packed) > 2 * MAX_BYTES:
        _local.packer = _new_packer()  # A packer never gives memory back.
    return packed


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if hasattr(value, "__dataclass_fields__"):
        return {name: _jsonable(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def to_json(value: object, *, ascii_only: bool = True, indent: int | None = None) -> str:
    """Strict JSON: times become ISO text, bytes {"base64": ...}, and NaN and infinity text."""
    return json.dumps(_jsonable(value), ensure_ascii=ascii_only, indent=indent, default=repr)
