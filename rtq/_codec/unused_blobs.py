"""A sweep's work on the blob store; see rtq/_store/blob_sweep.py. Every call blocks.

The record of how long each blob has been unused is a file in the store, and is not in Redis. A copy
of Redis, as for staging, has the same folder, and finds no reference to the original's newer blobs.
The original's own sweeps take those out of the shared record each day, so none is ever deleted.

The record stays when it is empty. So a store that has ever had a blob of the namespace always has
some file of the namespace, which tells it from a wrong store.
"""

from __future__ import annotations

import struct
import sys
from typing import TypeAlias

from rtq._codec.blob_store import BlobStore
from rtq._codec.errors import ValueLost
from rtq._codec.vault import BLOB_PATH

Listing: TypeAlias = dict[int, str]
"""Each blob's folder, by its name as a number. That takes half the memory that paths would."""

_RECORD = "unused"
_ENTRY = struct.Struct(">16sQ")
"""A blob's name, and when a sweep first found no reference to it."""
_DELETED_AT_ONCE = 500


def listing(store: BlobStore, folder: str) -> Listing:
    """Files that rtq did not name as blobs are left out, and so are never deleted."""
    paths = (path for page in store.pages(folder) for path in page if BLOB_PATH.fullmatch(path))
    parts = (path.rpartition("/") for path in paths)
    return {int(name, 16): sys.intern(parent) for parent, _, name in parts}


def has_any_file(store: BlobStore, folder: str) -> bool:
    return any(store.pages(folder))


def delete(store: BlobStore, folder: str, blobs: Listing) -> int:
    """`folder` is the namespace's. Returns how many blobs that was."""
    if names := list(blobs):
        since = _read(store, folder)
        _write(store, folder, {name: at for name, at in since.items() if name not in blobs})
    for start in range(0, len(names), _DELETED_AT_ONCE):
        chunk = names[start : start + _DELETED_AT_ONCE]
        store.delete([f"{blobs[name]}/{name:032x}" for name in chunk])
    return len(blobs)


def delete_old(store: BlobStore, folder: str, unused: Listing, now: int, cutoff: int) -> int:
    """Record the blobs that have no reference, and delete those with none since `cutoff`."""
    before = _read(store, folder)
    # A time in the future was written by a wrong clock.
    since = {name: min(before.get(name, now), now) for name in unused}
    if since != before:
        _write(store, folder, since)
    return delete(store, folder, {name: unused[name] for name, at in since.items() if at <= cutoff})


def _read(store: BlobStore, folder: str) -> dict[int, int]:
    """If the record is missing or damaged, every blob begins its wait anew."""
    try:
        entries = _ENTRY.iter_unpack(store.get(f"{folder}/{_RECORD}"))
    except (ValueLost, struct.error):
        return {}
    return {int.from_bytes(name): at for name, at in entries}


def _write(store: BlobStore, folder: str, since: dict[int, int]) -> None:
    entries = (_ENTRY.pack(name.to_bytes(16), at) for name, at in since.items())
    store.put(f"{folder}/{_RECORD}", b"".join(entries))
