"""Delivering events to a webhook, at least once, from one monitor at a time."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial

from rtq._core.errors import Error
from rtq._core.text import plural
from rtq._maintenance.retrying_store import RetryingStore
from rtq._models.fleet import Event
from rtq._monitor import message
from rtq._monitor.webhook import Undelivered, Webhook
from rtq._store import fleet
from rtq._wording.logs import log

RETRY_PAUSES = (0.5, 1, 2, 4, 8, 15, 30, 60)
_LEASE_SECONDS = 8.0
_POLL_SECONDS = 1.0
# After a few posts in quick succession, events gather into one digest per interval.
_BURST_POSTS, _DIGEST_SECONDS = 5, 10.0
_PAGE, _MAX_PAGES = 500, 20


class _LeaseLost(Exception):
    pass


class Notifier:
    def __init__(
        self,
        store: RetryingStore,
        webhook: Webhook,
        console: str | None = None,
        pauses: Sequence[float] = RETRY_PAUSES,
    ) -> None:
        self._store = store
        self._webhook = webhook
        self._console = console
        self._pauses = pauses
        self._id = os.urandom(8).hex()
        self._dropped = 0
        self._logged: set[tuple[str, bool]] = set()
        """Each cause of failure since the last delivery, and whether it lost events."""
        self._rested_at = 0.0
        """Each post moves this time `_DIGEST_SECONDS` on. Posts wait while it is far ahead."""

    async def run(self) -> None:
        while True:
            await self.deliver()
            await asyncio.sleep(_POLL_SECONDS)

    async def deliver(self) -> None:
        """Post what is new, if this monitor has the webhook's lease."""
        with suppress(_LeaseLost):
            cursor = await self._lease()
            if self._rested_at - time.monotonic() > (_BURST_POSTS - 1) * _DIGEST_SECONDS:
                return
            events = await self._events_after(cursor)
            if notable := [event for event in events if event.kind in message.NOTABLE]:
                await self._post(notable)
                self._rested_at = max(self._rested_at, time.monotonic()) + _DIGEST_SECONDS
            if events:
                await self._lease(delivered=events[-1].id)

    async def release(self) -> None:
        """Let another monitor take over at once."""
        with suppress(Error, TimeoutError):
            release = fleet.lease_webhook(self._webhook.digest, self._id, 0)
            await asyncio.wait_for(self._store.link.arun(release), 2)

    async def _lease(self, delivered: str = "") -> str:
        lease = partial(
            fleet.lease_webhook, self._webhook.digest, self._id, _LEASE_SECONDS, delivered
        )
        cursor = await self._store.run(lease)
        if cursor is None:
            raise _LeaseLost
        return cursor

    async def _events_after(self, cursor: str) -> list[Event]:
        events: list[Event] = []
        for _ in range(_MAX_PAGES):
            page = await self._store.run(
                partial(fleet.events, events[-1].id if events else cursor, _PAGE)
            )
            events += page
            if len(page) < _PAGE:
                break
        return events

    async def _keeping_lease(self, work: Awaitable[None]) -> None:
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=_LEASE_SECONDS / 4))[0]:
                await self._lease()
            await task
        finally:
            task.cancel()

    async def _post(self, events: list[Event]) -> None:
        body = message.compose(events, self._store.link.namespace, self._dropped, self._console)
        for pause in (*self._pauses, None):
            await self._lease()
            try:
                await self._keeping_lease(self._webhook.post(body))
            except Undelivered as error:
                if pause is None or not error.worth_retrying:
                    self._dropped += len(events)
                    self._log_failure(error, None)
                    return
                pause = max(pause, error.wait_seconds)
                self._log_failure(error, pause)
                await self._keeping_lease(asyncio.sleep(pause))
            else:
                if self._logged:
                    lost = f"; it missed {plural(self._dropped, 'event')}" if self._dropped else ""
                    log.warning("the webhook at %s works again%s", self._webhook.host, lost)
                self._dropped, self._logged = 0, set()
                return

    def _log_failure(self, error: Undelivered, pause: float | None) -> None:
        """Log each cause once, since a webhook can stay broken for weeks.

        `pause` is the time until the next try, or None if the events are being dropped.
        """
        failure, host = (str(error), pause is None), self._webhook.host
        if failure in self._logged:
            return
        self._logged.add(failure)
        if pause is None:
            log.error("gave up on events for the webhook at %s: %s", host, error)
        else:
            log.warning("the webhook at %s failed (%s); trying again in %gs", host, error, pause)
