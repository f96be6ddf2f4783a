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

from rtq._attempts.reports import Report, failure_report
from rtq._connections.ops import SLICE, SLICE_BYTES
from rtq._core.errors import Error
from rtq._maintenance.alarm import Alarm
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import work
from rtq._wording.logs import log
from rtq._worker import refusals
from rtq._worker.attempt import Attempt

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
# After a batch that nobody waited for, so that a loop of `progress` calls costs little.
_PAUSE_SECONDS = 0.02
# If Redis refuses one of these, it is dropped. That is better than failing the task.
_DISPENSABLE = ("progress", "output", "print")
_LOST = "Redis has lost some of its writes, as after a failover or a restore"


@dataclass(slots=True, eq=False)
class _Update:
    attempt: Attempt
    kind: str
    value: Any
    number: int
    more: Sequence[Any]
    request: int
    """What the runner calls it, if the runner waits for the answer."""

    @property
    def holds_up_handler(self) -> bool:
        """A `due` that is not "resting" only polls for signals, beside a step that may be stuck."""
        return bool(self.request) and (self.kind != "due" or self.value == "resting")

    def size(self) -> int:
        return len(self.value) + sum(map(len, self.more if self.request else ()))

    def to_write(self, previous: int) -> work.Update:
        value = bytes(self.value) if isinstance(self.value, bytearray) else self.value
        return work.Update(self.attempt.claim, self.kind, value, self.number, self.more, previous)

    def absorb(self, later: _Update) -> bool:
        """Merge a later update of the same kind into this one, if that can be done."""
        if self.kind == "progress":
            self.value = later.value
        elif self.kind == "emit":
            if len(self.value) >= _EMIT_ROW_BYTES:
                return False
            self.value += later.value
            self.more = [self.more[0] + 1]
        else:
            if self.number + len(later.value) != later.number:
                self.value.clear()  # It would not join up.
            self.value += later.value
            del self.value[:-_MAX_OUTPUT_BYTES]
        self.number = later.number
        return True


def _merge(queue: deque[_Update], update: _Update, max_unmerged: int) -> None:
    """Nobody waits for these, so they must not pile up while Redis is slow or away."""
    keeps_order = update.kind != "progress" and len(queue) < max_unmerged
    for waiting in reversed(queue):
        if waiting.kind == update.kind and waiting.absorb(update):
            return
        if waiting.kind == update.kind or (keeps_order and waiting.kind != "progress"):
            break
    queue.append(update)
    if update.kind == "emit" and len(queue) > _MAX_EMIT_ROWS:
        rows = [each for each in queue if each.kind == "emit"]
        if len(rows) > _MAX_EMIT_ROWS:
            queue.remove(rows[0])


def _writes(batch: Sequence[_Update]) -> list[work.Update]:
    """Each names its attempt's previous awaited write, which may be earlier in this batch."""
    writes, latest = [], {update.attempt: update.attempt.last_update for update in batch}
    for update in batch:
        writes.append(update.to_write(latest[update.attempt]))
        if update.request:
            latest[update.attempt] = update.number
    return writes


class Listener(Protocol):
    def abort(self, attempt: Attempt) -> None: ...
    def wind_down(self, attempt: Attempt) -> None: ...
    def stop(self, attempt: Attempt, report: Report) -> None: ...


class Updates:
    """One call at a time writes the updates of many attempts, each attempt's in order."""

    def __init__(self, store: RetryingStore, listener: Listener) -> None:
        self._store = store
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._queues: OrderedDict[Attempt, deque[_Update]] = OrderedDict()
        self._awaiting: OrderedDict[Attempt, None] = OrderedDict()
        self._writing: set[Attempt] = set()
        self._on_written: dict[Attempt, Callable[[], object]] = {}
        self._any = asyncio.Event()
        self._pause = Alarm()

    def add(
        self, attempt: Attempt, kind: str, value: Any, number: int, more: Any, request: int
    ) -> None:
        if (queue := self._queues.get(attempt)) is None:
            queue = self._queues[attempt] = deque()
        self._any.set()
        if request:  # Not numbered by the runner, whose threads may send out of order.
            queue.append(_Update(attempt, kind, value, next(self._numbers), more, request))
            self._awaiting[attempt] = None
            if queue[-1].holds_up_handler:
                attempt.heard_at = math.inf  # Waiting for Redis is no stall.
                if kind == "due":  # Had the task been suspended, its next attempt would start anew.
                    attempt.started_at = self._loop.time()
            self._pause.ring()
            return
        if kind != "print":  # A handler that is stuck in a loop may well go on logging.
            attempt.heard_at = max(attempt.heard_at, self._loop.time())
        if kind == "emit":
            number = attempt.emitted = attempt.emitted + 1
            more = [1]
        growing = value if kind == "progress" else bytearray(value)
        share = max(_MAX_UNMERGED // len(self._queues), _MIN_UNMERGED_EACH)
        _merge(queue, _Update(attempt, kind, growing, number, more, 0), share)

    def has_unwritten(self, attempt: Attempt) -> bool:
        return attempt in self._queues or attempt in self._writing

    def hurry(self, attempt: Attempt, on_written: Callable[[], object]) -> None:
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

    def _take_batch(self) -> list[_Update]:
        batch: list[_Update] = []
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

    async def _write(self, batch: list[_Update]) -> None:
        self._writing = {update.attempt for update in batch}
        await refusals.send_all(self._store, batch, self._send, self._refuse, _Update.size)
        written, self._writing = self._writing, set()
        for attempt in written:
            if attempt in self._on_written and attempt not in self._queues:
                self._on_written.pop(attempt)()

    async def _send(self, batch: Sequence[_Update], errors: refusals.ErrorTypes) -> None:
        replies = await self._store.run(partial(work.update, _writes(batch)), fatal=errors)
        for update, reply in zip(batch, replies, strict=True):
            self._answer(update, reply)

    def _refuse(self, update: _Update, error: Error) -> None:
        attempt, what = update.attempt, f"its write of the kind {update.kind!r}"
        if update.kind not in _DISPENSABLE and not attempt.report:
            self._listener.stop(attempt, refusals.report(what, error, fatal=True))
            self._answer(update, None)
        elif not attempt.has_logged_refusal:
            attempt.has_logged_refusal = True
            log.error("Redis refuses %s, which is dropped: %s", what, error, extra=attempt.about())

    def _answer(self, update: _Update, reply: dict[str, Any] | None) -> None:
        attempt = update.attempt
        if reply is None:
            self._listener.abort(attempt)
        elif "lost" in reply:
            # The handler has acted on what Redis no longer has, so it must replay what Redis has.
            self._listener.stop(attempt, failure_report("interrupted", _LOST, uncharged=1))
            reply = None
        else:
            if update.request:
                attempt.last_update = update.number
            if "over" in reply:
                self._listener.wind_down(attempt)
                reply = reply if attempt.takes_notices else None
        if update.request and attempt.runner:
            attempt.runner.answer(update.request, reply)
        queued = self._queues.get(attempt, ())
        if update.holds_up_handler and not any(each.holds_up_handler for each in queued):
            attempt.heard_at = self._loop.time()
