"""Reading what a handler's `Context` needs: its task's earlier attempts, steps and parents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from rtq._attempts import reads
from rtq._attempts.messages import Message
from rtq._connections.ops import SLICE, SLICE_BYTES, Op, Script, pairs, read_hash, text
from rtq._store import enqueue, stored, tasks
from rtq._store.rows import Row, has_all_parents

# The most bytes of parents that are read ahead, for all the attempts of one round together. A
# handler whose parents did not fit loads them when it first uses them.
_PARENT_BYTES = 4 * SLICE_BYTES


class AttemptContext(TypedDict):
    task: Row
    parents: list[Row] | None
    """None if the parents are too many, or too large, to be read ahead."""
    loaded: NotRequired[dict[bytes, bytes]]
    """Other tasks' blobs that the runner has loaded ahead, by their references."""


def _size(row: Row) -> int:
    values = (row.get(part, b"") for part in ("payload", "result", "checkpoint"))
    return sum(map(len, values)) + sum(map(len, row.get("history", ())))


def _first_rows(ids: list[str]) -> Op[dict[str, Row]]:
    """The rows of the first `ids`, up to `_PARENT_BYTES`. A task that has gone has an empty row."""
    found: list[Row] = []
    size = 0
    while len(found) < len(ids) and size < _PARENT_BYTES:
        page = yield from tasks.page(ids[len(found) : len(found) + SLICE])
        found += page
        size += sum(map(_size, page))
    return dict(zip(ids, found, strict=False))


def read(ids: Sequence[str]) -> Op[list[AttemptContext | None]]:
    own = yield from tasks.rows(ids, for_attempts=True)
    parent_ids = [
        [*map(text, row.get("parents", ()))] if has_all_parents(row) else None for row in own
    ]
    wanted = dict.fromkeys(id for each in parent_ids for id in each or ())
    found = yield from _first_rows(list(wanted))

    def parents(ids: list[str] | None) -> list[Row] | None:
        if ids is None or not all(id in found for id in ids):
            return None
        return [found[id] for id in ids if found[id]]

    return [
        AttemptContext(task=row, parents=parents(each)) if row else None
        for row, each in zip(own, parent_ids, strict=True)
    ]


def answer(message: Message) -> Op[Any]:
    """Read what a running attempt asks for."""
    match message:
        case reads.ReadTasks(ids):
            return (yield from tasks.page(ids))
        case reads.ReadParentIds(id, only_stored):
            parents = yield from tasks.parents(id)
            return (yield from tasks.stored(parents)) if only_stored else parents
        case reads.ReadMissed(id, attempt):
            return [*map(text, (yield Script("read_missed", [id, attempt])))]
        case reads.FindMissing(ids):
            return (yield from enqueue.missing(ids))
        case reads.ReadSteps(id, first_number):
            return pairs((yield Script("read_steps", [id, first_number])))
        case reads.ReadBlobFolder():
            return (yield from stored.namespace_folder())
        case reads.ReadHandlers(names):
            return (yield from read_hash("handlers", names)).fields
    raise TypeError(f"Redis cannot answer {message!r}")
