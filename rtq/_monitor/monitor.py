"""A monitor's life."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from rtq._core.logs import log
from rtq._duties.contact import Contact
from rtq._duties.crew import Crew
from rtq._duties.housekeeper import Housekeeper
from rtq._duties.reaper import Reaper
from rtq._metrics.server import serve
from rtq._monitor.notifier import Notifier
from rtq._monitor.webhook import Webhook
from rtq._store import fleet
from rtq._store.address import Address

# A monitor has no heartbeat of its own, and must notice a stall that would outlast a short one.
_LEASE_SECONDS = 2.0
_UPKEEP_SECONDS = 1.0
_UNSERVED_SECONDS = 3.0


async def _watch_for_unserved(contact: Contact) -> None:
    suspects: set[str] = set()
    while True:
        suspects = await contact.insist(partial(fleet.flag_unserved, suspects))
        await asyncio.sleep(_UNSERVED_SECONDS)


async def _monitor(address: Address, namespace: str, webhooks: Sequence[Webhook]) -> None:
    crew, contact = Crew(), Contact(address, namespace, _LEASE_SECONDS)
    notifiers = [Notifier(contact, webhook) for webhook in webhooks]
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, crew.finish)

    async def watch() -> None:
        await contact.check_server(wait=True)
        log.info("monitoring namespace %s at %s", namespace, address)
        crew.start(Reaper(contact, _UPKEEP_SECONDS).run())
        crew.start(Housekeeper(contact, _UPKEEP_SECONDS).run())
        for notifier in notifiers:
            crew.start(notifier.run())
        await _watch_for_unserved(contact)

    await crew.lead(watch())
    for notifier in notifiers:
        await notifier.resign()


def run(
    address: Address, namespace: str, metrics: tuple[str, int] | None, urls: Sequence[str]
) -> None:
    webhooks = [Webhook(url) for url in dict.fromkeys(urls)]
    with ExitStack() as stack:
        if metrics:
            stack.enter_context(serve(*metrics, address, namespace))
        asyncio.run(_monitor(address, namespace, webhooks))
