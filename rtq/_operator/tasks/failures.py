"""The latest failures, and the latest errors that are being retried, grouped by cause."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from datetime import datetime
from typing import Literal, NamedTuple

from rtq._connections.ops import SLICE, Op
from rtq._core.units import from_ms
from rtq._models.tasks import TaskInfo
from rtq._operator.secrets import masked_tasks
from rtq._operator.tasks import errors, summaries
from rtq._store import excerpts, tasks
from rtq._store.rows import task_info

_LATEST = 500
_CALLS = _LATEST // SLICE + 1


def cause_key(info: TaskInfo) -> str:
    """A digest of the task's cause of failure, short enough for a link."""
    return hashlib.sha256(repr(summaries.cause(info)).encode()).hexdigest()[:12]


class FailedTask(NamedTuple):
    id: str
    at: datetime
    key: str
    name: str
    reason: str
    error: str
    blamed: str | None
    build: str | None


class Group(NamedTuple):
    latest: FailedTask
    size: int


class Tally:
    """Groups the latest tasks of an index. It remembers them, and later reads only new ones."""

    def __init__(self, index: Literal["failed", "retrying"] = "failed") -> None:
        self._index = index
        self._known: dict[tuple[str, int], FailedTask] = {}

    def groups(self) -> Op[list[Group]]:
        """The largest group comes first."""
        entries = yield from excerpts.index_head(self._index, _LATEST, newest_first=True)
        yield from self._read([entry for entry in entries if entry not in self._known])
        self._known = {entry: self._known[entry] for entry in entries if entry in self._known}
        alike: dict[str, list[FailedTask]] = defaultdict(list)
        for failure in self._known.values():
            alike[failure.key].append(failure)
        groups = (Group(each[0], len(each)) for each in alike.values())
        return sorted(groups, key=lambda group: (-group.size, group.latest.key))

    def _read(self, entries: list[tuple[str, int]]) -> Op[None]:
        """Read these failed tasks. If their arguments are large, some wait for the next call."""
        for _ in range(_CALLS):
            rows = (yield from tasks.page([id for id, _ in entries])) if entries else []
            read = {entry: task_info(row) for entry, row in zip(entries, rows, strict=False) if row}
            infos = yield from masked_tasks(list(read.values()))
            for entry, info in zip(read, infos, strict=True):
                # The task may have been retried, or have finished, since the index was read.
                if info.reason if self._index == "failed" else errors.being_retried(info):
                    self._known[entry] = _failure(info, entry[1])
            entries = entries[len(rows) :]


def _failure(info: TaskInfo, at: int) -> FailedTask:
    attempt = errors.being_retried(info)
    return FailedTask(
        info.id,
        from_ms(at),
        cause_key(info),
        info.name,
        str(attempt.outcome if attempt else info.reason),
        errors.words(info),
        info.cause,
        attempt.build if attempt else None,
    )
