"""Schedules that were made at run time: what they cost before they are due, and when they are."""

import asyncio
import time
from collections.abc import Callable

import redis

from benchmarks.scale.site import Site, site
from rtq._store import clock

IDLE_SECONDS = 11  # Long enough for each of a worker's periodic looks.
AT_ONCE = 200
YEAR_MS = 366 * 86_400_000


def _put(at: Site, size: int) -> None:
    async def put_all() -> None:
        for first in range(0, size, AT_ONCE):
            await asyncio.gather(*map(put, range(first, min(first + AT_ONCE, size))))

    async def put(number: int) -> None:
        call = at.handler(tenant=f"t{number}").prepare()
        await at.app.schedules.aput(f"digest:{number}", call, cron="0 0 1 7 *")

    asyncio.run(put_all())


def _commands(at: Site) -> dict[str, int]:
    server = redis.Redis.from_url(at.url, protocol=2)

    def count(action: Callable[[], object]) -> int:
        before = server.info("stats")["total_commands_processed"]
        action()
        return server.info("stats")["total_commands_processed"] - before

    found = {
        "a worker's start": count(at.burst),
        "status": count(lambda: at.run("status")),
        "a scrape": count(lambda: list(at.app.collector().collect())),
    }
    with at.worker():
        return found | {f"{IDLE_SECONDS} s idle": count(lambda: time.sleep(IDLE_SECONDS))}


def at_run_time(size: int) -> str:
    with site() as at:
        _commands(at)  # This loads the Lua, and makes the keys that every namespace has.
        without = _commands(at)
        _put(at, size)
        counts = [f"{name} {n:,} ({without[name]:,})" for name, n in _commands(at).items()]
        with at.meter.measure() as search:
            at.run("schedules", "--search", "nothing")
        link = at.app._client.link
        link.run(clock.advance(link.prefix, YEAR_MS))
        with at.meter.measure() as firing:
            at.burst("--queue", "unused")
        at.expect_count("ready", size)
    return (
        f"commands (and with none): {', '.join(counts)}; a search {search}; "
        f"firing all {firing.cpu / size * 1e6:,.0f} µs each, {firing.longest}"
    )
