"""`stop_on_partition`: an attempt stops before its lease lapses and another worker starts it."""

from __future__ import annotations

import asyncio

from rtq._attempts.reports import failure_report
from rtq._wording.logs import log
from rtq._worker.attempt import ClaimedAttempt
from rtq._worker.pool import Pool

# Fractions of the lease. A heartbeat is sent at one third, and again on a new connection at two
# thirds. The time after `_STOP_AT` lets a coroutine unwind, and then lets a kill take effect.
_STOP_AT, _KILL_AT = 0.8, 0.9


class PartitionGuard:
    def __init__(self, pool: Pool, lease: float) -> None:
        self._pool = pool
        self._lease = lease
        self._loop = asyncio.get_running_loop()

    def renewed(self, attempt: ClaimedAttempt, asked_at: float) -> None:
        """The lease counts from when Redis was asked, since its answer may have been slow."""
        if attempt.report:
            return
        if attempt.partition_timer:
            attempt.partition_timer.cancel()
        stop_at = asked_at + self._lease * _STOP_AT
        attempt.partition_timer = self._loop.call_at(stop_at, self._stop, attempt)

    def _stop(self, attempt: ClaimedAttempt) -> None:
        if not (attempt.report or attempt.stopped_with):
            log.warning("stopping it: its lease may lapse", extra=attempt.about())
        self._pool.stop(attempt, failure_report("interrupted", "its worker was cut off from Redis"))
        patience = self._lease * (_KILL_AT - _STOP_AT)
        self._loop.call_later(patience, self._pool.stop_by_force, attempt)
