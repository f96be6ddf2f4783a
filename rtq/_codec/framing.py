"""Plain msgpack, for rtq's own data: messages on pipes, and rows such as a schedule's call.

A user's value never goes in as it is. values.py encodes it first, and it travels here as bytes.
"""

from __future__ import annotations

from typing import Any

import msgpack


def pack(data: object) -> bytes:
    packed: bytes = msgpack.packb(data)
    return packed


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(packed)


def stream_reader() -> Any:
    """`feed` it bytes as they arrive, and iterate over it for the messages that are complete."""
    return msgpack.Unpacker(max_buffer_size=0)
