"""The chaos run's handlers. Each writes what it does to a ledger outside Redis."""

import asyncio
import json
import os
import time
from pathlib import Path

import rtq

app = rtq.App()
app.resource("upstream", trips_on=ConnectionError, cooldown=0.3, max_cooldown=1, concurrency=100)
# Agents' steps share these. A slot that leaked, or a step that was never woken, would stop the run.
app.resource("model", concurrency=6, threshold=None)
app.resource("tokens", rate="4000/s", threshold=None)
MODEL = {"model": 1, "tokens": 20}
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


def think(name):
    """A step's function. Its result shows which attempt's work was stored."""
    note("step", ctx := rtq.current(), name=name)
    return ctx.attempt


async def athink(name):
    result = think(name)
    await asyncio.sleep(0.02)
    return result


def step(ctx, name):
    note("stored", ctx, name=name, result=ctx.step(name, think, name, cost=1, needs=MODEL))


async def astep(ctx, name):
    result = await ctx.astep(name, athink, name, cost=1, needs=MODEL)
    note("stored", ctx, name=name, result=result)


@app.task(backoff=0.05, priority=1)
async def assistant(role):
    ctx = begin()
    await asyncio.gather(astep(ctx, "left"), astep(ctx, "right"))
    if role == "delegates":
        await (await ctx.aspawn(assistant.prepare("works"))).aresult()
        ctx.then(assistant.prepare("works"))
    return role


def subtask_calls():
    team = [assistant.prepare("works"), assistant.prepare("delegates")]
    return [*team, assistant.using(after=team, on_parent_failure="run").prepare("tidies")]


# No wait has a timeout, so an agent that misses a wake-up keeps the run from ending.


@app.task(backoff=0.05, priority=1)
async def async_agent():
    ctx, heard = begin(), []
    await astep(ctx, "plan")
    subtasks = [await ctx.aspawn(call) for call in subtask_calls()]

    async def listen():
        while (signal := await ctx.areceive("news", "end")).name == "news":
            heard.append(signal.value)
            await astep(ctx, f"read {signal.value}")

    await asyncio.gather(listen(), ctx.await_for(subtasks))
    await ctx.asleep(0.05)
    return heard


@app.task(backoff=0.05, priority=1)
def sync_agent():
    ctx, heard = begin(), []
    step(ctx, "plan")
    subtasks = [ctx.spawn(call) for call in subtask_calls()]
    while (signal := ctx.receive("news", "end")).name == "news":
        heard.append(signal.value)
        step(ctx, f"read {signal.value}")
    subtasks[0].result()
    ctx.wait_for(subtasks)
    return heard
