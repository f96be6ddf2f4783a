"""Users' values as packed bytes: arguments, results, checkpoints, signals, errors and so on.

An app's vault then compresses or encrypts those bytes, or puts them in a blob; see vault.py. rtq's
own data does not come this way; see framing.py.

Other code relies on two things. Equal values give equal bytes, which is how a replay recognises an
emit, and how a checkpoint is seen to be unchanged. And a worker joins emitted values together
without decoding them, so `decode_all` must be able to tell where each one ends.
"""

from __future__ import annotations

import hashlib
from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum
from typing import Any

from rtq._codec import checks, envelopes, packing, scalars
from rtq._codec.checks import MAX_DEPTH as MAX_DEPTH
from rtq._codec.checks import Misfit
from rtq._codec.checks import NotPlain as NotPlain
from rtq._codec.checks import is_plain as is_plain
from rtq._codec.checks import is_storable as is_storable
from rtq._codec.envelopes import HIDDEN, MARK, Reference, Unread
from rtq._codec.envelopes import MAX_BYTES as MAX_BYTES
from rtq._codec.errors import ValueLost
from rtq._codec.json_output import to_json as to_json
from rtq._codec.packing import GUARD, Reader, Shape, without_shapes
from rtq._codec.packing import Fitted as Fitted
from rtq._codec.packing import Flattened as Flattened
from rtq._codec.packing import Typed as Typed
from rtq._core.errors import InvalidInput
from rtq._core.units import format_size

_FOR_REPORTS = Reader(typed=False, secrets=False)
_FOR_HANDLERS = Reader(typed=False, secrets=True)
_FOR_ANNOTATIONS = Reader(typed=True, secrets=True)


class SenderKind(Enum):
    """What the sender of a payload knew of the handler's annotations.

    A payload is the list `[args, kwargs]`. msgpack has three ways to write the start of a list of
    two, and each member here is one of them. So release 1.1 reads all three alike.
    """

    UNKNOWN = b"\x92"
    """rtq's own calls, and those of releases in which plain data passed any annotation."""
    CHECKED = b"\xdc\x00\x02"
    """It had the handler's code, and the arguments fitted."""
    BY_NAME = b"\xdd\x00\x00\x00\x02"
    """It had only the handler's name."""


_LIST_OF_ONE, _EMPTY_MAP = b"\x91", b"\x80"
_SENDERS = {sender.value[:1]: sender for sender in SenderKind}


def encode(label: str, value: object) -> bytes:
    """`label` names the value in an error. None is stored as no bytes at all."""
    return b"" if value is None else checks.pack(label, value)


def flattened(value: object) -> object:
    """Flatten a model or the like without its annotation. A value that cannot be flattened is
    returned as it is, for `encode` to refuse."""
    from rtq._codec.flattening import Flattener  # It imports pydantic.

    with suppress(Misfit, TypeError, ValueError):
        return Flattened(Flattener(keeps_scalars=True)(value, value))
    return value


def encode_for_stream(label: str, value: object) -> bytes:
    """A stream joins its values together, so here None takes a byte too."""
    return checks.pack(label, value)


def encode_arguments(
    args: tuple[object, ...], kwargs: dict[str, Any], sender: SenderKind = SenderKind.UNKNOWN
) -> bytes:
    return checks.pack_arguments(args, kwargs, sender._value_)


def as_only_argument(packed: bytes, sender: SenderKind) -> bytes:
    """The payload of a call that takes this value. It is not decoded, which would copy it twice."""
    guard = GUARD if is_guarded(packed) else b""
    value = packing.without_fitted(memoryview(packed or pack(None))[len(guard) :])
    parts = (guard, sender.value, _LIST_OF_ONE, value, _EMPTY_MAP)
    if sum(map(len, parts)) > checks.limit.get() + envelopes.HEADER_BYTES:
        raise checks.too_large("the payload", checks.limit.get())
    return b"".join(parts)


def pack(value: object) -> bytes:
    """With no checks, for a value that rtq makes and stores among users' values: an error, say."""
    return packing.pack(value)


def sender_of(packed: bytes) -> SenderKind:
    first = packed[2:3] if packed.startswith(GUARD) else packed[:1]
    return _SENDERS.get(first, SenderKind.UNKNOWN)


def guarded(packed: bytes) -> bytes:
    return GUARD + packed


def unguarded(packed: bytes) -> bytes:
    return packed.removeprefix(GUARD)


def is_guarded(data: bytes) -> bool:
    """Does it hold a type that release 1.1 cannot read, such as a Decimal?"""
    return data.startswith(GUARD)


def _stand_in(stored: bytes) -> Unread:
    """What a report shows for a value that its vault has not loaded."""
    if stored.startswith(envelopes.ENCRYPTED):
        return HIDDEN
    if stored.startswith(envelopes.REFERENCE):
        with suppress(ValueLost):
            return Unread(f"a blob of {format_size(Reference.of(stored).size)}, not loaded")
    return Unread("a damaged value")


def _for_report(stored: bytes) -> bytes | Unread:
    if not stored.startswith(MARK):
        return stored
    if stored.startswith(envelopes.COMPRESSED):
        with suppress(ValueLost):
            return envelopes.decompressed(stored)
    return _stand_in(stored)


def is_unread(stored: bytes) -> bool:
    """Is it still encrypted, or in a blob?"""
    return stored.startswith((envelopes.ENCRYPTED, envelopes.REFERENCE))


def text_of(stored: bytes) -> str:
    """Text that is stored as UTF-8, such as a note."""
    return _stand_in(stored) if stored.startswith(MARK) else stored.decode(errors="replace")


def decode(data: bytes, *, typed: bool = False, secrets: bool = False) -> Any:
    """By default, the value is for a report: secrets are masked, and models are plain data. A value
    that is still encrypted, or in a blob, is an `Unread` text that says so.

    With `secrets`, it is for a handler, and has its secrets. With `typed`, it also keeps each
    `Typed` part, for an annotation to rebuild.
    """
    if not data:
        return None
    if typed or secrets:
        return (_FOR_ANNOTATIONS if typed else _FOR_HANDLERS).read(data)
    packed = _for_report(data)
    return packed if isinstance(packed, Unread) else _FOR_REPORTS.read(packed)


def decode_all(data: bytes, count: int = 1) -> list[Any]:
    """For a report: `count` values that are stored one after another, as in a stream."""
    packed = _for_report(data)
    return [packed] * count if isinstance(packed, Unread) else list(_FOR_REPORTS.read_all(packed))


def decode_arguments(payload: bytes, *, typed: bool = False) -> tuple[list[Any], dict[str, Any]]:
    if not typed:
        if isinstance(packed := _for_report(payload), Unread):
            return [packed], {}
        payload = packed
    with suppress(ValueError, TypeError, OverflowError):
        args, kwargs = (_FOR_ANNOTATIONS if typed else _FOR_REPORTS).read(payload)
        if type(args) is list and type(kwargs) is dict:
            return args, kwargs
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

    A payload that only a blob can hold has one argument here, which is a digest of its bytes.
    """
    if len(payload) > MAX_BYTES:
        start = len(GUARD) * is_guarded(payload) + len(sender_of(payload).value)
        return [hashlib.sha256(memoryview(payload)[start:]).hexdigest()], {}
    args, kwargs = decode_arguments(payload, typed=True)
    return _for_digest(args), _for_digest(kwargs)
