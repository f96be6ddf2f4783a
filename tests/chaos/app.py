"""The chaos run's handlers. Each writes what it does to a ledger outside Redis."""

import asyncio
import json
import os
import time
from pathlib import Path

import rtq

app = rtq.App()
app.resource("upstream", trips_on=ConnectionError, cooldown=0.3, max_cooldown=1, concurrency=100)
app.retention(count=10_000_000)

LEDGER = Path(os.environ.get("LEDGER", os.devnull))
_fd = os.open(LEDGER, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(what, ctx, **more):
    entry = {"what": what, "id": ctx.id, "attempt": ctx.attempt, "at": time.monotonic(), **more}
    os.write(_fd, f"\n{json.dumps(entry)}\n".encode())


def begin():
    ctx = rtq.current()
    note("start", ctx, saw={id: parent.result for id, parent in ctx.parents.items()})
    return ctx


def end(ctx, kind):
    if kind == "doomed" or (kind == "flaky" and ctx.attempt == 1):
        raise ValueError(kind)
    if kind == "calls" and (LEDGER.parent / "down").exists():
        raise ConnectionError("the upstream is down")
    if kind == "spawns":
        for n in range(2):  # Named after the attempt, to show whose follow-ups came to exist.
            ctx.then(light.using(id=f"{ctx.id}/{ctx.attempt}/{n}").prepare("plain"))
    note("end", ctx)
    return ctx.attempt


@app.task(backoff=0.05)
async def light(kind):
    ctx = begin()
    await asyncio.sleep(0.02)
    if kind == "spends":
        note("spending", ctx)
        await ctx.aspend(1)
        note("spent", ctx)
    return end(ctx, kind)


@app.task(backoff=0.05)
def heavy(kind):
    return end(begin(), kind)
