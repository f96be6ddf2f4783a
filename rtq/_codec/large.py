"""Packing a value of many megabytes with one copy of it. msgpack's packer makes two or more."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgpack

from rtq._codec import packing
from rtq._codec.packing import GUARD, WIDE_EXTENSION, Typed

_CHUNK = 64 * 1024
_NUMBERS = frozenset({int, float, bool, type(None)})
# The first bytes of msgpack's widest headers, each of which goes on with a length of 32 bits.
_BYTES, _TEXT, _LIST, _MAP = b"\xc6", b"\xdb", b"\xdd", b"\xdf"
_LENGTH = struct.Struct(">I")


class _Full(Exception):
    pass


class _Writer:
    def __init__(self, limit: int) -> None:
        self.out, self._limit = io.BytesIO(), limit

    def add(self, value: Any) -> None:
        if isinstance(value, dict):
            self._write(_MAP + _LENGTH.pack(len(value)))
            for pair in value.items():
                self.add_items(pair)
        elif isinstance(value, list | tuple) and not isinstance(value, msgpack.ExtType):
            self._write(_LIST + _LENGTH.pack(len(value)))
            self.add_items(value)
        elif isinstance(value, Typed):
            with self._measured(WIDE_EXTENSION, bytes([value.code])):
                self.add(packing.content_of(value))
        elif isinstance(value, bytes | bytearray) and len(value) > _CHUNK:
            with self._measured(_BYTES):
                self._write(value)
        elif isinstance(value, str) and len(value) > _CHUNK:
            with self._measured(_TEXT):
                for start in range(0, len(value), _CHUNK):
                    self._write(value[start : start + _CHUNK].encode())
        else:
            self._write(packing.pack(value).removeprefix(GUARD))

    def add_items(self, items: Any) -> None:
        for start in range(0, len(items), _CHUNK):
            chunk = items[start : start + _CHUNK]
            if _NUMBERS.issuperset(map(type, chunk)):  # Such as an embedding.
                header = msgpack.Packer().pack_array_header(len(chunk))
                self._write(packing.pack(chunk).removeprefix(header))
            else:
                for item in chunk:
                    self.add(item)

    def _write(self, data: bytes | bytearray) -> None:
        self.out.write(data)
        if self.out.tell() > self._limit:
            raise _Full

    @contextmanager
    def _measured(self, kind: bytes, after_length: bytes = b"") -> Iterator[None]:
        """Write a header, whose length is that of what the block writes."""
        at = self.out.tell()
        self._write(kind + bytes(_LENGTH.size) + after_length)
        start = self.out.tell()
        yield
        length = self.out.tell() - start
        self.out.seek(at + len(kind))
        self.out.write(_LENGTH.pack(length))
        self.out.seek(0, io.SEEK_END)


def pack(value: Any, limit: int, list_header: bytes | None = None) -> bytes | None:
    """None if it takes more than `limit` bytes. A list may be given a header of the caller's."""
    writer = _Writer(limit)
    writer.out.write(GUARD + (list_header or b""))
    try:
        writer.add_items(value) if list_header else writer.add(value)
    except _Full:
        return None
    return writer.out.getvalue()  # This does not copy.
