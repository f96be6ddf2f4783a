"""A worker's place in the fleet."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from rtq._core.errors import NewerFormat
from rtq._core.manifest import Manifest
from rtq._maintenance.retrying_store import RetryingStore
from rtq._store import work
from rtq._worker.settings import Settings


class Membership:
    """`on_rejoined` is called when Redis had forgotten the worker, and perhaps all else too.
    `on_outdated` is called when a later release has taken the namespace over."""

    def __init__(
        self,
        worker: str,
        settings: Settings,
        manifest: Manifest,
        store: RetryingStore,
        on_rejoined: Callable[[], object],
        on_outdated: Callable[[NewerFormat], object],
    ) -> None:
        self.worker = worker
        self.queues = list(dict.fromkeys(settings.queues)) or manifest.queues
        self.on_outdated = on_outdated
        self._on_rejoined = on_rejoined
        self._store = store
        self.build = manifest.build
        """The build with which Redis knows the worker."""
        self._manifest = manifest
        self._join = partial(
            work.join,
            worker,
            queues=self.queues,
            slots=settings.concurrency,
            lease=settings.heartbeat_ttl,
        )

    async def join(self) -> None:
        while True:
            manifest = self._manifest
            await self._store.run(partial(self._join, manifest))
            if manifest is self._manifest:  # Or else this call may have undone a newer one.
                self.build = manifest.build
                return

    async def change_build(self, build: str) -> None:
        self._manifest = replace(self._manifest, build=build)
        await self.join_again()

    async def join_again(self) -> None:
        try:
            await self.join()
        except NewerFormat as error:
            self.on_outdated(error)
        else:
            self._on_rejoined()
