"""Reading the signals that a task has not received."""

from __future__ import annotations

from datetime import datetime
from typing import Any, NamedTuple

from rtq._connections.ops import SLICE_BYTES, Op, Script, pairs, text
from rtq._core.units import from_ms
from rtq._store import stored, tasks
from rtq._store.rows import value_or_bytes

# The signals' hash also has the key of every signal ever sent, which a scan must skip. So bound it.
_MAX_PAGES = 200


class UnreadSignal(NamedTuple):
    name: str
    value: Any
    sent_at: datetime


def rows(id: str, limit: int) -> Op[list[dict[str, Any]]]:
    """Up to `limit` unread signals, oldest first. It stops early if their values reach
    megabytes."""
    found: dict[int, dict[str, Any]] = {}
    cursor, size = b"0", 0
    for _ in range(_MAX_PAGES):
        reply = yield from tasks.look_up(id, Script("read_signals", [id, cursor, limit]))
        for row in map(pairs, reply["signals"]):
            found[row["ticket"]] = row
            size += len(row["value"])
        cursor = reply["cursor"]
        if int(cursor) == 0 or len(found) >= reply["unread"] or size >= SLICE_BYTES:
            break
    return [row for _, row in sorted(found.items())[:limit]]


def unread(id: str, limit: int = 20) -> Op[list[UnreadSignal]]:
    found = yield from rows(id, limit)
    loaded = yield from stored.load_for_report([row["value"] for row in found], SLICE_BYTES)
    return [
        UnreadSignal(text(row["name"]), value_or_bytes(value), from_ms(row["at"]))
        for row, value in zip(found, loaded, strict=True)
    ]
