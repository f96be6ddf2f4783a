"""The worker's main loop: one round trip reports what started and ended, and claims more."""

from __future__ import annotations

import asyncio
import itertools
import logging
import math
import time
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

from rtq._attempts.reports import Report
from rtq._connections import migration
from rtq._connections.ops import SLICE, SLICE_BYTES, Op
from rtq._core.errors import Error
from rtq._maintenance.alarm import Alarm
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import work
from rtq._wording.logs import log
from rtq._worker import refusals
from rtq._worker.attempt import ClaimedAttempt
from rtq._worker.heartbeat import Heartbeat
from rtq._worker.killed_attempts import OUTCOMES, KilledAttempts
from rtq._worker.membership import Membership
from rtq._worker.open_attempts import OpenAttempts
from rtq._worker.settings import Settings

_LOOK_AGAIN_SECONDS = 5.0  # In case a hint is lost.
_BURST_PATIENCE_SECONDS = 0.25  # Long enough for a breaker to offer its probe to the next lane.

_Ending: TypeAlias = tuple[ClaimedAttempt, Report]


def _size(ending: _Ending) -> int:
    return len(ending[1].value) + len(ending[1].state or b"")


def _log_ending(attempt: ClaimedAttempt, report: Report, result: str) -> None:
    state, _, reason = result.partition(" ")
    about, level = attempt.about(), logging.WARNING
    fate = f"failed for good ({reason})" if reason else f"the task is now {state}"
    if state == "completed":
        level, words = logging.INFO, "completed"
    elif state == "stale":
        words = f"its claim was lost, so its ending ({report.outcome}) was refused"
    elif report.outcome == "completed":
        words = f"its result was refused; {fate}"
    elif report.outcome == "suspended":
        level, words = logging.INFO, f"suspended; {fate}"
    else:
        error, traceback = report.error, report.traceback
        words = f"{report.outcome}: {error}; {fate}"
        about["rtq_traceback"] = traceback if report.outcome == "error" else ""
        if report.outcome == "cancelled":
            level, words = logging.INFO, f"stopped; {fate}"
        elif report.outcome == "held":
            words = f"held for a fix: {error}" + ("" if state == "pending" else f"; {fate}")
        elif report.outcome in ("deferred", "interrupted"):
            level = logging.INFO
    log.log(logging.ERROR if reason else level, "%s", words, extra=about)


class ClaimLoop:
    """`store` must be a dedicated one, so that no other call can delay an ending."""

    def __init__(
        self,
        membership: Membership,
        settings: Settings,
        store: RetryingStore,
        attempts: OpenAttempts,
        heartbeat: Heartbeat,
        alarm: Alarm,
        killed: KilledAttempts | None,
    ) -> None:
        self._killed = killed
        self._membership = membership
        self._worker = membership.worker
        self._settings = settings
        self._store = store
        self._attempts = attempts
        self._heartbeat = heartbeat
        self._alarm = alarm
        self._claiming = True
        self._logged_holds: set[tuple[str, str]] = set()
        self._loop = asyncio.get_running_loop()
        self._asked_at, self._asked_as = 0.0, ""

    def stop_claiming(self) -> None:
        self._claiming = False
        self._alarm.ring()

    async def run(self) -> None:
        """Returns once no attempt is open, and none will be claimed."""
        attempts, burst = self._attempts, self._settings.burst
        with self._alarm.on_hint(self._store.link, "work", f"worker:{self._worker}"):
            for round in itertools.count(1):
                exchanged = await self._round(round)
                next_in = math.inf if exchanged.next_in is None else exchanged.next_in
                is_idle = next_in > _BURST_PATIENCE_SECONDS
                if not attempts.open and (not self._claiming or (burst and is_idle)):
                    return
                if attempts.unreported_ends or attempts.unreported_starts:
                    next_in = 0
                elif not (exchanged.expected or burst):
                    next_in = math.inf
                await self._alarm.sleep(min(next_in, _LOOK_AGAIN_SECONDS))

    async def _round(self, round: int) -> work.Exchanged:
        attempts = self._attempts
        starts = [
            attempts.unreported_starts.popleft()
            for _ in range(min(len(attempts.unreported_starts), SLICE))
        ]
        exchanged = await self._store.run(
            partial(self._exchange, round, starts), after_error=partial(self._report_apart, starts)
        )
        self._note_reported(exchanged.states)
        attempts.admit(exchanged.claims, self._asked_at, self._asked_as)
        for claim in exchanged.claims:
            if claim.probe_alive_in_ms:
                self._heartbeat.beat_within(claim.probe_alive_in_ms / 1000)
        if exchanged.held:
            self._note_held(exchanged.held)
        if exchanged.outdated_by:
            self._membership.on_outdated(migration.newer_format(exchanged.outdated_by))
        elif exchanged.joined and not exchanged.rounds_lost:
            self._membership.known_at = time.time()
        elif not self._membership.is_refused:
            await self._membership.join_again(rounds_lost=exchanged.rounds_lost)
            return exchanged._replace(next_in=0, expected=True)
        return exchanged

    def _note_held(self, handlers: list[str]) -> None:
        self._attempts.track_record.forget(handlers)
        for handler in handlers:
            if (self._asked_as, handler) not in self._logged_holds:
                self._logged_holds.add((self._asked_as, handler))
                log.error(
                    "build %s is held for %s, which has failed many tasks and completed none. The "
                    "rest wait for another build, such as one with a fix; see `rtq status`",
                    *(self._asked_as, handler),
                )

    def _note_reported(self, states: list[bytes]) -> None:
        attempts, verbose = self._attempts, log.isEnabledFor(logging.INFO)
        for state in states:
            attempt, report = attempts.unreported_ends.popleft()
            del attempts.open[attempt.job_id]
            if verbose or state != b"completed ":
                _log_ending(attempt, report, state.decode())
                if self._killed and report.outcome in OUTCOMES and state != b"stale":
                    self._killed.add(attempt.id, attempt.claim.attempt)

    def _next_endings(self) -> list[_Ending]:
        endings, size = [], 0
        for ending in itertools.islice(self._attempts.unreported_ends, SLICE):
            endings.append(ending)
            if (size := size + _size(ending)) > SLICE_BYTES:
                break
        return endings

    def _exchange(self, round: int, starts: list[ClaimedAttempt]) -> Op[work.Exchanged]:
        attempts = self._attempts
        ended = [(attempt.claim, report) for attempt, report in self._next_endings()]
        busy = len(attempts.open) - len(ended)
        free = self._settings.concurrency - busy if self._claiming else 0
        started = [attempt.claim for attempt in starts if not attempt.report]
        self._asked_at, self._asked_as = self._loop.time(), self._membership.build
        return work.exchange(self._worker, round, max(free, 0), busy, started, ended)

    async def _report_apart(self, starts: list[ClaimedAttempt], error: Error) -> None:
        """A round has failed. One attempt's report may be the cause, so send those separately."""
        endings = self._next_endings()
        if isinstance(error, refusals.suspicious(sum(map(_size, endings)))):
            # A start only changes the state that people see, so one that is refused is dropped.
            await refusals.send_all(self._store, starts, self._send_starts, lambda *_: None)
            starts.clear()
            await refusals.send_all(self._store, endings, self._send_ends, self._refuse, _size)

    async def _send_starts(
        self, starts: Sequence[ClaimedAttempt], errors: refusals.ErrorTypes
    ) -> None:
        started = [attempt.claim for attempt in starts]
        send = partial(work.exchange, self._worker, work.NO_ROUND, 0, started=started)
        await self._store.run(send, fatal=errors)

    async def _send_ends(self, endings: Sequence[_Ending], errors: refusals.ErrorTypes) -> None:
        ended = [(attempt.claim, report) for attempt, report in endings]
        send = partial(work.report_endings, self._worker, ended)
        self._note_reported(await self._store.run(send, fatal=errors))

    def _refuse(self, ending: _Ending, error: Error) -> None:
        self._attempts.unreported_ends.popleft()
        self._attempts.refuse_ending(*ending, error)
