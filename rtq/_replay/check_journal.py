"""The journal of `rtq check`. It replays a task's stored calls, and stops at the last of them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, NoReturn, TypeVar

from rtq._attempts.reports import failure_report
from rtq._replay.activity import Flow, IsAsync
from rtq._replay.entries import EFFECTS, Entry, Record
from rtq._replay.journal import Journal
from rtq._replay.suspension import Suspension
from rtq._store.step_rows import StepRow

T = TypeVar("T")

ALL_REPLAYED = "it has replayed its stored calls"
# A replay waits until the handler cancels such a call again, as at a timeout. A check has no time.
_MAX_CANCELLED_MS = 2000


class CheckJournal(Journal):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.suspension = Suspension(
            self.activity, self.safe_points, self.writer, may_wait_in_place=False
        )
        self._left = {
            each.row_key: each
            for each in sorted(self.matcher.records.values(), key=attrgetter("number"))
            if not (each.identity.outer or each.during or each.is_released or each.has("cancelled"))
        }
        """The handler's own stored calls that it has yet to get past."""
        self._stopped_at: Entry | None = None

    def why_unfinished(self) -> str | None:
        """Why a replay that has suspended did not reach its last stored call, if it did not."""
        # Release 1.1 stored inner steps as the handler's own, and a replay never meets those.
        ahead = set(self.matcher.after_mark(None))
        for record in filter(self._is_to_come, self._left.values()):
            if record.build or record in ahead or self.matcher.is_met(record):
                where = f"at the {self._stopped_at}" if self._stopped_at else "at a wait"
                return f"The replay stopped {where}, and did not get past the stored {record}."
        return None

    def perform(self, entry: Entry, make: Callable[[], Flow[StepRow]]) -> Flow[StepRow]:
        if entry.row and int(entry.row.fields.get("cancelled", 0)) > _MAX_CANCELLED_MS:
            entry.is_async = yield IsAsync()
            yield from self._go_no_further(entry)
        # `ctx.changed` only decides, and the handler needs its answer to reach later calls.
        instead = make if entry.kind == "changed" else partial(self._go_no_further, entry)
        row = yield from super().perform(entry, instead)
        if entry.kind not in ("step", "result") or "failed" in row.fields:
            yield from self._stop_if_last(entry)
        return row

    def fitting(self, entry: Entry, rebuild: Callable[[], T]) -> Flow[T]:
        value = yield from super().fitting(entry, rebuild)
        yield from self._stop_if_last(entry)
        return value

    def _go_no_further(self, entry: Entry) -> Flow[NoReturn]:
        """The call has no stored result. Its branch waits here, while any others replay."""
        self._stopped_at = self._stopped_at or entry
        yield from self._stop_if_last(entry)
        while entry.can_pause:
            yield from self.suspension.until_due(entry, "sleep")
        self.safe_points.unwind()

    def _stop_if_last(self, entry: Entry) -> Flow[None]:
        with self.matcher.lock:
            self._left.pop(entry.row_key, None)
            is_last = not any(map(self._is_to_come, reversed(self._left.values())))
        if is_last:
            self.safe_points.end_with(failure_report("interrupted", ALL_REPLAYED, uncharged=1))
            yield from self.safe_points.halt(entry)

    def _is_to_come(self, record: Record) -> bool:
        """A call with a key that the handler has passed by may be for a row that has gone."""
        must_be_met = record.identity.kind in EFFECTS and record.build and not record.current.key
        is_ahead = record.number > self.matcher.mark(None)
        return bool(must_be_met or is_ahead or self.matcher.is_met(record))
