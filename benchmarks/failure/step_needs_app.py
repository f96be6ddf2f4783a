"""Agents whose steps have needs, for step_needs.py. The settings are those of app.py."""

import asyncio
import os
from email.message import Message
from functools import partial
from urllib.error import HTTPError

import rtq
from benchmarks.failure.app import FOLDER, SCALE, app, breaker, note

app.resource("model", trips_on=rtq.http_outage, rate=os.environ.get("FAILURE_RATE"), **breaker)
app.resource("crm", trips_on=rtq.http_outage, **breaker)


async def think(who: str, seconds: float) -> None:
    note(who)
    await asyncio.sleep(seconds / SCALE)


async def look_up() -> None:
    if (FOLDER / "down").exists():
        note("wasted")
        headers = Message()
        headers["Retry-After"] = str(round(3600 / SCALE))
        raise HTTPError("http://crm.test", 429, "Too Many Requests", headers, None)


@app.task(backoff=10 / SCALE, max_backoff=600 / SCALE)
async def tool_agent(turns: int, seconds: float, uses_crm: bool, on_steps: bool) -> None:
    """Without `on_steps`, the caller gives the model's needs to the whole task.

    Another agent follows each one, so that their number stays the same.
    """
    ctx = rtq.current()
    model = partial(think, "crm-user" if uses_crm else "other", seconds)
    for turn in range(turns):
        await ctx.astep("model", model, key=turn, needs="model" if on_steps else None)
        if uses_crm:
            await ctx.astep("tool", look_up, key=turn, needs="crm" if on_steps else None)
    successor = tool_agent.using(needs=[] if on_steps else ["model"])
    ctx.then(successor.prepare(turns, seconds, uses_crm, on_steps))
