"""Handlers that have something to clean up."""

import asyncio
import signal
import socket
import time
from contextlib import suppress

import rtq
from tests.support.handlers import app, is_up, note, wait_for

app.resource("lock", stop_on_partition=True)


@app.middleware
def around(ctx):
    try:
        yield
    finally:
        note("middleware")


@app.task
def blocked(how="socket"):
    ours, _theirs = socket.socketpair()
    try:
        note("start")
        while how == "chatty":
            rtq.current().progress("x" * 100)
        ours.recv(1)
    except Exception:
        note("swallowed")
    finally:
        note("unwinding")
        wait_for("go")
        note("cleaned")


@app.task
async def ablocked():
    try:
        note("start")
        await asyncio.sleep(600)
    finally:
        note("unwinding")
        while not is_up("go"):
            await asyncio.sleep(0.01)
        note("cleaned")


@app.task(mode="process")
async def ablocked_alone():
    await ablocked()


@app.task
def save_on_the_way_out():
    if checkpoint := rtq.current().handoff.checkpoint:
        return checkpoint
    try:
        time.sleep(600)
    finally:
        rtq.current().checkpoint("saved")


@app.task
def hang_in_a_step():
    ctx = rtq.current()
    return ctx.step("sleep", lambda: time.sleep(600) if ctx.attempt == 1 else "ran again")


@app.task
def stubborn():
    note("start")
    while True:
        with suppress(BaseException):
            time.sleep(600)


@app.task
def signal_itself(name):
    signal.raise_signal(signal.Signals[name])
    return "carried on"
