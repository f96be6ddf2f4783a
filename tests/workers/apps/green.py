"""An app that lets gevent patch the standard library."""

from gevent import monkey

monkey.patch_all()

import asyncio  # noqa: E402
import time  # noqa: E402

import gevent  # noqa: E402

import rtq  # noqa: E402
from tests.support.handlers import app, echo, note  # noqa: E402


@app.task
def use_greenlets():
    ctx = rtq.current()
    ctx.checkpoint("x" * 900_000)
    gevent.joinall([gevent.spawn(ctx.spend, 1) for _ in range(5)], raise_error=True)
    return [ctx.step("one", abs, -1), echo.enqueue(2).result(30)]


@app.task
async def use_the_loop():
    await rtq.current().acheckpoint(1)
    await asyncio.to_thread(time.sleep, 0.01)
    return await (await echo.aenqueue(2)).aresult(30)


@app.task
def sleep_and_clean_up():
    try:
        time.sleep(600)
    finally:
        note("cleaned")


@app.task
def raise_beside_a_greenlet():
    note("start")
    gevent.spawn(lambda: time.sleep(600))
    raise ValueError
