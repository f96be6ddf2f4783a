"""Durable handlers whose steps note their effects in the ledger."""

import asyncio
import time

import rtq
from rtq._attempts.writes import PollWaits
from tests.support.handlers import app, is_up, note, wait_for


async def await_flag(flag):
    while not is_up(flag):
        await asyncio.sleep(0.01)


def pay(name, flag=None):
    note("began", name)
    if flag:
        wait_for(flag)
    note("paid", name)
    return rtq.current().attempt


async def apay(name, flag=None):
    note("began", name)
    if flag:
        await await_flag(flag)
    note("paid", name)
    return rtq.current().attempt


@app.task
async def child(name):
    return name


@app.task
async def listener(last_step):
    """Takes two signals and starts a subtask, pausing at flags that the test raises."""
    ctx = rtq.current()
    note("start")
    await await_flag("lagging")
    first = await ctx.areceive("news")
    subtask = await ctx.aspawn(child.prepare(first.value))
    note("halfway")
    await await_flag("failed over")
    if not last_step:
        return [first.value, subtask.id]
    second = await ctx.areceive("news")
    return [first.value, second.value, await subtask.aresult()]


@app.task
def three_steps():
    ctx = rtq.current()
    return [ctx.step(name, pay, name, flag, cost=1) for name, flag in _THREE]


@app.task
async def athree_steps():
    ctx = rtq.current()
    return [await ctx.astep(name, apay, name, flag, cost=1) for name, flag in _THREE]


_THREE = [("a", None), ("b", "go"), ("c", None)]


@app.task
async def branches():
    """The step `fast` turns out to cost 10, and ends while three others are in flight."""
    ctx = rtq.current()

    async def branch(name, flag, cost):
        await ctx.astep(name, apay, name, flag, cost=cost)
        await ctx.astep(f"after-{name}", apay, f"after-{name}", cost=1)

    slow = [branch(f"slow{n}", "go", 1) for n in range(3)]
    await asyncio.gather(*slow, branch("fast", "fast", lambda _: 10))


@app.task
async def failing_spawner(name):
    await rtq.current().aspawn(app.handler(name).using(id="subtask", queue="default").prepare())
    await await_flag("fail")
    raise rtq.Fatal("the spawner gives up")


@app.task
async def stuck_beside_a_wait():
    ctx = rtq.current()
    await asyncio.gather(ctx.astep("stuck", apay, "stuck", "never"), ctx.areceive("news"))


@app.task
def rests(seconds):
    """As the engine does when it waits in place, but for a time that the test chooses."""
    ctx, until = rtq.current(), time.monotonic() + seconds
    while time.monotonic() < until:
        ctx._execution.ask(PollWaits(is_resting=True)).result()
        time.sleep(0.05)


@app.task
async def spawns_by_name():
    """The app lacks that handler, so the attempt reads what workers have published."""
    await rtq.current().aspawn(app.handler("stranger").prepare())


@app.task
async def writes_until_done():
    ctx = rtq.current()
    note("start")
    while not is_up("done"):
        await ctx.acheckpoint(time.time())
        note("wrote")
        await asyncio.sleep(0.02)


@app.task
async def large(where):
    """Each of these is as large as rtq allows a value to be, or nearly."""
    ctx, value = rtq.current(), bytes(1024 * 1024 - 5)
    if where == "step":
        await ctx.astep("large", lambda: value)
    elif where == "follow-up":
        ctx.then(child.prepare(value[:-3]))
    return value if where == "result" else None
