"""Handlers that end in every way, for the tracing and the Sentry apps to share."""

import asyncio
import json
import os
import signal
import threading
from pathlib import Path
from uuid import UUID

import rtq

app = rtq.App()


def record(name, entries):
    with Path(os.environ["LEDGER"]).with_name(name).open("ab", buffering=0) as file:
        file.write("".join(json.dumps(each, default=str) + "\n" for each in entries).encode())


@app.middleware
def declared_before_install(ctx):
    if "refuse" in ctx.headers:
        raise PermissionError
    yield


@app.task
def echo(value=None):
    return value


@app.task
def boom(secret):
    raise KeyError("boom")


@app.task
async def aboom(secret):
    raise KeyError("aboom")


@app.task
def boom_in_a_step():
    rtq.current().step("divide", lambda: 1 / 0)


@app.task
def boom_beside_a_thread():
    threading.Thread(target=threading.Event().wait).start()
    raise KeyError("thread")


@app.task
def typed(id: UUID):
    return id


@app.task
def bumpy():
    """Everything that looks like an error and is none."""
    ctx = rtq.current()
    if ctx.attempt == 1:
        raise rtq.Defer(delay=0)
    if ctx.attempt == 2:
        raise rtq.Outage("llm")
    ctx.spawn(echo.prepare()).result()


@app.task
def crash(*_):
    os.kill(os.getpid(), signal.SIGKILL)


@app.task
async def ahang():
    await asyncio.Event().wait()


@app.task
async def agent():
    ctx = rtq.current()
    await asyncio.gather(*(ctx.astep(name, asyncio.sleep, 0.01) for name in ("left", "right")))
    if ctx.attempt == 1:
        raise KeyError("once")
    child = await ctx.aspawn(boom_in_a_step.using(max_failures=1, on_failure=echo).prepare())
    try:
        await child.aresult()
    except rtq.TaskFailed:
        ctx.then(echo.prepare())
