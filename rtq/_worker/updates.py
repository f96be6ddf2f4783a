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

from rtq._maintenance.alarm import Alarm
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import work
from rtq._store.ops import SLICE, SLICE_BYTES
from rtq._worker.attempt import Attempt

_BATCH = 2 * SLICE
_MAX_OUTPUT_BYTES = 256 * 1024
_EMIT_ROW_BYTES = 64 * 1024
# Up to this many of an attempt's writes keep their exact order. Past it, output is merged out of
# turn, and the oldest emitted values are dropped, as its stream would drop them.
_MAX_UNMERGED = 256
# After a batch that nobody waited for, so that a loop of `progress` calls costs little.
_PAUSE_SECONDS = 0.02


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


def _merge(queue: deque[_Update], update: _Update) -> None:
    """Nobody waits for these, so they must not pile up while Redis is slow or away."""
    keeps_order = update.kind != "progress" and len(queue) < _MAX_UNMERGED
    for waiting in reversed(queue):
        if waiting.kind == update.kind and waiting.absorb(update):
            return
        if waiting.kind == update.kind or (keeps_order and waiting.kind != "progress"):
            break
    queue.append(update)
    if update.kind == "emit" and len(queue) > _MAX_UNMERGED:
        rows = [each for each in queue if each.kind == "emit"]
        if len(rows) > _MAX_UNMERGED:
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
    def lost_writes(self, attempt: Attempt) -> None: ...


class Updates:
    """One call at a time writes the updates of many attempts, each attempt's in order."""

    def __init__(self, store: RetryingStore, listener: Listener) -> None:
        self._store = store
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._queues: OrderedDict[Attempt, deque[_Update]] = OrderedDict()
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
        _merge(queue, _Update(attempt, kind, growing, number, more, 0))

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
            attempt, queue = self._queues.popitem(last=False)
            batch.append(update := queue.popleft())
            size += len(update.value) + sum(map(len, update.more if update.request else ()))
            if queue:  # It goes to the back, so that no attempt crowds out the others.
                self._queues[attempt] = queue
                self._queues.move_to_end(attempt, last=attempt not in self._on_written)
        return batch

    async def _write(self, batch: list[_Update]) -> None:
        self._writing = {update.attempt for update in batch}
        answers = await self._store.run(partial(work.update, _writes(batch)))
        for update, reply in zip(batch, answers, strict=True):
            self._answer(update, reply)
        written, self._writing = self._writing, set()
        for attempt in written:
            if attempt in self._on_written and attempt not in self._queues:
                self._on_written.pop(attempt)()

    def _answer(self, update: _Update, reply: dict[str, Any] | None) -> None:
        attempt = update.attempt
        if reply is None:
            self._listener.abort(attempt)
        elif "lost" in reply:
            self._listener.lost_writes(attempt)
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
