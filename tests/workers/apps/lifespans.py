"""An app with lifespans, which note in the ledger when they begin and end."""

import asyncio
import contextvars
import logging
import os
import threading
import time

import anyio

from tests.support.handlers import LEDGER, app, is_up

pool = contextvars.ContextVar("pool")
state = {}


def note(what):
    with LEDGER.open("a") as ledger:
        ledger.write(f"life {os.getpid()} {what}\n")


@app.lifespan
def database():
    if is_up("database down"):
        raise ConnectionError("no database")
    logging.getLogger("db").info("connected")
    os.environ["FROM_LIFESPAN"] = "kept"
    note("open")
    yield
    note("close")


async def tick():
    while not is_up("crash"):
        state["ticks"] = state.get("ticks", 0) + 1
        await asyncio.sleep(0.01)
    raise RuntimeError("the ticker broke")


@app.lifespan
async def client():
    if is_up("client down"):
        raise ConnectionError("no client")
    state["loop"] = asyncio.get_running_loop()
    pool.set("the pool")
    async with anyio.create_task_group() as group:  # It must be left by the task that entered it.
        group.start_soon(tick)
        note("aopen")
        yield
        group.cancel_scope.cancel()
    await asyncio.sleep(600 if is_up("hang") else 0)
    if is_up("raise"):
        raise ValueError("cannot close")
    note("aclose")


@app.task
def look():
    return [pool.get(), os.environ["FROM_LIFESPAN"]]


@app.task
async def alook():
    assert asyncio.get_running_loop() is state["loop"]
    ticks = state.get("ticks")
    while state.get("ticks") == ticks:
        await asyncio.sleep(0.01)
    return look()


@app.task(mode="process")
async def alook_alone():
    return await alook()


@app.task
def leave_a_thread_and_raise():
    threading.Thread(target=time.sleep, args=[600]).start()
    raise ValueError
