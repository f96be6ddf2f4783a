"""Handlers with long pasts, and one that goes on while Redis is away."""

import asyncio

import rtq
from tests.support.handlers import app, note, wait_for


@app.task
async def naps(turns, seconds):
    ctx = rtq.current()
    await asyncio.gather(*(ctx.astep("past", int, turn) for turn in range(300)))
    for _ in range(turns):
        await ctx.asleep(seconds)


@app.task
async def quick():
    pass


@app.task
async def gather_results(width):
    ctx = rtq.current()
    subtasks = [await ctx.aspawn(quick.using(delay=n / 50).prepare()) for n in range(width)]
    return len(await asyncio.gather(*(each.aresult() for each in subtasks)))


@app.task
def two_steps():
    ctx = rtq.current()
    ctx.step("first", note, "work", "first")
    note("between")
    wait_for("go")
    note("reached")
    ctx.step("second", note, "work", "second")
