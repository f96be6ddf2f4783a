"""Registering a worker in Redis, and registering it again if Redis forgets it."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from rtq._connections.ops import Op
from rtq._core.errors import InvalidInput, NewerFormat
from rtq._declarations.manifest import Manifest
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import config, work
from rtq._wording.logs import log
from rtq._worker.settings import Settings

_OVERRULED_LOGGED = 20


class Membership:
    """`on_rejoined` is called when Redis had forgotten the worker, and perhaps all else too.
    `on_outdated` is called when a later release has taken the namespace over, and `on_refused`
    when another app has taken a handler's name while Redis did not know this worker."""

    def __init__(
        self,
        worker: str,
        settings: Settings,
        manifest: Manifest,
        store: RetryingStore,
        on_rejoined: Callable[[], object],
        on_outdated: Callable[[NewerFormat], object],
        on_refused: Callable[[InvalidInput], object],
    ) -> None:
        self.worker = worker
        self.queues = list(dict.fromkeys(settings.queues)) or manifest.queues
        self.on_outdated = on_outdated
        self.is_refused = False
        self.known_at = time.time()
        """When Redis last knew the worker. The wall clock also counts a machine's sleep."""
        self.build = manifest.build
        """The build with which Redis knows the worker."""
        self._on_rejoined = on_rejoined
        self._on_refused = on_refused
        self._settings = settings
        self._store = store
        self._manifest = manifest
        self._ticket: int | None = None

    def _join(self, manifest: Manifest, rounds_lost: bool) -> Op[work.Joined]:
        before = None
        if self._ticket is not None:
            before = work.Before(self._ticket, time.time() - self.known_at, rounds_lost)
        slots, lease = self._settings.concurrency, self._settings.heartbeat_ttl
        return work.join(
            self.worker, manifest, queues=self.queues, slots=slots, lease=lease, before=before
        )

    async def join(self, *, rounds_lost: bool = False) -> None:
        """Raises `InvalidInput` if another app has one of the worker's handlers."""
        manifest = self._manifest
        if self._ticket is None:
            await self._log_unusable_on_failures()
        joined = await self._store.run(
            lambda: self._join(manifest, rounds_lost), fatal=InvalidInput
        )
        self._ticket, self.known_at = joined.ticket, time.time()
        if joined.clash:
            log.warning("%s", joined.clash)
        if joined.data_lost:
            log.error(
                "Redis has lost data that this worker stored, as after FLUSHALL, a restored "
                "snapshot, or a restart or failover that lost writes. Recent tasks may be missing, "
                "and finished ones may run again"
            )
        if manifest is self._manifest:
            self.build = manifest.build
        else:  # The build changed meanwhile, and this call may have overwritten the new one.
            await self.join()

    async def _log_unusable_on_failures(self) -> None:
        """The worker starts all the same, since the app with that handler may be starting too."""
        handlers = self._manifest.handlers
        for problem in await self._store.run(lambda: config.unusable_on_failures(handlers)):
            log.error("%s", problem)

    async def change_build(self, build: str) -> None:
        self._manifest = replace(self._manifest, build=build)
        await self.join_again()

    async def withdraw_schedules(self) -> None:
        """Any worker fires what a live worker declares, so it is not enough to stop firing."""
        if self._manifest.schedules:
            self._manifest = replace(self._manifest, schedules=[])
            await self.join_again()

    async def join_again(self, *, rounds_lost: bool = False) -> None:
        if self.is_refused:
            return
        try:
            await self.join(rounds_lost=rounds_lost)
        except NewerFormat as error:
            self.on_outdated(error)
        except InvalidInput as error:
            self.is_refused = True
            self._on_refused(error)
        else:
            self._on_rejoined()

    async def log_overruled(self) -> None:
        """Log the app's settings that are not in force, because another app's are safer."""
        found, app = await self._store.run(config.read), self._manifest.app
        overruled = [
            setting
            for setting in (*found.retention, *found.resources)
            if not setting.override
            and any(
                each.app == app and each.value != setting.value and not each.is_default
                for each in setting.declared
            )
        ]
        for each in overruled[:_OVERRULED_LOGGED]:
            log.warning(
                "%s has %s=%s in force, the safest of those declared by %s; see `rtq config`",
                *(each.subject, each.option, each.value, each.sources),
            )
