"""Users' values as stored bytes: arguments, results, checkpoints, signals, errors and so on.

Every such value becomes stored bytes in `store`, and is read back through `load`. So those two are
the place to compress or encrypt values. rtq's own data does not come this way; see framing.py.

Other code relies on two things. Equal values give equal bytes, which is how a replay recognises an
emit, and how Redis sees that a checkpoint is unchanged. And a worker joins emitted values together
without decoding them, so `decode_all` must be able to tell where each one ends.
"""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum
from typing import Any

from rtq._codec import checks, packing, scalars
from rtq._codec.checks import MAX_BYTES as MAX_BYTES
from rtq._codec.checks import MAX_DEPTH as MAX_DEPTH
from rtq._codec.checks import Misfit
from rtq._codec.checks import NotPlain as NotPlain
from rtq._codec.checks import is_plain as is_plain
from rtq._codec.checks import is_storable as is_storable
from rtq._codec.json_output import to_json as to_json
from rtq._codec.packing import GUARD, Reader, Shape, without_shapes
from rtq._codec.packing import Flattened as Flattened
from rtq._codec.packing import Typed as Typed
from rtq._core.errors import InvalidInput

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


_SENDERS = {sender.value[:1]: sender for sender in SenderKind}


def store(packed: bytes) -> bytes:
    """Every user's value passes through here to be stored. The bytes are not changed."""
    return packed


def load(stored: bytes) -> bytes:
    """Every stored value passes through here to be read. This undoes `store`."""
    return stored


def encode(label: str, value: object) -> bytes:
    """`label` names the value in an error. None is stored as no bytes at all."""
    return b"" if value is None else store(checks.pack(label, value))


def flattened(value: object) -> object:
    """Flatten a model or the like without its annotation. A value that cannot be flattened is
    returned as it is, for `encode` to refuse."""
    from rtq._codec.flattening import Flattener  # It imports pydantic.

    with suppress(Misfit, TypeError, ValueError):
        return Flattened(Flattener(keeps_scalars=True)(value, value))
    return value


def encode_for_stream(label: str, value: object) -> bytes:
    """A stream joins its values together, so here None takes a byte too."""
    return store(checks.pack(label, value))


def encode_arguments(
    args: tuple[object, ...], kwargs: dict[str, Any], sender: SenderKind = SenderKind.UNKNOWN
) -> bytes:
    return store(checks.pack_arguments(args, kwargs).replace(b"\x92", sender._value_, 1))


def pack(value: object) -> bytes:
    """With no checks, for a value that rtq makes and stores among users' values: an error, say."""
    return store(packing.pack(value))


def sender_of(payload: bytes) -> SenderKind:
    packed = load(payload)
    first = packed[2:3] if packed.startswith(GUARD) else packed[:1]
    return _SENDERS.get(first, SenderKind.UNKNOWN)


def is_guarded(data: bytes) -> bool:
    """Does it hold a type that release 1.1 cannot read, such as a Decimal?"""
    return load(data).startswith(GUARD)


def decode(data: bytes, *, typed: bool = False, secrets: bool = False) -> Any:
    """By default, the value is for a report: secrets are masked, and models are plain data.

    With `secrets`, it is for a handler, and has its secrets. With `typed`, it also keeps each
    `Typed` part, for an annotation to rebuild.
    """
    reader = _FOR_ANNOTATIONS if typed else _FOR_HANDLERS if secrets else _FOR_REPORTS
    return reader.read(load(data)) if data else None


def decode_all(data: bytes) -> list[Any]:
    """Values that are stored one after another, as in a stream. Secrets are masked."""
    return list(_FOR_REPORTS.read_all(load(data)))


def decode_arguments(payload: bytes, *, typed: bool = False) -> tuple[list[Any], dict[str, Any]]:
    with suppress(ValueError, TypeError, OverflowError):
        args, kwargs = (_FOR_ANNOTATIONS if typed else _FOR_REPORTS).read(load(payload))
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
    """
    args, kwargs = decode_arguments(payload, typed=True)
    return _for_digest(args), _for_digest(kwargs)
