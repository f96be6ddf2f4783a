"""Deleting the blobs that nothing refers to.

No script counts references. A sweep searches every key of the namespace for them instead, so a
script may copy or drop a value as it likes, as may release 1.1. A blob is deleted by a sweep that
finds no reference to it, if none has found one for seven days. That wait also covers a blob whose
reference is still to be written, or was moving between keys during a search.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import partial

from rtq._codec.blob_store import BlobStore
from rtq._codec.errors import BlobsUnavailable, ValueLost
from rtq._codec.vault import BLOB_PATH, folder_of
from rtq._connections.ops import Op, RawCommand, Script, chunks, pairs, read_hash, text
from rtq._core.errors import Error, Misconfigured
from rtq._models.fleet import Finding
from rtq._store import stored

_KEYS_PER_SCAN = 1000
_KEYS_PER_CALL = 256
_MAX_SCANS = 10_000_000


def _name_of(path: str) -> int:
    """A blob's random name. As a number it takes a third of the memory that its path does."""
    return int(path.rpartition("/")[2], 16)


def _referenced() -> Op[set[int]]:
    found: set[int] = set()
    cursor, prefix = b"0", (yield Script("sweep_blobs", ["prefix"]))
    for _ in range(_MAX_SCANS):
        scan = ("SCAN", cursor, "MATCH", prefix + b"*", "COUNT", _KEYS_PER_SCAN)
        cursor, keys = yield RawCommand(scan)
        for chunk in chunks(keys, _KEYS_PER_CALL):
            left, position = [key.removeprefix(prefix) for key in chunk], b"0"
            while left:
                reply = pairs((yield Script("find_references", [position, *left])))
                found.update(int(name, 16) for name in reply["names"])
                left, position = left[reply["done"] :], reply["position"]
        if int(cursor) == 0:
            return found
    raise BlobsUnavailable("the search for references to blobs did not end")


def _next_page(pages: Iterator[list[str]]) -> Op[list[str] | None]:
    """Files that rtq did not name are left out, and so are never deleted."""
    (page,) = yield from stored.in_threads([partial(next, pages, None)])
    return page and [path for path in page if BLOB_PATH.fullmatch(path)]


def _delete(blobs: BlobStore, paths: Sequence[str]) -> Op[None]:
    for chunk in chunks(paths, 500):
        yield from stored.in_threads([partial(blobs.delete, chunk)])
        yield Script("sweep_blobs", ["forget", "", *chunk])


def _own_folder() -> Op[str]:
    """Empty if the namespace has never stored a blob."""
    return text((yield from read_hash("meta", ["blob_folder"])).fields.get("blob_folder", b""))


def sweep_if_due() -> Op[int]:
    """One worker a day sweeps each store. Returns how many blobs this call deleted."""
    blobs = (yield from stored.vault()).blobs
    if not (blobs and (folder := (yield from _own_folder()))):
        return 0
    store = hashlib.sha256(blobs.url.encode()).hexdigest()[:16]
    if not (began_at := (yield Script("sweep_blobs", ["begin", store]))):
        return 0
    referenced, pages, deleted = (yield from _referenced()), blobs.pages(folder), 0
    while (page := (yield from _next_page(pages))) is not None:
        unused = [path for path in page if _name_of(path) not in referenced]
        yield Script("sweep_blobs", ["forget", store, *set(page).difference(unused)])
        due = [*map(text, (yield Script("sweep_blobs", ["note", store, began_at, *unused])))]
        yield from _delete(blobs, due)
        deleted += len(due)
    yield Script("sweep_blobs", ["finish", store])
    return deleted


def erase(tenant: str) -> Op[int]:
    """Delete a tenant's blobs now, but for any that another's task refers to. Returns how many."""
    if not (folder := (yield from _own_folder())):
        return 0
    if not (blobs := (yield from stored.vault_for_blobs()).blobs):
        raise Misconfigured(
            "the tenant's blobs are not erased, since this process has no blob store; "
            "set $RTQ_BLOBS or App(blobs=), and erase again"
        )
    pages, paths = blobs.pages(folder_of(folder, tenant)), []
    while (page := (yield from _next_page(pages))) is not None:
        paths += page
    if not paths:
        return 0
    # One search can miss a reference that moves between keys, and no later sweep would make up
    # for that.
    referenced = (yield from _referenced()) | (yield from _referenced())
    unused = [path for path in paths if _name_of(path) not in referenced]
    yield from _delete(blobs, unused)
    return len(unused)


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
        check = partial(_try_out, vault.blobs, folder or os.urandom(16).hex())
        (found["blobs"],) = yield from stored.in_threads([check])
    elif folder:
        found["blobs"] = "unknown", "the namespace has blobs; set $RTQ_BLOBS to check their store"
    if ids := vault.keys.ids:
        writer = f"the key {ids[0]} encrypts" if vault.keys.encrypts else "no key encrypts"
        found["encryption"] = "ok", f"{writer}, and these decrypt: {', '.join(ids)}"
    return [Finding(check=name, level=level, message=why) for name, (level, why) in found.items()]
