"""The handler of the chaos run's conversations."""

import asyncio
import random

import rtq

app = rtq.App()
app.retention(count=10_000_000)


async def think(id):
    for word in "one", "two", "three":
        rtq.current().emit(f"{id} {word}")
        await asyncio.sleep(random.uniform(0, 0.05))


@app.task(max_failures=20, backoff=0.05)
async def reply(kind):
    ctx = rtq.current()
    ctx.sequence.save([*(ctx.sequence.state or []), ctx.id])
    ctx.emit(f"{ctx.id} begins")
    await ctx.astep("think", think, ctx.id)
    if kind == "sleeps":
        await ctx.asleep(0.3)
    elif kind == "doomed":
        raise rtq.Fatal(kind)
    elif kind == "flaky" and not ctx.failures:
        raise ValueError(kind)
    return [each.id for each in ctx.sequence.missed]
