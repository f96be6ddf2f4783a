"""A worker's life: loading the app, joining the fleet, and shutting down."""

from __future__ import annotations

import asyncio
import os
import re
import signal
import socket
from contextlib import ExitStack, suppress
from functools import partial

from rtq._core.errors import Error, InvalidInput, Unavailable
from rtq._core.logs import log
from rtq._core.manifest import Manifest
from rtq._core.text import plural, suggest
from rtq._core.units import format_duration
from rtq._duties.alarm import Alarm
from rtq._duties.contact import Contact
from rtq._duties.crew import Crew
from rtq._duties.housekeeper import Housekeeper
from rtq._duties.reaper import Reaper
from rtq._duties.scheduler import Scheduler
from rtq._runner.scratch import scratch_prefix
from rtq._store import address, work
from rtq._worker.dealer import Dealer
from rtq._worker.heartbeat import Heartbeat
from rtq._worker.pool import Pool
from rtq._worker.settings import Settings
from rtq._worker.slots import Slots

_UPKEEP_SECONDS = 10.0
# After the grace: time for attempts to stop, and for Redis to hear of it.
_LAST_WORDS_SECONDS = 10.0


def _new_id() -> str:
    host = re.sub(r"[^\w.-]", "-", socket.gethostname())[:40]
    return f"{host}-{os.getpid()}-{os.urandom(3).hex()}"


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._id = _new_id()
        self._settings = settings
        self._crew = Crew()
        self._loop = asyncio.get_running_loop()
        self._working: tuple[Dealer, Slots] | None = None
        self._stopping = False
        self._failure: Error | None = None
        scratch = scratch_prefix() if settings.allow_commands else None
        self._pool = Pool(settings, scratch, self._crew, self._on_broken)

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(number, self._on_signal)
        try:
            await self._crew.lead(self._serve())
        finally:
            await self._pool.close()
        if self._failure:
            raise self._failure

    async def _serve(self) -> None:
        settings = self._settings
        manifest = await self._pool.inspect()
        if not manifest.modes:
            raise InvalidInput(
                f"the app {settings.app} has no handlers; import the modules that define them"
            )
        where = address.parse(manifest.url)
        contact = Contact(where, manifest.namespace, settings.heartbeat_ttl)
        with ExitStack() as stack:
            if settings.metrics:
                from rtq._metrics.server import serve

                stack.enter_context(serve(*settings.metrics, where, manifest.namespace))
            await contact.check_server(wait=not settings.burst)
            await self._work(manifest, contact)
        with suppress(Error, TimeoutError):  # Or else a reaper will remove the record.
            await asyncio.wait_for(contact.link.arun(work.leave(self._id)), 2)
        log.info("worker %s has stopped", self._id)

    async def _work(self, manifest: Manifest, contact: Contact) -> None:
        settings, lease, alarm = self._settings, self._settings.heartbeat_ttl, Alarm()
        queues = list(dict.fromkeys(settings.queues)) or manifest.queues
        for queue in queues:
            hint = "; repeat --queue" if "," in queue else suggest(queue, manifest.queues)
            if hint and queue not in manifest.queues:
                log.warning("no handler names the queue %r%s", queue, hint)
        slots = self._pool.listener = Slots(
            manifest.modes, self._pool, contact, self._crew, alarm.ring
        )
        join = partial(
            work.join, self._id, manifest, queues=queues, slots=settings.concurrency, lease=lease
        )
        heartbeat = Heartbeat(self._id, lease, contact, slots, join)
        dealer = Dealer(self._id, settings, contact, slots, heartbeat, alarm)
        reaper, scheduler = Reaper(contact, _UPKEEP_SECONDS), Scheduler(contact, manifest.schedules)

        await heartbeat.join()
        self._working = dealer, slots
        log.info(
            "worker %s is ready: %s, queues %s, handlers %s; namespace %s at %s",
            *(self._id, plural(settings.concurrency, "slot"), ", ".join(queues)),
            *(", ".join(manifest.modes), manifest.namespace, contact.link.address),
        )
        duties = [self._crew.start(heartbeat.run())]
        if settings.burst:  # What these make ready belongs to the burst.
            await reaper.sweep()
            await scheduler.fire()
        for duty in (reaper, scheduler, Housekeeper(contact, _UPKEEP_SECONDS)):
            duties.append(self._crew.start(duty.run()))
        await dealer.run(queues)
        for task in duties:
            task.cancel()

    def _on_broken(self, error: InvalidInput) -> None:
        self._failure = self._failure or error
        if not self._stopping:
            self._on_signal()

    def _on_signal(self) -> None:
        if self._working is None:
            self._crew.finish()
            return
        dealer, slots = self._working
        if self._stopping:
            self._end_grace(slots)
            return
        self._stopping = self._pool.shutting_down = True
        dealer.stop_claiming()
        if slots.held:
            waiting = plural(len(slots.held), "attempt"), format_duration(self._settings.grace)
            log.info("shutting down: %s may run for %s more; signal again to stop now", *waiting)
        else:  # No result is held, so an absent Redis is not waited for.
            self._loop.call_later(3, lambda: None if slots.held else self._crew.finish())
        self._loop.call_later(self._settings.grace, self._end_grace, slots)

    def _end_grace(self, slots: Slots) -> None:
        slots.close()
        self._loop.call_later(_LAST_WORDS_SECONDS, self._abandon, slots)

    def _abandon(self, slots: Slots) -> None:
        unreported = plural(len(slots.held), "attempt")
        problem = Unavailable(
            f"Redis is away, so the end of {unreported} went unrecorded; the reaper will rerun them"
        )
        self._crew.finish(problem if slots.held else None)


def run(settings: Settings) -> None:
    async def main() -> None:
        await Worker(settings).run()

    asyncio.run(main())
