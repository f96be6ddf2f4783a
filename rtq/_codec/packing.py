"""The bytes of a stored value: msgpack, and what rtq adds to it.

Release 1.1 reads the same bytes during an upgrade. It unpacks the data of any extension type as
msgpack, and rebuilds the value from that. So each newer feature is either one that 1.1 can ignore,
such as `Flattened` and `Fields`, or it puts `GUARD` before the value, so that 1.1 refuses it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum
from itertools import pairwise
from typing import Any, ClassVar

import msgpack

from rtq._codec import scalars

GUARD = b"\x81\x00"
"""Makes the value that follows it the map `{0: value}`. Release 1.1 raises an error at a key that
is not text, where it would otherwise take a Decimal for text, or a set for a list."""

WIDE_EXTENSION = b"\xc9"
"""Begins msgpack's widest header of an extension. A length of four bytes and a code follow."""

_EXTENSION_HEADERS = {0xC7: 3, 0xC8: 4, 0xC9: 6} | dict.fromkeys(range(0xD4, 0xD9), 2)
"""The length of each header of an extension, by its first byte. Its last byte is the code."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LARGEST_BUFFER_KEPT = _LARGEST_COPIED = 2 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Typed:
    """Plain data that stands for a richer value, which an annotation rebuilds. It names no type."""

    plain: Any
    code: ClassVar[int] = 1

    def data(self, enums: Iterable[type[Enum]] = ()) -> Any:
        """What to give to an annotation that names these enums."""
        return self.plain


class Fitted(Typed):
    """A result that needed no flattening, and that fitted its annotation when it was stored."""

    __slots__ = ()
    code = 2


class Flattened(Typed):
    """A richer value, in which each model is `Fields`."""

    __slots__ = ()
    code = 3


class Exact(Flattened):
    """A value with `Shape`s in it, because text and lists alone would not rebuild it exactly."""

    __slots__ = ()
    code = 4

    def data(self, enums: Iterable[type[Enum]] = ()) -> Any:
        return _shaped(self.plain, {each.__name__: each for each in enums})


_TYPED = {kind.code: kind for kind in (Typed, Fitted, Flattened, Exact)}


class Shape(Enum):
    """The first item of a list that stands for something else. Its value is its extension code."""

    TUPLE = 8
    SET = 9
    FROZENSET = 10
    PAIRS = 11
    """A dict whose keys are not all text. Each further item is a key and a value."""
    MEMBER = 12
    """An enum's member: the enum's name, and the member's value. The name only chooses among the
    enums that the annotation names, and nothing is ever imported by it."""


_SHAPES = {shape.value: shape for shape in Shape}
CONTAINERS: dict[Shape, type] = {Shape.TUPLE: tuple, Shape.SET: set, Shape.FROZENSET: frozenset}


def _shaped(plain: Any, enums: dict[str, type[Enum]]) -> Any:
    if isinstance(plain, dict):
        items = {key: _shaped(item, enums) for key, item in plain.items()}
        return Fields(items, plain.unset) if isinstance(plain, Fields) else items
    if not isinstance(plain, list):
        return plain
    parts = [_shaped(item, enums) for item in plain]
    if not (parts and isinstance(shape := parts[0], Shape)):
        return parts
    if shape is Shape.MEMBER:
        with suppress(KeyError, ValueError):  # Otherwise the annotation gets the member's value.
            return enums[parts[1]](parts[2])
        return parts[2]
    with suppress(TypeError):  # Items that are models can be hashed only once they are rebuilt.
        return CONTAINERS.get(shape, dict)(parts[1:])
    return parts[1:]


def without_shapes(plain: Any) -> Any:
    """For reports, which have only lists, and dicts with text keys."""
    if isinstance(plain, dict):
        return {key: without_shapes(item) for key, item in plain.items()}
    if not isinstance(plain, list):
        return plain
    parts = [without_shapes(item) for item in plain]
    if not (parts and isinstance(shape := parts[0], Shape)):
        return parts
    if shape is Shape.PAIRS:
        return {scalars.as_text(key) or str(key): item for key, item in parts[1:]}
    return parts[2] if shape is Shape.MEMBER else parts[1:]


class Fields(dict[str, Any]):
    """A model's fields. `unset` names those that were left at their defaults.

    The key of an unset field is stored twice, first with no value. Release 1.1 keeps only the
    second, so it still gets every field.
    """

    def __init__(self, items: Any, unset: Iterable[str]) -> None:
        super().__init__(items)
        self.unset = frozenset(unset)


class _ExtraKey(str):
    """Equal only to itself, so that a dict can hold it beside the same text."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


def _with_unset_keys_twice(plain: Any) -> Any:
    if isinstance(plain, list):
        return [_with_unset_keys_twice(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    unset = plain.unset if isinstance(plain, Fields) else ()
    made: dict[str, Any] = {}
    for key, item in plain.items():
        if key in unset:
            made[_ExtraKey(key)] = None
        made[key] = _with_unset_keys_twice(item)
    return made


def content_of(typed: Typed) -> Any:
    """What is packed inside its extension."""
    return _with_unset_keys_twice(typed.plain) if isinstance(typed, Flattened) else typed.plain


def _dict_or_fields(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    listed = list(pairs)
    if len(made := dict(listed)) == len(listed):
        return made
    keys = [key for key, _ in listed]
    return Fields(made, (key for key, following in pairwise(keys) if key == following))


class _Packer(threading.local):
    """One for each thread, since making one costs more than packing a small value."""

    def __init__(self) -> None:
        self._packer = msgpack.Packer(default=self._extension)
        self._needs_guard = False

    def pack(self, value: object) -> bytes:
        self._needs_guard = False
        packed = self._packer.pack(value)
        if len(packed) > _LARGEST_BUFFER_KEPT:  # A packer never gives memory back.
            self._packer = msgpack.Packer(default=self._extension)
        return GUARD + packed if self._needs_guard else packed

    def _extension(self, value: object) -> object:
        if isinstance(value, Typed):
            self._needs_guard |= isinstance(value, Exact)
            content = msgpack.packb(content_of(value), default=self._extension)
            return msgpack.ExtType(value.code, content)
        if isinstance(value, datetime) and scalars.is_utc(value):
            since = value - _EPOCH
            return msgpack.Timestamp(since.days * 86_400 + since.seconds, since.microseconds * 1000)
        self._needs_guard = True
        if isinstance(value, Shape):
            return msgpack.ExtType(value.value, b"")
        if parts := scalars.take_apart(value):
            return msgpack.ExtType(parts[0], msgpack.packb(parts[1]))
        raise TypeError(f"a {type(value).__name__} is not plain data")


pack: Callable[[object], bytes] = _Packer().pack
"""It checks nothing; see checks.py."""


def as_fitted(packed: bytes) -> bytes:
    """The same as packing `Fitted(value)`, given the packed value."""
    fitted: bytes = msgpack.packb(msgpack.ExtType(Fitted.code, packed.removeprefix(GUARD)))
    return GUARD + fitted if packed.startswith(GUARD) else fitted


def without_fitted(packed: memoryview) -> memoryview:
    """Undo `as_fitted` without a copy, for a value that has no guard. Any other is unchanged."""
    length = _EXTENSION_HEADERS.get(packed[0])
    return packed[length:] if length and packed[length - 1] == Fitted.code else packed


class Reader:
    """Unpacks values. By default it gives a `Typed` as its plain data, and masks secrets."""

    def __init__(self, *, typed: bool, secrets: bool) -> None:
        self._typed, self._secrets = typed, secrets

    def read(self, data: bytes) -> Any:
        if len(data) > _LARGEST_COPIED:
            return self._read_in_place(memoryview(data)[len(GUARD) * data.startswith(GUARD) :])
        return msgpack.unpackb(data.removeprefix(GUARD), timestamp=3, ext_hook=self._extension)

    def _read_in_place(self, data: memoryview) -> Any:
        if data[:1] == WIDE_EXTENSION:  # msgpack would give the hook a copy of all that follows.
            return self._extension(data[5], data[6:])
        return msgpack.unpackb(data, timestamp=3, ext_hook=self._extension)

    def read_all(self, data: bytes) -> Iterator[Any]:
        unpacker = msgpack.Unpacker(timestamp=3, ext_hook=self._extension, max_buffer_size=0)
        unpacker.feed(data)
        while (at := unpacker.tell()) < len(data):
            if data.startswith(GUARD, at):
                unpacker.read_bytes(len(GUARD))
            try:
                yield unpacker.unpack()
            except msgpack.OutOfData:
                return

    def _extension(self, code: int, data: bytes | memoryview) -> Any:
        if code in scalars.CODES:
            return self._leaf(code, data)
        kind = _TYPED.get(code, Typed)
        pairs = _dict_or_fields if self._typed and issubclass(kind, Flattened) else None
        plain = msgpack.unpackb(data, timestamp=3, ext_hook=self._leaf, object_pairs_hook=pairs)
        if self._typed:
            return kind(plain)
        return without_shapes(plain) if kind is Exact else plain

    def _leaf(self, code: int, data: bytes | memoryview) -> Any:
        if code in _SHAPES:
            return _SHAPES[code]
        if code in scalars.CODES:
            with suppress(ArithmeticError, AttributeError, LookupError, TypeError):
                return scalars.put_together(code, msgpack.unpackb(data), secrets=self._secrets)
        raise ValueError(f"a value of msgpack's extension type {code} cannot be decoded")
