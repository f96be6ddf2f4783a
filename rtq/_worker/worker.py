"""A worker's life: loading the app, joining the fleet, and shutting down."""

from __future__ import annotations

import asyncio
import os
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial

from rtq._connections import address
from rtq._core.errors import Error, InvalidInput, NewerFormat, Unavailable
from rtq._core.text import plural
from rtq._core.units import format_duration
from rtq._declarations.manifest import Manifest
from rtq._maintenance import blob_sweeper, housekeeper
from rtq._maintenance.alarm import Alarm
from rtq._maintenance.reaper import Reaper
from rtq._maintenance.retrying_store import RetryingStore, log_findings
from rtq._maintenance.scheduler import Scheduler
from rtq._maintenance.task_scope import TaskScope
from rtq._store import work
from rtq._wording.logs import log
from rtq._worker import chores, hash_seed
from rtq._worker.claim_loop import ClaimLoop
from rtq._worker.heartbeat import Heartbeat
from rtq._worker.killed_attempts import KilledAttempts
from rtq._worker.membership import Membership
from rtq._worker.open_attempts import OpenAttempts
from rtq._worker.pool import Pool
from rtq._worker.probes import Probes
from rtq._worker.processes import Processes
from rtq._worker.settings import Settings
from rtq._worker.side_calls import SideCalls
from rtq._worker.slips import warn_at_start

_UPKEEP_SECONDS = 10.0
# After the grace: time for attempts to stop, and for Redis to hear of it.
_REPORT_SECONDS = 10.0


def _new_id() -> str:
    host = re.sub(r"[^\w.-]", "-", socket.gethostname())[:40]
    return f"{host}-{os.getpid()}-{os.urandom(3).hex()}"


def _no_handlers(app: str | None) -> InvalidInput:
    return InvalidInput(f"the app {app} has no handlers; import the modules that define them")


class Worker:
    def __init__(self, settings: Settings, processes: Processes) -> None:
        self._id = _new_id()
        self._settings = settings
        self._scope = TaskScope()
        self._loop = asyncio.get_running_loop()
        self._working: tuple[ClaimLoop, OpenAttempts] | None = None
        self._membership: Membership | None = None
        self._stopping = False
        self._failure: Error | None = None
        self._pool = Pool(settings, processes, self._scope, self._on_broken)
        self._duties = ExitStack()
        """The metrics server and the scheduler. After a reload, only the new worker runs them."""

    async def run(self) -> None:
        try:
            await self._scope.run(self._serve())
        finally:
            await self._pool.close()
        if self._failure:
            raise self._failure

    async def _serve(self) -> None:
        settings = self._settings
        guess = await hash_seed.guess(settings)
        located = await self._pool.starter.locate(guess)
        if located.is_empty:
            raise _no_handlers(settings.app)
        where, namespace = address.parse(located.url), located.namespace
        store = RetryingStore(where, namespace, settings.heartbeat_ttl, self._pool.vault)
        with self._duties:
            if settings.metrics:
                from rtq._metrics.server import serve

                metrics = serve(*settings.metrics, where, namespace, lambda: bool(self._working))
                self._duties.enter_context(metrics)
            await self._work(await self._inspect(store), store)
        with suppress(Error, TimeoutError):  # If this fails, a reaper removes the record.
            await asyncio.wait_for(store.link.arun(work.leave(self._id)), 2)
        log.info("worker %s has stopped", self._id)

    async def _inspect(self, store: RetryingStore) -> Manifest:
        """Warnings about the server are logged last, so that they do not bury an error in the app.
        They come earlier only if Redis fails, since they may then explain why."""
        starter = self._pool.starter
        findings = await store.examine_server(wait=not self._settings.burst)

        async def advise(_: Error | None = None) -> None:
            log_findings(findings)
            findings.clear()

        manifest = await starter.inspect(await hash_seed.agree(store, starter.hash_seed, advise))
        if not manifest.modes:
            raise _no_handlers(self._settings.app)
        await advise()
        return manifest

    async def _work(self, manifest: Manifest, store: RetryingStore) -> None:
        settings, lease, alarm = self._settings, self._settings.heartbeat_ttl, Alarm()
        calls, scheduler = SideCalls(self._pool), Scheduler(store, manifest)
        killed = KilledAttempts(calls, store, self._scope) if manifest.has_on_killed else None
        reaper = Reaper(store, _UPKEEP_SECONDS, killed.add if killed else None)
        on_rejoined = partial(self._on_rejoined, store, scheduler)
        membership = Membership(
            self._id, settings, manifest, store, on_rejoined, self._on_outdated, self._on_broken
        )
        self._pool.on_new_build = partial(self._on_new_build, membership)
        warn_at_start(membership.queues, manifest)
        probes = Probes(manifest, calls, store, self._scope)
        attempts = self._pool.owner = OpenAttempts(
            manifest, self._pool, probes, store, self._scope, lease, alarm.ring
        )
        heartbeat = Heartbeat(self._id, lease, store.dedicated(), attempts, membership.join_again)
        claim_loop = ClaimLoop(
            membership, settings, store.dedicated(), attempts, heartbeat, alarm, killed
        )

        await membership.join()
        self._working, self._membership = (claim_loop, attempts), membership
        log.info(
            "worker %s is ready: %s, queues %s, handlers %s; app %s; build %s; namespace %s at %s",
            *(self._id, plural(settings.concurrency, "slot"), ", ".join(membership.queues)),
            *(", ".join(manifest.modes), manifest.app, manifest.build),
            *(manifest.namespace, store.link.address),
        )
        loops = [self._scope.start(heartbeat.run()), self._start(membership.log_overruled)]
        if manifest.has_chores and settings.burst:
            await chores.run(calls, once=True)
        elif manifest.has_chores:
            loops.append(self._scope.start(chores.run(calls)))
        if settings.burst:  # A burst also runs the tasks that these make ready.
            await reaper.sweep()
            await scheduler.fire_due()
            await probes.make_due_calls()
        else:
            loops.append(self._start(probes.run))
        for duty in (reaper.run, partial(housekeeper.run, store, _UPKEEP_SECONDS)):
            loops.append(self._start(duty))
        if store.link.vault.blobs:
            loops.append(
                self._start(partial(blob_sweeper.run, store.link.dedicated(), _UPKEEP_SECONDS))
            )
        self._duties.callback(self._start(scheduler.run).cancel)
        await claim_loop.run()
        for task in loops:
            task.cancel()
        if killed:
            await killed.finish()

    def _on_rejoined(self, store: RetryingStore, scheduler: Scheduler) -> None:
        scheduler.declare_again()
        self._start(partial(self._agree_on_hash_seed, store))

    async def _agree_on_hash_seed(self, store: RetryingStore) -> None:
        """Redis may have lost the seed, and a new worker may have stored another since."""
        starter = self._pool.starter
        starter.hash_seed = await hash_seed.agree(store, starter.hash_seed)
        self._pool.replace_outdated()

    def _on_new_build(self, membership: Membership, build: str) -> None:
        log.warning(
            "the app's code on disk has changed, so this worker is now of build %s; "
            "restart it to publish new handlers and declarations",
            build,
        )
        self._scope.start(membership.change_build(build))

    def _start(self, duty: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        return self._scope.start(self._until_outdated(duty))

    async def _until_outdated(self, run: Callable[[], Awaitable[None]]) -> None:
        try:
            await run()
        except NewerFormat as error:
            self._on_outdated(error)

    def _on_outdated(self, error: NewerFormat) -> None:
        """Stop claiming. Attempts are not limited by `--grace`, since no supervisor is waiting."""
        if self._working and not self._failure:
            self._failure = error
            claim_loop, attempts = self._working
            claim_loop.stop_claiming()
            log.warning(
                "the namespace has moved, or a later release has taken it over; "
                "this worker finishes %s, and exits",
                plural(len(attempts.open), "attempt"),
            )

    def _on_broken(self, error: InvalidInput) -> None:
        self._failure = self._failure or error
        if not self._stopping:
            self.shut_down()

    def make_way(self) -> None:
        """Another worker takes over. This one claims no more, and its attempts run to their end."""
        self._duties.close()
        if self._working is None:
            self._scope.finish()
            return
        claim_loop, attempts = self._working
        claim_loop.stop_claiming()
        if attempts.open and self._membership:
            self._scope.start(self._membership.withdraw_schedules())
            log.info("%s will finish on the old code", plural(len(attempts.open), "attempt"))

    def shut_down(self) -> None:
        """The first call begins the grace, a second ends it, and a third kills what still runs."""
        if self._working is None:
            self._scope.finish()
            return
        claim_loop, attempts = self._working
        if self._stopping:
            attempts.kill() if attempts.is_closed else self._end_grace(attempts)
            return
        self._stopping = self._pool.starter.shutting_down = True
        claim_loop.stop_claiming()
        attempts.shut_down()
        if attempts.open:
            waiting = plural(len(attempts.open), "attempt"), format_duration(self._settings.grace)
            log.info("shutting down: %s may run for %s more; signal again to stop now", *waiting)
        else:  # There is no ending to report, so do not wait long for a Redis that is away.
            self._loop.call_later(3, lambda: None if attempts.open else self._scope.finish())
        self._loop.call_later(self._settings.grace, self._end_grace, attempts)

    def _end_grace(self, attempts: OpenAttempts) -> None:
        attempts.close()
        unwinding = max((each.claim.kill_after_ms for each in attempts.open.values()), default=0)
        self._loop.call_later(unwinding / 1000 + _REPORT_SECONDS, self._abandon, attempts)

    def _abandon(self, attempts: OpenAttempts) -> None:
        unreported = plural(len(attempts.open), "attempt")
        problem = Unavailable(
            f"Redis is away, so the end of {unreported} went unrecorded; the reaper will rerun them"
        )
        self._scope.finish(problem if attempts.open else None)
