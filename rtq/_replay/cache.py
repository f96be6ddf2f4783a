"""A runner keeps the stored calls that it has read, so that a resume reads only the new ones."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from rtq._attempts import reads
from rtq._attempts.endings import AttemptEnded
from rtq._attempts.messages import Ask
from rtq._codec.keys import Keys
from rtq._connections.ops import pairs
from rtq._replay.activity import Flow
from rtq._replay.entries import Record, records_in
from rtq._store.sealing import step_for_replay
from rtq._store.step_rows import StepPage, StepRow

_MAX_BYTES = 32 * 1024 * 1024
_BYTES_PER_RECORD = 2000  # What the objects of a parsed row take, beside its value.

_Rows: TypeAlias = list[tuple[StepRow, list[Record]]]
"""Stored rows with their parsed records, in the order of the rows' numbers."""


class _Kept(NamedTuple):
    version: tuple[str | None, ...]
    rows: _Rows
    size: int


class JournalCache:
    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}

    def load(self, task: dict[str, str], first: Any, ask: Ask, keys: Keys) -> Flow[list[Record]]:
        """A task's stored calls. `task` is its record, and `first` is their first page."""
        page = StepPage.of(pairs(first))
        if not page.next:
            return _without_ended_outers(_parse(page.rows, keys))
        version = task["serial"], task["enqueued_at"], task.get("amendments")
        kept = self._kept.pop(task["id"], None)
        rows = kept.rows if kept and kept.version == version else []
        # A wait that was open may have ended since, so read again from the last row before it. If
        # that row has changed, Redis has lost data. If the total size differs, rows were forgotten.
        ended = next((at for at, (row, _) in enumerate(rows) if not row.has_ended), len(rows))
        if ended:
            last = rows[ended - 1][0]
            newer = yield from _read_from(last.number, task["id"], ask, keys)
            rows = rows[: ended - 1] + newer if newer and newer[0][0] == last else []
        if not ended or sum(row.size for row, _ in rows) != int(task["step_bytes"]):
            rows = yield from _read_from(1, task["id"], ask, keys)
        size = int(task["step_bytes"]) + _BYTES_PER_RECORD * len(rows)
        if size <= _MAX_BYTES:
            self._kept[task["id"]] = _Kept(version, rows, size)
        while sum(each.size for each in self._kept.values()) > _MAX_BYTES:
            self.forget(next(iter(self._kept)))  # The least recently used.
        return _without_ended_outers(rows)

    def forget(self, id: str) -> None:
        self._kept.pop(id, None)


def read_records(id: str, first_number: int, ask: Ask, keys: Keys) -> Flow[list[Record]]:
    """A task's stored calls from that number on, with no cache."""
    return _without_ended_outers((yield from _read_from(first_number, id, ask, keys)))


def _read_from(number: int | None, id: str, ask: Ask, keys: Keys) -> Flow[_Rows]:
    rows = []
    while number:
        if (page := (yield ask(reads.ReadSteps(id, number)))) is None:
            raise AttemptEnded
        found, number = StepPage.of(page)
        rows += _parse(found, keys)
    return rows


def _parse(rows: dict[str, StepRow], keys: Keys) -> _Rows:
    opened = ((key, step_for_replay(row, keys)) for key, row in rows.items())
    return [(row, list(records_in(key, row))) for key, row in opened]


def _without_ended_outers(rows: _Rows) -> list[Record]:
    """A row also has a record for each step around it. Drop those whose step has its own row."""
    records: dict[str, Record] = {}
    for _, found in rows:
        for record in found:
            if record.row or record.is_released or record.row_key not in records:
                records[record.row_key] = record
    return list(records.values())
