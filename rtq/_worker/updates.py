"""Writing what attempts send while they run: steps, checkpoints, progress, output and so on."""

from __future__ import annotations

import asyncio
import itertools
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from rtq._attempts import reads, writes
from rtq._attempts.reports import Report, failure_report
from rtq._codec.envelopes import MARK
from rtq._connections.ops import SLICE, SLICE_BYTES
from rtq._core.errors import Error
from rtq._maintenance.alarm import Alarm
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import work
from rtq._wording.logs import log
from rtq._worker import refusals
from rtq._worker.attempt import ClaimedAttempt

_BATCH = 2 * SLICE
# Attempts that wait for an answer fill this much of a batch first. The rest keeps streams moving.
_AWAITED_SHARE = _BATCH * 3 // 4
_MAX_OUTPUT_BYTES = 256 * 1024
_EMIT_ROW_BYTES = 64 * 1024
# Past this many waiting rows, an attempt's oldest are dropped, as its stream would drop them.
_MAX_EMIT_ROWS = 256
# An attempt that prints and emits in turn needs a write for each, to keep their order. Attempts
# share this many such writes, and each has two at least. Past its share, an attempt's output is
# merged with its output, and its values with its values, so that its steps do not wait behind them.
_MAX_UNMERGED, _MIN_UNMERGED_EACH = 2 * _BATCH, 2
# The pause after a batch that nobody waited for, so that a loop of `progress` calls costs little.
_PAUSE_SECONDS = 0.02
# If Redis refuses one of these, it is dropped. That is better than failing the task.
_DISPENSABLE = (writes.SetProgress, writes.AppendOutput)
_LOST = "Redis has lost some of its writes, as after a failover or a restore"


@dataclass(slots=True, eq=False)
class _Pending:
    attempt: ClaimedAttempt
    write: writes.Write
    request: int = 0
    """The runner's number for the answer, or 0 if it waits for none."""
    number: int = 0
    """See `work.Update`."""

    @property
    def holds_up_handler(self) -> bool:
        if isinstance(self.write, writes.PollWaits):
            return self.write.is_resting
        return bool(self.request)

    def size(self) -> int:
        return self.write.size()


def _absorb(earlier: writes.Write, later: writes.Write) -> bool:
    """Merge a later write of the same kind into an earlier one. Returns False if that is full."""
    match earlier, later:
        case writes.SetProgress(), writes.SetProgress():
            earlier.message = later.message
        case writes.Emit(), writes.Emit() if len(earlier.encoded) < _EMIT_ROW_BYTES:
            if earlier.encoded.startswith(MARK) or later.encoded.startswith(MARK):
                return (
                    False  # The runner has stored it, and an envelope must be a row's whole body.
                )
            earlier.encoded = _extended(earlier.encoded, later.encoded)
            earlier.count, earlier.total = earlier.count + later.count, later.total
        case writes.AppendOutput(), writes.AppendOutput():
            has_gap = earlier.total_bytes + len(later.newest) != later.total_bytes
            newest = _extended(b"" if has_gap else earlier.newest, later.newest)
            del newest[:-_MAX_OUTPUT_BYTES]
            earlier.newest, earlier.total_bytes = newest, later.total_bytes
        case _:
            return False
    return True


def _extended(data: bytes | bytearray, more: bytes | bytearray) -> bytearray:
    """In place after the first time, so that merging many small writes does not copy them all."""
    growing = data if isinstance(data, bytearray) else bytearray(data)
    growing += more
    return growing


def _merge(queue: deque[_Pending], update: _Pending, max_unmerged: int) -> None:
    """Queue a write that nobody waits for. These must not pile up while Redis is slow or away."""
    kind = update.write.kind
    keeps_order = kind != "progress" and len(queue) < max_unmerged
    for waiting in reversed(queue):
        if waiting.write.kind == kind and _absorb(waiting.write, update.write):
            return
        if waiting.write.kind == kind or (keeps_order and waiting.write.kind != "progress"):
            break
        if kind == "emit" and waiting.request:  # That write may keep or void the values before it.
            break
    queue.append(update)
    if kind == "emit" and len(queue) > _MAX_EMIT_ROWS:
        rows = [each for each in queue if each.write.kind == "emit"]
        if len(rows) > _MAX_EMIT_ROWS:
            queue.remove(rows[0])


def _chained(batch: Sequence[_Pending]) -> list[work.Update]:
    """Give each update the number of its attempt's previous awaited write, to detect a loss."""
    updates, latest = [], {each.attempt: each.attempt.last_update for each in batch}
    for each in batch:
        attempt = each.attempt
        updates.append(work.Update(attempt.claim, each.write, each.number, latest[attempt]))
        if each.request:
            latest[attempt] = each.number
    return updates


class AttemptStopper(Protocol):
    def abort(self, attempt: ClaimedAttempt) -> None: ...
    def wind_down(self, attempt: ClaimedAttempt) -> None: ...
    def stop(self, attempt: ClaimedAttempt, report: Report) -> None: ...
    def stop_on_partition(self, attempt: ClaimedAttempt, renewed_at: float) -> None: ...


class Updates:
    """One call at a time writes the updates of many attempts, each attempt's in order."""

    def __init__(self, store: RetryingStore, stopper: AttemptStopper) -> None:
        self._store = store
        self._stopper = stopper
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._queues: OrderedDict[ClaimedAttempt, deque[_Pending]] = OrderedDict()
        self._awaiting: OrderedDict[ClaimedAttempt, None] = OrderedDict()
        self._writing: set[ClaimedAttempt] = set()
        self._on_written: dict[ClaimedAttempt, Callable[[], object]] = {}
        self._any = asyncio.Event()
        self._pause = Alarm()

    def add(self, attempt: ClaimedAttempt, write: writes.Write, request: int) -> None:
        if (queue := self._queues.get(attempt)) is None:
            queue = self._queues[attempt] = deque()
        self._any.set()
        if request:  # Numbered here, since the runner's threads may send out of order.
            queue.append(_Pending(attempt, write, request, next(self._numbers)))
            self._awaiting[attempt] = None
            if queue[-1].holds_up_handler:
                attempt.heard_at = math.inf  # Waiting for Redis is no stall.
                if isinstance(write, writes.PollWaits):
                    # Waiting in place restarts the timeout, as suspending and resuming would.
                    attempt.started_at = self._loop.time()
            self._pause.ring()
            return
        if not isinstance(write, writes.AppendPrint):  # A stuck handler may go on logging.
            attempt.heard_at = max(attempt.heard_at, self._loop.time())
        if isinstance(write, writes.Emit):
            write.total = attempt.emitted = attempt.emitted + 1
        share = max(_MAX_UNMERGED // len(self._queues), _MIN_UNMERGED_EACH)
        _merge(queue, _Pending(attempt, write), share)

    def has_unwritten(self, attempt: ClaimedAttempt) -> bool:
        return attempt in self._queues or attempt in self._writing

    def hurry(self, attempt: ClaimedAttempt, on_written: Callable[[], object]) -> None:
        """Write an attempt's updates ahead of the others, since its ending waits for them."""
        self._on_written[attempt] = on_written
        if attempt in self._queues:
            self._queues.move_to_end(attempt, last=False)
            self._pause.ring()

    async def run(self) -> None:
        while True:
            await self._any.wait()
            batch = self._take_batch()
            await self._write(batch)
            if not self._queues:
                self._any.clear()
            if len(batch) < _BATCH and not any(update.request for update in batch):
                await self._pause.sleep(_PAUSE_SECONDS)

    def _take_batch(self) -> list[_Pending]:
        batch: list[_Pending] = []
        size = 0
        while self._queues and len(batch) < _BATCH and size < SLICE_BYTES:
            awaited_go_first = self._awaiting and len(batch) < _AWAITED_SHARE
            attempt = next(iter(self._awaiting if awaited_go_first else self._queues))
            queue = self._queues.pop(attempt)
            batch.append(update := queue.popleft())
            size += update.size()
            if update.request:
                del self._awaiting[attempt]
                if any(each.request for each in queue):
                    self._awaiting[attempt] = None
            if queue:  # It goes to the back, so that no attempt crowds out the others.
                self._queues[attempt] = queue
                self._queues.move_to_end(attempt, last=attempt not in self._on_written)
        return batch

    async def _write(self, batch: list[_Pending]) -> None:
        self._writing = {update.attempt for update in batch}
        await refusals.send_all(self._store, batch, self._send, self._refuse, _Pending.size)
        written, self._writing = self._writing, set()
        for attempt in written:
            if attempt in self._on_written and attempt not in self._queues:
                self._on_written.pop(attempt)()

    async def _send(self, batch: Sequence[_Pending], errors: refusals.ErrorTypes) -> None:
        asked_at = self._loop.time()
        replies = await self._store.run(partial(work.update, _chained(batch)), fatal=errors)
        for update, reply in zip(batch, replies, strict=True):
            if reply and "stop_on_partition" in reply:
                self._stopper.stop_on_partition(update.attempt, asked_at)
            self._answer(update, reply)

    def _refuse(self, update: _Pending, error: Error) -> None:
        attempt, what = update.attempt, f"its write of the kind {update.write.kind!r}"
        if not isinstance(update.write, _DISPENSABLE) and not attempt.report:
            self._stopper.stop(attempt, refusals.report(what, error, fatal=True))
            self._answer(update, None)
        elif not attempt.has_logged_refusal:
            attempt.has_logged_refusal = True
            log.error("Redis refuses %s, which is dropped: %s", what, error, extra=attempt.about())

    def _answer(self, update: _Pending, reply: dict[str, Any] | None) -> None:
        attempt = update.attempt
        if reply is None:
            self._stopper.abort(attempt)
        elif "lost" in reply:
            # The handler has acted on what Redis no longer has, so it must replay what Redis has.
            self._stopper.stop(attempt, failure_report("interrupted", _LOST, uncharged=1))
            reply = None
        else:
            if update.request:
                attempt.last_update = update.number
            if isinstance(update.write, writes.StartTry):
                asks_again_at = self._loop.time() + reads.ASK_AGAIN_SECONDS
                attempt.in_line_until = asks_again_at if "line" in reply else 0
            if "over" in reply:
                self._stopper.wind_down(attempt)
                reply = reply if attempt.takes_notices else None
        attempt.answer(update.request, reply)
        queued = self._queues.get(attempt, ())
        if update.holds_up_handler and not any(each.holds_up_handler for each in queued):
            attempt.heard_at = max(self._loop.time(), attempt.in_line_until)
