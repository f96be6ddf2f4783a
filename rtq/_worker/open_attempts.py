"""A worker's attempts, each from its claim until Redis has accepted its ending."""

from __future__ import annotations

import asyncio
import itertools
import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from rtq._attempts import reads, writes
from rtq._attempts.messages import Message
from rtq._attempts.reports import Report, failure_report
from rtq._codec import framing
from rtq._connections.ops import handler_of
from rtq._core.errors import Damaged, Error
from rtq._declarations.manifest import Manifest
from rtq._maintenance.retrying_store import RetryingStore
from rtq._maintenance.task_scope import TaskScope
from rtq._maintenance.track_record import TrackRecord
from rtq._store import attempt_context, enqueue
from rtq._store.work import Claim
from rtq._wording.logs import log
from rtq._worker import endings, notices, refusals
from rtq._worker.attempt import ClaimedAttempt
from rtq._worker.partition_guard import PartitionGuard
from rtq._worker.pool import Pool
from rtq._worker.probes import Probes
from rtq._worker.slips import NeedsCheck
from rtq._worker.turns import Turns
from rtq._worker.updates import Updates
from rtq._worker.watchdog import Watchdog

_REFUSED_ENDING_SECONDS = 3.0


def _size_of_followups(report: Report) -> int:
    return len(framing.pack(report.followups))


class OpenAttempts:
    """`on_change` is called whenever there is a start or an ending to report to Redis."""

    def __init__(
        self,
        manifest: Manifest,
        pool: Pool,
        probes: Probes,
        store: RetryingStore,
        scope: TaskScope,
        lease: float,
        on_change: Callable[[], object],
    ) -> None:
        self.open: dict[int, ClaimedAttempt] = {}
        self.unreported_starts: deque[ClaimedAttempt] = deque()
        self.unreported_ends: deque[tuple[ClaimedAttempt, Report]] = deque()
        self.track_record = TrackRecord(manifest)
        self._modes = manifest.modes
        self._check_needs = NeedsCheck(manifest)
        self._pool = pool
        self._probes = probes
        self._store = store
        self._scope = scope
        self._on_change = on_change
        self.is_closed = False
        self.partition_guard = PartitionGuard(pool, lease)
        self._job_ids = itertools.count()
        self._running: dict[str, ClaimedAttempt] = {}
        self._turns = Turns(store.link)
        self._updates = Updates(store, self)
        scope.start(self._updates.run())
        self._watchdog = Watchdog(self._report_start, pool.stop)
        self.started = self._watchdog.watch

    def admit(self, claims: Sequence[Claim], asked_at: float, build: str) -> None:
        """`asked_at` and `build` are the loop's time and the worker's build as the round began."""
        ready, need_context = [], []
        for claim in claims:
            self._check_needs.of_lane(claim.lane)
            shares = self._modes[handler_of(claim.lane)] == "async" and not claim.alone
            attempt = ClaimedAttempt(next(self._job_ids), claim.id.decode(), claim, shares, build)
            self.open[attempt.job_id] = attempt
            if claim.stop_on_partition:
                self.partition_guard.renewed(attempt, asked_at)
            earlier = self._running.get(attempt.id)
            self._running[attempt.id] = attempt
            if earlier:  # It was reaped, and this same worker has claimed the task again.
                earlier.successor = attempt
                self.abort(earlier)
            elif claim.has_context:
                need_context.append(attempt)
            else:
                ready.append(attempt)
        if need_context:
            self._scope.start(self._add_context(need_context))
        if self.is_closed:
            self.close()
        if len(ready) > 1:  # Send the next round first, so that Redis works while we submit.
            asyncio.get_running_loop().call_soon(self._pool.submit, ready)
        else:
            self._pool.submit(ready)

    def abort(self, attempt: ClaimedAttempt) -> None:
        """Stop an attempt whose claim is over. Redis decides what its ending is called."""
        if not (attempt.report or attempt.stopped_with):
            why = (
                "its task was cancelled, reached a budget or a bound, or was taken from this worker"
            )
            log.info("stopping it: %s; `rtq why` says which", why, extra=attempt.about())
            self._pool.stop(attempt, failure_report("cancelled", "its claim was over"))

    def wind_down(self, attempt: ClaimedAttempt) -> None:
        """Its task has ended, but Redis still takes the results of its steps in flight."""
        attempt.is_revoked = True
        if attempt.takes_notices:
            # If it has had the notice of a shutdown instead, it is winding down already.
            notices.give(attempt, "revoked")
        else:
            self.abort(attempt)

    def stop(self, attempt: ClaimedAttempt, report: Report) -> None:
        """Stop an attempt whose writes Redis has lost, or refuses."""
        if not (attempt.report or attempt.stopped_with):
            log.warning("stopping it: %s", report.error, extra=attempt.about())
            self._pool.stop(attempt, report)

    def stop_on_partition(self, attempt: ClaimedAttempt, renewed_at: float) -> None:
        """A step has taken a resource that asks for this. It holds for the rest of the attempt."""
        attempt.claim = attempt.claim._replace(stop_on_partition=1)
        self.partition_guard.renewed(attempt, renewed_at)

    def refuse_ending(self, attempt: ClaimedAttempt, report: Report, error: Error) -> None:
        """Redis refused the ending, so report an error. If it refuses that too, try later."""
        if own := attempt.refused_ending:
            attempt.refused_ending = None
            if not attempt.has_logged_refusal:
                attempt.has_logged_refusal = True
                why = "Redis refuses its ending, which rtq will keep retrying"
                log.error("%s: %s", why, error, extra=attempt.about())
            later = asyncio.get_running_loop().call_later
            later(_REFUSED_ENDING_SECONDS, self._queue_end, attempt, own)
        else:
            attempt.refused_ending = report
            is_done = report.outcome == "completed"
            self._report_end(attempt, refusals.report("its ending", error, fatal=is_done))

    def shut_down(self) -> None:
        """The grace begins. Durable handlers stop at their next calls."""
        for attempt in self.open.values():
            notices.give(attempt, "shutdown")

    def close(self) -> None:
        """Interrupt every attempt, including any that a round in flight may yet claim."""
        self.is_closed = True
        self._probes.close()
        for attempt in list(self.open.values()):
            self._pool.stop(attempt, failure_report("interrupted", "the worker shut down"))

    def kill(self) -> None:
        """Kill the runners of the attempts that were told to stop, and have not."""
        for attempt in self.open.values():
            self._pool.stop_by_force(attempt)

    def ended(self, attempt: ClaimedAttempt, report: Report) -> None:
        if report.outcome == "held":
            report = endings.of_hold(attempt, report)
        attempt.report = report
        if attempt.takes_notices:
            notices.give(attempt, None)
            self._turns.forget(attempt)
        if attempt.timer:
            attempt.timer.cancel()
            attempt.timer = None
        if attempt.step_timers:
            for timer in attempt.step_timers.values():
                timer.cancel()
        if attempt.partition_timer:
            attempt.partition_timer.cancel()
        if self._running.get(attempt.id) is attempt:
            del self._running[attempt.id]
        if attempt.successor:
            self._scope.start(self._add_context([attempt.successor]))
        lane = attempt.claim.lane
        if report.fields and (suspects := self._probes.functions.suspects(lane, report)):
            self._scope.start(self._check_error(attempt, report, suspects))
        else:
            self._end_after_updates(attempt, report)

    async def _check_error(
        self, attempt: ClaimedAttempt, report: Report, suspects: list[str]
    ) -> None:
        self._end_after_updates(attempt, await self._probes.check(report, suspects))

    async def _check_step_error(
        self, attempt: ClaimedAttempt, error: reads.CheckError, request: int
    ) -> None:
        report = Report(error.outcome, b"", error.fields)
        report = await self._probes.check(
            report, self._probes.functions.suspects(error.lane, report)
        )
        attempt.answer(request, [report.outcome.encode(), report.fields.encode()])

    def _end_after_updates(self, attempt: ClaimedAttempt, report: Report) -> None:
        if self._updates.has_unwritten(attempt):
            self._updates.hurry(attempt, partial(self._report_end, attempt, report))
        else:
            self._report_end(attempt, report)

    def received(self, attempt: ClaimedAttempt, message: Message, request: int) -> None:
        if isinstance(message, writes.Write):
            if isinstance(message, writes.StartTry):
                self._check_needs.of_step(message.terms)
            self._updates.add(attempt, message, request)
        elif isinstance(message, reads.AwaitNotice):
            notices.ask(attempt, request, is_shutting_down=self._pool.starter.shutting_down)
        elif isinstance(message, reads.TimeStep):
            self._watchdog.time_step(attempt, message)
        elif isinstance(message, reads.AwaitTurn):
            self._turns.ask(attempt, request)
        elif isinstance(message, reads.CheckError):
            self._scope.start(self._check_step_error(attempt, message, request))
        elif isinstance(message, reads.StopAttempt):
            self.abort(attempt)
            attempt.answer(request, None)
        else:
            self._scope.start(self._answer(attempt, message, request))

    def _report_start(self, attempt: ClaimedAttempt) -> None:
        log.debug("started", extra=attempt.about())
        self.unreported_starts.append(attempt)
        self._on_change()

    def _report_end(self, attempt: ClaimedAttempt, report: Report) -> None:
        if report.followups:
            self._scope.start(self._stage(attempt, report))
            return
        if attempt.last_update:  # Redis refuses the ending if it has lost this write.
            fields = f"{report.fields}\nlast_update {attempt.last_update}".lstrip()
            report = report._replace(fields=fields)
        build = attempt.runner.build if attempt.runner else attempt.build
        handler = handler_of(attempt.claim.lane)
        self._queue_end(attempt, self.track_record.annotate(handler, build, report))

    def _queue_end(self, attempt: ClaimedAttempt, report: Report) -> None:
        self.unreported_ends.append((attempt, report))
        self._on_change()

    async def _stage(self, attempt: ClaimedAttempt, report: Report) -> None:
        async def stage(reports: Sequence[Report], errors: refusals.ErrorTypes) -> None:
            for each in reports:
                op = partial(enqueue.stage, attempt.id, attempt.claim.token, each)
                self._report_end(attempt, await self._store.run(op, fatal=(*errors, Damaged)))

        def refuse(_: Report, error: Error) -> None:
            self._report_end(attempt, refusals.report("its follow-ups", error, fatal=True))

        await refusals.send_all(self._store, [report], stage, refuse, _size_of_followups)

    async def _add_context(self, attempts: list[ClaimedAttempt]) -> None:
        await refusals.send_all(self._store, attempts, self._read_context, self._refuse_read)

    async def _read_context(
        self, attempts: Sequence[ClaimedAttempt], errors: refusals.ErrorTypes
    ) -> None:
        read = partial(attempt_context.read, [attempt.id for attempt in attempts])
        contexts = await self._store.run(read, fatal=(*errors, Damaged))
        for attempt, context in zip(attempts, contexts, strict=True):
            attempt.context = context
        self._pool.submit(attempts)

    def _refuse_read(self, attempt: ClaimedAttempt, error: Error) -> None:
        self._pool.stop(attempt, refusals.report("a read that it needs", error))

    async def _answer(self, attempt: ClaimedAttempt, message: Message, request: int) -> None:
        answer = None

        async def read(attempts: Sequence[ClaimedAttempt], errors: refusals.ErrorTypes) -> None:
            nonlocal answer
            if attempts:
                op = partial(attempt_context.answer, message)
                answer = await self._store.run(op, fatal=(*errors, Damaged))

        attempt.heard_at = math.inf  # Waiting for Redis is no stall.
        await refusals.send_all(self._store, [attempt], read, self._refuse_read)
        attempt.heard_at = asyncio.get_running_loop().time()
        attempt.answer(request, answer)
