"""Calling an integration's chores, such as sending the rows of Django's outbox."""

from __future__ import annotations

import asyncio

from rtq._calls.calls import CHORES
from rtq._codec import values
from rtq._wording.logs import log
from rtq._worker.side_calls import SideCalls

_INTERVAL_SECONDS = 5.0
_TIMEOUT_MS = 120_000


async def run(calls: SideCalls, *, once: bool = False) -> None:
    """Chores are the app's code, so a runner calls them. Those with more to do are called again."""
    logged = None
    while not calls.shutting_down:
        report = await calls.call(CHORES, "chores", None, _TIMEOUT_MS)
        if report.outcome == "completed":
            logged = None
            if values.decode(report.value):
                continue
        elif report.outcome != "interrupted" and report.error != logged:
            logged = report.error
            log.error("%s; the worker will keep trying", logged)
        if once:
            return
        await asyncio.sleep(_INTERVAL_SECONDS)
