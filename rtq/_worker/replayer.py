"""Replaying tasks for `rtq check`, in runners as a worker would, but with no claim and no write."""

from __future__ import annotations

import asyncio
import itertools
import os

from rtq._attempts import reads, writes
from rtq._attempts.messages import Message
from rtq._attempts.reports import Report
from rtq._connections import address
from rtq._connections.link import Link
from rtq._connections.ops import pairs, text
from rtq._declarations.manifest import Manifest
from rtq._maintenance.task_scope import TaskScope
from rtq._store import attempt_context, work
from rtq._store.attempt_context import AttemptContext
from rtq._worker import hash_seed
from rtq._worker.attempt import ClaimedAttempt
from rtq._worker.pool import Pool
from rtq._worker.processes import Processes
from rtq._worker.settings import Settings
from rtq._worker.side_calls import NO_CLAIM
from rtq._worker.watchdog import Watchdog


class Replayer:
    """Each replay has a process to itself, so one that hangs or exits harms no other."""

    def __init__(
        self, settings: Settings, processes: Processes, scope: TaskScope, timeout: float
    ) -> None:
        self._settings, self._scope, self._timeout_ms = settings, scope, round(timeout * 1000)
        self._pool = Pool(settings, processes, scope, scope.finish)
        self._pool.owner, self._pool.on_new_build = self, lambda _: None
        self._job_ids = itertools.count()
        self._reports: dict[ClaimedAttempt, asyncio.Future[Report]] = {}
        self.started = Watchdog(lambda _: None, self._pool.stop).watch

    async def load_app(self) -> tuple[Link, Manifest]:
        """The runners get the namespace's hash seed, so that they see sets as its workers do."""
        starter = self._pool.starter
        seed = await hash_seed.guess(self._settings)
        located = await starter.locate(seed)
        self._link = link = Link(
            address.parse(located.url), located.namespace, vault=self._pool.vault
        )
        if not os.environ.get("PYTHONHASHSEED"):
            seed = await link.arun(work.read_hash_seed(link.prefix)) or seed
        return link, await starter.inspect(seed)

    async def close(self) -> None:
        await self._pool.close()

    async def replay(self, context: AttemptContext) -> Report:
        """How the task's next attempt would begin. With no stored calls, its handler is not run."""
        row = context["task"]
        record = {name: text(value) for name, value in pairs(row["record"]).items()}
        claim = NO_CLAIM._replace(
            lane=record["lane"].encode(),
            payload=row.get("payload", b""),
            attempt=int(record.get("attempt", 0)) + 1,
            failures=int(record.get("failures", 0)),
            timeout_ms=self._timeout_ms,
            details=record,
        )
        attempt = ClaimedAttempt(next(self._job_ids), record["id"], claim, shares_a_loop=False)
        attempt.context = context if int(record.get("step_bytes", 0)) else None
        ending = self._reports[attempt] = asyncio.Future[Report]()
        self._pool.submit([attempt])
        return await ending

    def received(self, attempt: ClaimedAttempt, message: Message, request: int) -> None:
        if isinstance(message, writes.Write):
            # A call that waits for other branches gives up by itself, so it is no hang.
            if isinstance(message, writes.PollWaits) and message.is_resting:
                attempt.started_at = asyncio.get_running_loop().time()
            attempt.answer(request, {"keys": []})
        elif isinstance(message, reads.AwaitNotice):
            attempt.answer(request, None)
        elif isinstance(message, reads.ReadMissed):  # Redis would store its first answer.
            attempt.answer(request, (attempt.claim.details or {}).get("missed", "").split())
        elif request:
            self._scope.start(self._answer(attempt, message, request))

    async def _answer(self, attempt: ClaimedAttempt, message: Message, request: int) -> None:
        attempt.answer(request, await self._link.arun(attempt_context.answer(message)))

    def ended(self, attempt: ClaimedAttempt, report: Report) -> None:
        attempt.report = report
        if attempt.timer:
            attempt.timer.cancel()
        if not (ending := self._reports.pop(attempt)).done():
            ending.set_result(report)
