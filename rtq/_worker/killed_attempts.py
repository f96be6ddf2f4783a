"""Telling integrations, such as Sentry's, of attempts that were killed and so could not report."""

from __future__ import annotations

import asyncio
from collections import deque
from contextlib import suppress
from functools import partial

from rtq._api.hooks import KilledAttempt
from rtq._connections.ops import SLICE
from rtq._core.errors import Damaged, Error
from rtq._core.text import plural
from rtq._declarations.manifest import ON_KILLED
from rtq._maintenance.retrying_store import RetryingStore
from rtq._maintenance.task_scope import TaskScope
from rtq._models.tasks import Outcome, TaskInfo
from rtq._store import tasks
from rtq._wording.logs import log
from rtq._worker.side_calls import SideCalls

OUTCOMES = ("timeout", "stalled", "crashed")

_MAX_WAITING = 10_000
_CALL_SECONDS = 30
_LAST_CALLS_SECONDS = 10.0


def _killed(info: TaskInfo, number: int | None) -> KilledAttempt | None:
    """None if Redis gave the attempt another outcome, as it does after a cancel."""
    wanted = OUTCOMES if number else (Outcome.ORPHANED,)
    for each in reversed(info.attempts):
        if each.outcome in wanted and number in (None, each.number):
            return KilledAttempt(
                id=info.id,
                run_id=info.run_id,
                name=info.name,
                queue=info.queue,
                attempt=each.number,
                outcome=str(each.outcome),
                error=each.error or "",
                headers=dict(info.headers),
            )
    return None


class KilledAttempts:
    """Reports one batch at a time. Reports are dropped if they fail, or if too many pile up."""

    def __init__(self, calls: SideCalls, store: RetryingStore, scope: TaskScope) -> None:
        self._calls = calls
        self._store = store
        self._scope = scope
        self._waiting: deque[tuple[str, int | None]] = deque(maxlen=_MAX_WAITING)
        self._reporting: asyncio.Task[None] | None = None

    def add(self, id: str, attempt: int | None = None) -> None:
        """Call this once Redis has the ending. No number means the task's last orphaned attempt."""
        self._waiting.append((id, attempt))
        if not self._reporting:
            self._reporting = self._scope.start(self._report_all())

    async def finish(self) -> None:
        if self._reporting:
            await asyncio.wait([self._reporting], timeout=_LAST_CALLS_SECONDS)

    async def _report_all(self) -> None:
        while self._waiting:
            with suppress(Error):
                size = min(len(self._waiting), SLICE)
                await self._report([self._waiting.popleft() for _ in range(size)])
        self._reporting = None

    async def _report(self, batch: list[tuple[str, int | None]]) -> None:
        read = partial(tasks.infos, list({id for id, _ in batch}))
        infos = {info.id: info for info in await self._store.run(read, fatal=Damaged)}
        found = [_killed(infos[id], number) for id, number in batch if id in infos]
        rows = [list(each) for each in found if each]
        if not rows:
            return
        report = await self._calls.call(ON_KILLED, "-", rows, _CALL_SECONDS * 1000)
        if report.outcome != "completed":
            why = report.error
            log.warning("reporting %s failed: %s", plural(len(rows), "killed attempt"), why)
