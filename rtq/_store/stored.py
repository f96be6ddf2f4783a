"""Storing and loading users' values inside an operation. See rtq/_codec/vault.py."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar, TypeVarTuple

from rtq._codec.blob_store import BlobStore
from rtq._codec.envelopes import ENCRYPTED, MARK, REFERENCE, Reference
from rtq._codec.errors import BlobsUnavailable, MissingKey, ValueLost
from rtq._codec.keys import Keys
from rtq._codec.vault import Vault, folder_of
from rtq._connections.ops import Blocking, GetVault, Op, RawCommand, Script, chunks, read_hash, text
from rtq._core.errors import Error

T = TypeVar("T")
Args = TypeVarTuple("Args")

DEV_BLOBS = "rtq:dev:blobs"
"""On the private server of `rtq dev`, this key has the URL of the folder of blobs."""

_AT_ONCE = 8


def vault() -> Op[Vault]:
    found: Vault = yield GetVault()
    return found


def in_threads(functions: Sequence[Callable[[], T]]) -> Op[list[T]]:
    """Call functions that block, several at once, and off any event loop."""
    results: list[T] = []
    for chunk in chunks(functions, _AT_ONCE):
        results += [each.result() for each in (yield Blocking(chunk))]
    return results


def in_thread(function: Callable[[*Args], T], *args: *Args) -> Op[T]:
    return (yield from in_threads([lambda: function(*args)]))[0]


def namespace_folder() -> Op[str]:
    """The random name under which the namespace keeps its blobs. It is read for each use, since a
    Redis that has been emptied gets a new one."""
    return text((yield Script("agree_on_blob_folder", [os.urandom(16).hex()])))


def store(
    packed: Sequence[bytes], tenant: str | Sequence[str | None] | None = None
) -> Op[list[bytes]]:
    """The bytes to write to Redis. Give one tenant for all the values, or one for each."""
    own = yield from vault()
    large = [at for at, each in enumerate(packed) if own.is_large(each)]
    results = list(packed)
    if large:
        tenants = [tenant] * len(packed) if isinstance(tenant, str | None) else tenant
        root = (yield from namespace_folder()) if own.blobs else ""
        calls = [partial(own.store, packed[at], folder_of(root, tenants[at])) for at in large]
        for at, result in zip(large, (yield from in_threads(calls)), strict=True):
            results[at] = result
    return [*map(own.seal, results)] if own.keys.encrypts else results


def tenant_for(packed: Sequence[bytes], id: str) -> Op[str | None]:
    """A task's tenant, if any of these values of that task would go to a blob."""
    own = yield from vault()
    if not (own.blobs and any(map(own.is_large, packed))):
        return None
    return text((yield from read_hash(f"task:{id}", ["tenant"])).fields.get("tenant", b"")) or None


def load(stored: Sequence[bytes]) -> Op[list[bytes]]:
    """The bytes to give to `values.decode`. Raises if any cannot be read."""
    return _load(stored, Vault.load, [at for at, each in enumerate(stored) if _is_blob(each)])


def load_for_report(
    stored: Sequence[bytes], blob_bytes: float = 0, *, needs_store: bool = False
) -> Op[list[bytes]]:
    """Like `load`, but what cannot be read is left for `values.decode` to describe.

    Blobs are loaded in order, and one is skipped if it would take their total past `blob_bytes`.
    With `needs_store`, it raises while the app's store is away.
    """
    wanted = []
    for at, each in enumerate(stored):
        with suppress(ValueLost):
            if _is_blob(each) and (size := Reference.of(each).size) <= blob_bytes:
                wanted.append(at)
                blob_bytes -= size
    return _load(stored, partial(_try_to_load, needs_store), wanted)


def _is_blob(stored: bytes) -> bool:
    return stored.startswith(REFERENCE)


def _try_to_load(needs_store: bool, own: Vault, stored: bytes) -> bytes:
    try:
        return own.load(stored)
    except MissingKey:
        return ENCRYPTED
    except (BlobsUnavailable, ValueLost) as error:
        if needs_store and own.blobs and isinstance(error, BlobsUnavailable):
            raise
        return stored


def _load(
    stored: Sequence[bytes], read: Callable[[Vault, bytes], bytes], blobs: list[int]
) -> Op[list[bytes]]:
    if not any(each.startswith(MARK) for each in stored):
        return list(stored)
    own = yield from (vault_for_blobs() if blobs else vault())
    results = [each if _is_blob(each) else read(own, each) for each in stored]
    loaded = yield from in_threads([partial(read, own, stored[at]) for at in blobs])
    for at, result in zip(blobs, loaded, strict=True):
        results[at] = result
    return results


def vault_for_blobs() -> Op[Vault]:
    """`rtq dev` turns blobs on unasked, so other programs must be able to find them unasked."""
    if (own := (yield from vault())).blobs:
        return own
    with suppress(Error):  # On another server, an ACL or a cluster may refuse the key.
        if url := text((yield RawCommand(("GET", DEV_BLOBS))) or b""):
            return Vault(own.keys, BlobStore(url) if url.startswith("file:///") else None)
    return own


def announce_dev_blobs(url: str) -> Op[None]:
    yield RawCommand(("SET", DEV_BLOBS, url))


def keys() -> Op[Keys]:
    return (yield from vault()).keys


def seal_text(words: str) -> Op[bytes]:
    """A note, or an error's message."""
    return (yield from keys()).encrypt(words.encode())
