"""Deleting the blobs that nothing refers to.

No script counts references. A sweep lists the blobs, and searches every key of the namespace for
them. So a script may copy or drop a value as it likes, as may release 1.1. A blob is deleted once
every sweep for seven days has found no reference to it. That wait also covers a blob whose
reference is still to be written, or was moving between keys during a search.
"""

from __future__ import annotations

import hashlib
import os
import random

from rtq._codec import unused_blobs
from rtq._codec.blob_store import BlobStore
from rtq._codec.errors import BlobsUnavailable, ValueLost
from rtq._codec.unused_blobs import Listing
from rtq._codec.vault import folder_of
from rtq._connections.ops import Op, Script, chunks, pairs, read_hash, text
from rtq._core.errors import Error, Misconfigured
from rtq._models.fleet import Finding
from rtq._store import scans, stored

_KEYS_PER_CALL = 128

_HOUR_MS = 60 * 60 * 1000
_DAY_MS = 24 * _HOUR_MS
_KEPT_MS = 7 * _DAY_MS
# If a sweep is silent for this long, another worker may begin one. Two at once do no harm.
_SILENCE_MS = _HOUR_MS


def _leave_out_referenced(prefix: str, blobs: Listing) -> Op[None]:
    """Search the namespace's keys, and take each blob that one refers to out of the listing."""
    scan = scans.KeyScan(prefix)
    while blobs and not scan.done:
        for left in chunks((yield from scan.next_page()), _KEYS_PER_CALL):
            position = b"0"
            while left:
                reply = pairs((yield Script("find_references", [position, *left])))
                for name in reply["names"]:
                    blobs.pop(int(name, 16), None)
                left, position = left[reply["done"] :], reply["position"]


def _own_folder() -> Op[str]:
    """Empty if the namespace has never stored a blob."""
    return text((yield from read_hash("meta", ["blob_folder"])).fields.get("blob_folder", b""))


def sweep_if_due(prefix: str) -> Op[int]:
    """One worker a day sweeps each store. Returns how many blobs this call deleted."""
    blobs = (yield from stored.vault()).blobs
    if not (blobs and (folder := (yield from _own_folder()))):
        return 0
    store = hashlib.sha256(blobs.url.encode()).hexdigest()[:16]
    if not (began_at := (yield Script("postpone_sweep", [store, _SILENCE_MS, _DAY_MS]))):
        return 0
    unused = yield from stored.in_thread(unused_blobs.listing, blobs, folder)
    yield Script("postpone_sweep", [store, _SILENCE_MS])
    yield from _leave_out_referenced(prefix, unused)
    now = yield Script("postpone_sweep", [store, _SILENCE_MS])
    deleted = yield from stored.in_thread(
        unused_blobs.delete_old, blobs, folder, unused, now, began_at - _KEPT_MS
    )
    # At random, so that a copy of this Redis does not write the store's record at the same time.
    yield Script("postpone_sweep", [store, _DAY_MS - random.randrange(_HOUR_MS)])
    return deleted


def _own_store(folder: str) -> Op[BlobStore]:
    """In a wrong store, an erasure would find no blob, and pass for complete."""
    if not (blobs := (yield from stored.vault_for_blobs()).blobs):
        raise Misconfigured(
            "the namespace has blobs, and this process has no blob store to erase them from; "
            "set $RTQ_BLOBS or App(blobs=) as your workers have it"
        )
    if not (yield from stored.in_thread(unused_blobs.has_any_file, blobs, folder)):
        raise Misconfigured(
            f"the blob store {blobs.url} has no file of this namespace; set $RTQ_BLOBS or "
            "App(blobs=) as your workers have it. If it is the right store, and is meant to be "
            f"empty, create the empty file {folder}/unused there"
        )
    return blobs


def count(tenant: str) -> Op[int]:
    """How many blobs a tenant has. Raises unless this process has the namespace's store."""
    if not (folder := (yield from _own_folder())):
        return 0
    blobs = yield from _own_store(folder)
    return len(
        (yield from stored.in_thread(unused_blobs.listing, blobs, folder_of(folder, tenant)))
    )


def erase(prefix: str, tenant: str) -> Op[int]:
    """Delete a tenant's blobs now, but for any that another's task refers to. Returns how many."""
    if not (folder := (yield from _own_folder())):
        return 0
    blobs = yield from _own_store(folder)
    unused = yield from stored.in_thread(unused_blobs.listing, blobs, folder_of(folder, tenant))
    # One search can miss a reference that moves between keys, and no later sweep would make up
    # for that.
    for _ in range(2):
        yield from _leave_out_referenced(prefix, unused)
    return (yield from stored.in_thread(unused_blobs.delete, blobs, folder, unused))


def _try_out(blobs: BlobStore, folder: str) -> tuple[str, str]:
    path, content = f"{folder_of(folder, None)}/{os.urandom(16).hex()}", os.urandom(64)
    try:
        blobs.put(path, content)
        is_same = bytes(blobs.get(path)) == content
        next(blobs.pages(folder), None)
        blobs.delete([path])
    except (BlobsUnavailable, ValueLost) as error:
        return "error", str(error)
    if not is_same:
        return "error", f"{blobs.url} gave back other bytes than were written"
    return "ok", f"{blobs.url} can be written, read, listed and deleted from"


def findings() -> Op[list[Finding]]:
    """For `rtq doctor`: this process's blob store and keys. Nothing in Redis changes."""
    try:
        vault, folder = (yield from stored.vault_for_blobs()), (yield from _own_folder())
    except Error:  # The doctor's other checks say why the server cannot be read.
        return []
    found = {}
    if vault.blobs:
        own = folder or os.urandom(16).hex()
        found["blobs"] = yield from stored.in_thread(_try_out, vault.blobs, own)
    elif folder:
        found["blobs"] = "unknown", "the namespace has blobs; set $RTQ_BLOBS to check their store"
    if ids := vault.keys.ids:
        writer = f"the key {ids[0]} encrypts" if vault.keys.encrypts else "no key encrypts"
        found["encryption"] = "ok", f"{writer}, and these decrypt: {', '.join(ids)}"
    return [Finding(check=name, level=level, message=why) for name, (level, why) in found.items()]
