"""A runner keeps the stored calls that it has read, so that a resume reads only the new ones."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

from rtq._connections.ops import pairs
from rtq._replay.activity import Flow
from rtq._replay.entries import Record, records_in
from rtq._store.step_rows import StepPage, StepRow

_MAX_BYTES = 32 * 1024 * 1024
_BYTES_PER_RECORD = 2000  # What the objects of a parsed row take, beside its value.


class _Kept(NamedTuple):
    version: tuple[str | None, ...]
    rows: list[tuple[StepRow, list[Record]]]
    """By number."""
    size: int


class JournalCache:
    def __init__(self) -> None:
        self._kept: OrderedDict[str, _Kept] = OrderedDict()
        self._size = 0

    def load(
        self, task: dict[str, str], first: Any, read_page: Callable[[int], Flow[dict[str, Any]]]
    ) -> Flow[list[Record]]:
        """A task's stored calls. `task` is its record, and `first` is their first page."""
        page = StepPage.of(pairs(first))
        if not page.next:
            return _without_ended_outers(_parse(page.rows))
        version = task["serial"], task["enqueued_at"], task.get("amendments")
        kept = self._take(task["id"])
        rows = kept.rows if kept and kept.version == version else []
        # A wait that was open may have ended since, so read again from the last row before it. If
        # that row has changed, Redis has lost data. If the total size differs, rows were forgotten.
        ended = next((at for at, (row, _) in enumerate(rows) if not row.has_ended), len(rows))
        if ended:
            last = rows[ended - 1][0]
            newer = yield from _read_from(int(last.fields["number"]), read_page)
            rows = rows[: ended - 1] + newer if newer and newer[0][0] == last else []
        if not ended or sum(row.size for row, _ in rows) != int(task["step_bytes"]):
            rows = yield from _read_from(1, read_page)
        size = int(task["step_bytes"]) + _BYTES_PER_RECORD * len(rows)
        self._keep(task["id"], _Kept(version, rows, size))
        return _without_ended_outers(rows)

    def forget(self, id: str) -> None:
        self._take(id)

    def _take(self, id: str) -> _Kept | None:
        kept = self._kept.pop(id, None)
        self._size -= kept.size if kept else 0
        return kept

    def _keep(self, id: str, kept: _Kept) -> None:
        if kept.size <= _MAX_BYTES:
            self._take(id)
            self._kept[id], self._size = kept, self._size + kept.size
        while self._size > _MAX_BYTES:
            self._take(next(iter(self._kept)))


def _read_from(
    number: int | None, read_page: Callable[[int], Flow[dict[str, Any]]]
) -> Flow[list[tuple[StepRow, list[Record]]]]:
    rows = []
    while number:
        found, number = StepPage.of((yield from read_page(number)))
        rows += _parse(found)
    return rows


def _parse(rows: dict[str, StepRow]) -> list[tuple[StepRow, list[Record]]]:
    return [(row, list(records_in(key, row))) for key, row in rows.items()]


def _without_ended_outers(rows: list[tuple[StepRow, list[Record]]]) -> list[Record]:
    """A row also has a record for each step around it. Drop those whose step has its own row."""
    records: dict[str, Record] = {}
    for _, found in rows:
        for record in found:
            if record.row or record.is_released or record.row_key not in records:
                records[record.row_key] = record
    return list(records.values())
