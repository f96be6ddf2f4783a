"""An app's keys and its blob store, which turn packed values into stored ones and back.

    a value  --values.encode-->  packed bytes  --Vault.store-->  stored bytes

Equal values have equal packed bytes, so digests are made of those. Stored bytes are the packed
bytes themselves, or one of the envelopes in envelopes.py.

A blob is a series of parts. Each is its length, and then up to `_PART_BYTES` of the value, which
are compressed and then encrypted. So a large value is never copied whole to be stored.
"""

from __future__ import annotations

import hashlib
import io
import os
import re
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from typing import ParamSpec, TypeVar

from rtq._codec import checks, envelopes
from rtq._codec.blob_store import IN_MEMORY, BlobStore, checked_url
from rtq._codec.envelopes import HEADER_BYTES, MARK, MAX_BLOB_BYTES, MAX_BYTES, Reference
from rtq._codec.errors import BlobsUnavailable, ValueLost
from rtq._codec.keys import Keys

P = ParamSpec("P")
T = TypeVar("T")

LARGE_BYTES = 32 * 1024
BLOB_PATH = re.compile(r"[0-9a-f]{32}/(?:shared|[0-9a-f]{32})/[0-9a-f]{32}")
"""The namespace's folder, the tenant's, and the blob's random name."""

_LARGEST_FOR_1_1 = 1024 * 1024 + HEADER_BYTES
_PART_BYTES = 1024 * 1024
_PART = struct.Struct(">I")
_AS_IS = b"="
"""Begins a part that is not compressed, which could otherwise begin with `MARK` by chance."""
_ONE_REQUEST_BYTES = 8 * 1024 * 1024
# After the store fails, values go straight to Redis for this long, so that each need not wait.
_AWAY_SECONDS = 5.0
_NO_STORE = "a value is in a blob, and this process has no store; set $RTQ_BLOBS or App(blobs=)"


def folder_of(namespace_folder: str, tenant: str | None) -> str:
    """A tenant's blobs are together, so that they can be erased once no task points to them."""
    own = hashlib.sha256(tenant.encode()).hexdigest()[:32] if tenant else "shared"
    return f"{namespace_folder}/{own}"


class Vault:
    def __init__(self, keys: Keys | None = None, blobs: BlobStore | None = None) -> None:
        self.keys, self.blobs = keys or Keys(), blobs
        self._away_until = 0.0

    @classmethod
    def of(cls, blobs: object = None, keys: object = None) -> Vault:
        """From an app's options, each of which falls back to its environment variable."""
        blobs_option, keys_option = "blobs", "encryption_keys"
        if blobs is None:
            blobs, blobs_option = os.environ.get("RTQ_BLOBS", "").strip(), "$RTQ_BLOBS"
        if keys is None:
            keys, keys_option = os.environ.get("RTQ_ENCRYPTION_KEYS", ""), "$RTQ_ENCRYPTION_KEYS"
        store = None if blobs == "" else BlobStore(checked_url(blobs_option, blobs))
        return cls(Keys(keys, keys_option), store)

    def reveal(self) -> tuple[str, Sequence[str]]:
        """The store's URL and the keys themselves, for a runner to pass to its worker."""
        return self.blobs.url if self.blobs else "", self.keys.reveal()

    def adopt(self, url: str, keys: Sequence[str]) -> None:
        """Take on what `reveal` gave."""
        self.keys = Keys(keys)
        if url != self.reveal()[0]:
            self.blobs = BlobStore(url) if url else None

    def in_memory(self) -> Vault:
        """For the sandbox, which must not write to the real store."""
        return Vault(self.keys, self.blobs and BlobStore(IN_MEMORY))

    def within_limit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a function that encodes or rebuilds values. With blobs, those may be larger."""
        if not self.blobs:
            return function(*args, **kwargs)
        before = checks.limit.set(MAX_BLOB_BYTES)
        try:
            return function(*args, **kwargs)
        finally:
            checks.limit.reset(before)

    def is_large(self, packed: bytes) -> bool:
        """Is it to be compressed, or put in a blob? That is slow, so do it off any event loop.

        With neither feature on, what release 1.1 could store is stored as 1.1 can read it.
        """
        if len(packed) <= LARGE_BYTES or packed.startswith(MARK):
            return False
        return bool(self.blobs or self.keys.encrypts or len(packed) > _LARGEST_FOR_1_1)

    def seal(self, packed: bytes) -> bytes:
        """The stored bytes of a value that stays in Redis. What is stored already is unchanged."""
        if packed.startswith(MARK):
            return packed
        if len(packed) > MAX_BYTES + HEADER_BYTES:
            raise checks.too_large("a value", MAX_BYTES)
        return self.keys.encrypt(self.compress(packed))

    def compress(self, packed: bytes) -> bytes:
        is_worth_it = self.is_large(packed) and envelopes.is_worth_compressing(packed)
        return envelopes.compressed(packed) if is_worth_it else packed

    def store(self, packed: bytes, folder: str) -> bytes:
        """The stored bytes of any value. A blob goes in `folder`, and exists when this returns.

        While the store is away, a value that fits stays in Redis. A larger one raises.
        """
        if not (self.blobs and self.is_large(packed)):
            return self.seal(packed)
        fits = len(packed) <= MAX_BYTES + HEADER_BYTES
        if fits and time.monotonic() < self._away_until:
            return self.seal(packed)
        try:
            return self._put(self.blobs, packed, f"{folder}/{os.urandom(16).hex()}")
        except BlobsUnavailable as error:
            self._away_until = time.monotonic() + _AWAY_SECONDS
            if not fits:
                raise
            import logging  # Imported late, since it would slow down `import rtq`.

            logging.getLogger("rtq").warning("large values go to Redis for now, since %s", error)
            return self.seal(packed)

    def _put(self, blobs: BlobStore, packed: bytes, path: str) -> bytes:
        digest = hashlib.sha256()

        def parts() -> Iterator[bytes]:
            for start in range(0, len(packed), _PART_BYTES):
                part = packed[start : start + _PART_BYTES]
                shrinks = envelopes.is_worth_compressing(part)
                part = self.keys.encrypt(envelopes.compressed(part) if shrinks else _AS_IS + part)
                part = _PART.pack(len(part)) + part
                digest.update(part)
                yield part

        blobs.put(path, b"".join(parts()) if len(packed) <= _ONE_REQUEST_BYTES else parts())
        return Reference(path, len(packed), digest.hexdigest()).to_bytes()

    def load(self, stored: bytes) -> bytes:
        """The packed bytes of any stored value. For a reference, this waits for the store.

        Raises `MissingKey`, `BlobsUnavailable` or `ValueLost`.
        """
        if not stored.startswith(MARK):
            return stored
        if stored.startswith(envelopes.REFERENCE):
            return self._get(Reference.of(stored))
        plain = self.keys.decrypt(stored)
        return envelopes.decompressed(plain) if plain.startswith(MARK) else plain

    def _get(self, reference: Reference) -> bytes:
        if not self.blobs:
            raise BlobsUnavailable(_NO_STORE)
        if not BLOB_PATH.fullmatch(reference.path):
            raise ValueLost("the reference to a blob is damaged")
        blob, packed, at = self.blobs.get(reference.path), io.BytesIO(), 0
        if hashlib.sha256(blob).hexdigest() != reference.sha256:
            raise ValueLost(f"the blob {reference.path} in {self.blobs.url} has been altered")
        while at < len(blob):
            (length,) = _PART.unpack_from(blob, at)
            at += _PART.size + length
            part = self.keys.decrypt(bytes(blob[at - length : at]))
            packed.write(envelopes.decompressed(part) if part.startswith(MARK) else part[1:])
            if packed.tell() > min(reference.size, MAX_BLOB_BYTES + HEADER_BYTES):
                raise ValueLost(f"the blob {reference.path} expands past its stated size")
        return packed.getvalue()
