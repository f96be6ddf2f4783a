"""Handlers whose steps have needs, for real workers."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import rtq
from tests.support.handlers import app, note, wait_for

app.resource("one", concurrency=1)
app.resource("lock", concurrency=1, stop_on_partition=True)


def work(flag):
    note("begin")
    if flag:
        wait_for(flag)
    note("end")


@app.task
def uses_one(flag=None, needs="one"):
    rtq.current().step("work", work, flag, needs=needs)


@app.task
def uses_one_inside():
    rtq.current().step("outer", uses_one)


@app.task
async def gathers(count):
    async def call(n):
        note("begin")
        await asyncio.sleep(0)
        note("end")

    ctx = rtq.current()
    await asyncio.gather(*(ctx.astep("work", call, n, needs="one") for n in range(count)))


@app.task
def uses_threads(count):
    ctx = rtq.current()

    def branch(n):
        ctx.step("work", work, None, key=n, needs="one")

    with ThreadPoolExecutor(3) as pool:
        for call in [pool.submit(copy_context().run, branch, n) for n in range(count)]:
            call.result()
