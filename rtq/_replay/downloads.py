"""Loading the values of a task's stored calls, as its handler comes to them."""

from __future__ import annotations

import bisect
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, partial

from rtq._attempts.reports import Report, failure_report
from rtq._codec.envelopes import MARK, REFERENCE, Reference
from rtq._codec.errors import NO_KEY, BlobsUnavailable, MissingKey, Unreadable, ValueLost
from rtq._codec.vault import Vault
from rtq._core import background
from rtq._replay.activity import Flow
from rtq._replay.digests import digest
from rtq._replay.entries import Record
from rtq._store.attempt_context import AttemptContext
from rtq._store.rows import Row
from rtq._store.step_rows import StepRow
from rtq._store.tasks import VALUES

BLOBS = "rtq.blobs"
"""The resource whose breaker opens while the blob store is away."""

_AT_ONCE = 16
AHEAD_BYTES = 32 * 1024 * 1024


def report_of(error: Unreadable) -> Report:
    """How an attempt ends if it cannot read a stored value."""
    if isinstance(error, MissingKey):
        problem = f"This worker cannot read the task: {error}."
        cause = digest("key", error.key_id)[:12]
        return failure_report("held", problem, cause=cause, error_type=NO_KEY)
    if isinstance(error, BlobsUnavailable):
        return failure_report("outage", str(error), kind="Outage", resources=BLOBS)
    problem = f"{error}; restore it before a retry, or if a step stored it, retry from that step"
    return failure_report("error", problem, kind="Damaged", error_type="rtq.Damaged", fatal=1)


def is_slow_to_load(stored: bytes) -> bool:
    return stored.startswith(MARK) and (stored.startswith(REFERENCE) or len(stored) > 4096)


def size_of(reference: bytes) -> int:
    with suppress(ValueLost):
        return Reference.of(reference).size
    return 0


def has_blobs(task: Row) -> bool:
    return any(task.get(name, b"").startswith(REFERENCE) for name in VALUES)


def with_values(task: Row, vault: Vault, context: AttemptContext | None = None) -> Row:
    """Another task's row, as a handler is to see it. This blocks for any blob not loaded ahead."""
    ahead = context.get("loaded", {}) if context else {}
    stored = {name: task[name] for name in VALUES if name in task}
    return task | {name: ahead.get(each) or vault.load(each) for name, each in stored.items()}


class Downloads:
    """Loads values on threads. A replay asks for rows mostly in order, so each request also starts
    the blobs of the next rows."""

    def __init__(self, vault: Vault, records: Iterable[Record] = ()) -> None:
        self._vault, self._records = vault, records
        self._room = threading.Semaphore(_AT_ONCE)
        self._lock = threading.Lock()
        self._ahead: dict[bytes, Future[bytes]] = {}
        self._started: set[bytes] = set()

    def start(self, stored: bytes) -> Future[bytes]:
        return background.start(partial(self._load, stored))

    def load(self, stored: bytes) -> Flow[bytes]:
        if not is_slow_to_load(stored):
            return self._vault.load(stored)
        loaded: bytes = yield self.start(stored)
        return loaded

    def loaded(self, row: StepRow) -> Flow[StepRow]:
        if not row.value.startswith(REFERENCE):
            return row._replace(value=(yield from self.load(row.value)))
        with self._lock:
            self._started.add(row.value)
            loading = self._ahead.pop(row.value, None) or self.start(row.value)
            self._read_ahead(row.number)
        return row._replace(value=(yield loading))

    def _load(self, stored: bytes) -> bytes:
        with self._room:
            return self._vault.load(stored)

    @cached_property
    def _blobs(self) -> list[tuple[int, bytes]]:
        """By their rows' numbers. A replay never gets to the steps inside a step that has ended."""
        rows = {each.row_key: each.row for each in self._records if each.row}
        ended = {key for key, row in rows.items() if row.has_ended}
        return sorted(
            (row.number, row.value)
            for row in rows.values()
            if row.value.startswith(REFERENCE) and row.call.get("outer") not in ended
        )

    def _read_ahead(self, after: int) -> None:
        first = bisect.bisect_left(self._blobs, (after + 1, b""))
        room = AHEAD_BYTES - sum(map(size_of, self._ahead))
        for _, reference in self._blobs[first : first + _AT_ONCE]:
            if reference not in self._started and size_of(reference) <= room:
                room -= size_of(reference)
                self._started.add(reference)
                self._ahead[reference] = self.start(reference)
