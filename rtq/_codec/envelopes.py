"""The stored forms of a value other than its packed bytes: compressed, encrypted, or in a blob.

Each begins with `MARK`, and then a letter for its kind. Neither msgpack nor UTF-8 ever uses the
mark's first byte, so no value or text can be taken for an envelope. Release 1.1 fails at that byte.
"""

from __future__ import annotations

import zlib
from typing import NamedTuple

from rtq._codec.errors import ValueLost
from rtq._codec.scalars import Masked

MARK = b"\xc1rtq"
COMPRESSED, ENCRYPTED, REFERENCE = (MARK + kind for kind in (b"z", b"e", b"b"))

MAX_BYTES = 16 * 1024 * 1024
"""The largest value that Redis may hold."""
MAX_BLOB_BYTES = 256 * 1024 * 1024
HEADER_BYTES = 32
"""By how much a value's headers may take it past a limit."""

_SAMPLE_BYTES = 32 * 1024


class Unread(Masked):
    """What a report has in place of a value that is encrypted, or is in a blob."""

    __slots__ = ()


HIDDEN = Unread("encrypted")


class Reference(NamedTuple):
    """What Redis holds for a value that is in a blob."""

    path: str
    size: int
    """Of the packed value."""
    sha256: str
    """Of the blob."""

    def to_bytes(self) -> bytes:
        """lua/entry_points/find_references.lua looks for the start of this."""
        return REFERENCE + f"{self.path} {self.size} {self.sha256}".encode()

    @classmethod
    def of(cls, stored: bytes) -> Reference:
        try:
            path, size, sha256 = stored.removeprefix(REFERENCE).decode().split(" ")
            return cls(path, int(size), sha256)
        except ValueError:
            raise ValueLost("the reference to a blob is damaged") from None


def compressed(packed: bytes) -> bytes:
    return COMPRESSED + zlib.compress(packed, 1)


def is_worth_compressing(packed: bytes) -> bool:
    """Images and archives are not, and finding that out from the whole value would be slow."""
    middle = len(packed) // 2
    sample = packed[middle : middle + _SAMPLE_BYTES]
    return len(zlib.compress(sample, 1)) < 0.9 * len(sample)


def decompressed(stored: bytes) -> bytes:
    """Undo `compressed`. This stops at the limit, however far the bytes would expand."""
    reader = zlib.decompressobj()
    try:
        packed = reader.decompress(memoryview(stored)[len(COMPRESSED) :], MAX_BYTES + HEADER_BYTES)
    except zlib.error:
        raise ValueLost("a compressed value is damaged") from None
    if not reader.eof:
        raise ValueLost("a compressed value is cut short, or expands past the limit")
    return packed
