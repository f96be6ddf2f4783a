"""Starting a monitor's duties, and running them until a signal stops it."""

from __future__ import annotations

import asyncio
import signal
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from rtq._codec.vault import Vault
from rtq._connections.address import Address
from rtq._maintenance import blob_sweeper, housekeeper
from rtq._maintenance.reaper import Reaper
from rtq._maintenance.retrying_store import RetryingStore, log_findings
from rtq._maintenance.task_scope import TaskScope
from rtq._metrics.server import serve
from rtq._monitor.notifier import Notifier
from rtq._monitor.urls import root_of
from rtq._monitor.webhook import Webhook
from rtq._store import fleet
from rtq._wording.logs import log

# A monitor has no heartbeat TTL of its own. It assumes a short one, so that it notices any stall
# of Redis that could cost a worker its lease.
_LEASE_SECONDS = 2.0
_UPKEEP_SECONDS = 1.0
_UNSERVED_SECONDS = 3.0


async def _watch_for_unserved(store: RetryingStore) -> None:
    suspects: set[str] = set()
    while True:
        suspects = await store.run(partial(fleet.flag_unserved, suspects))
        await asyncio.sleep(_UNSERVED_SECONDS)


async def _monitor(
    address: Address,
    namespace: str,
    webhooks: Sequence[Webhook],
    console: str | None,
    started: threading.Event,
) -> None:
    scope, store = TaskScope(), RetryingStore(address, namespace, _LEASE_SECONDS, Vault.of())
    notifiers = [Notifier(store, webhook, console) for webhook in webhooks]
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, scope.finish)

    async def watch() -> None:
        log_findings(await store.examine_server(wait=True))
        started.set()
        log.info("monitoring namespace %s at %s", namespace, address)
        scope.start(Reaper(store, _UPKEEP_SECONDS).run())
        scope.start(housekeeper.run(store, _UPKEEP_SECONDS))
        if store.link.vault.blobs:
            scope.start(blob_sweeper.run(store.link.dedicated(), _UPKEEP_SECONDS))
        for notifier in notifiers:
            scope.start(notifier.run())
        await _watch_for_unserved(store)

    await scope.run(watch())
    for notifier in notifiers:
        await notifier.release()


def run(
    address: Address,
    namespace: str,
    metrics: tuple[str, int] | None,
    urls: Sequence[str],
    web_url: str | None,
) -> None:
    webhooks = [Webhook(url) for url in dict.fromkeys(urls)]
    console = root_of("--web-url", web_url) if web_url else None
    started = threading.Event()
    with serve(*metrics, address, namespace, started.is_set) if metrics else nullcontext():
        asyncio.run(_monitor(address, namespace, webhooks, console, started))
