"""The app that the workers run. rtq's default cooldowns and backoffs are divided by a scale.

$FAILURE_POLICY says how errors are treated:

    plain       as failures, with three tries, no breaker and no hold of the build
    uncounted   as outages, with `threshold=None`
    breaker     as outages, with the default threshold
    probe       likewise, with a probe function

The upstream is down while the file `down` is in $FAILURE_FOLDER. Calls are logged to `calls` there.
"""

import asyncio
import os
import random
import time
from pathlib import Path

import rtq

POLICY = os.environ["FAILURE_POLICY"]
SCALE = float(os.environ["FAILURE_SCALE"])
FOLDER = Path(os.environ["FAILURE_FOLDER"])

app = rtq.App()
_log = (FOLDER / "calls").open("a", buffering=1)


def ping() -> None:
    if (FOLDER / "down").exists():
        raise ConnectionError("down")


breaker = {
    "threshold": None if POLICY in ("plain", "uncounted") else 5,
    "cooldown": 30 / SCALE,
    "max_cooldown": 900 / SCALE,
}
app.resource(
    "llm",
    trips_on=None if POLICY == "plain" else rtq.http_outage,
    probe=ping if POLICY == "probe" else None,
    **breaker,
)
app.resource("tenant:*", **breaker)
task = app.task(
    needs=["llm"],
    backoff=10 / SCALE,
    max_backoff=600 / SCALE,
    hold_after=None if POLICY == "plain" else 20,
)


def note(result: str) -> None:
    _log.write(f"{result} {time.time()}\n")


@task
async def call(seconds: float, error: str = "classified") -> None:
    if error == "revoked" or (FOLDER / "down").exists():
        note("wasted")
        raise {"classified": ConnectionError, "revoked": PermissionError}.get(error, KeyError)
    note("began")
    await asyncio.sleep(seconds / SCALE)
    note("served")


@task
async def agent(seed: int, steps: int, seconds: float, error_rate: float) -> None:
    ctx = rtq.current()
    # Every policy meets the same errors, so that the difference is not luck.
    chance = random.Random(f"{seed} {ctx.attempt}")

    async def think() -> None:
        if chance.random() < error_rate:
            note("wasted")
            raise ConnectionError("529")
        await asyncio.sleep(seconds / SCALE)
        note("served")

    for _ in range(steps):
        await ctx.astep("think", think)
