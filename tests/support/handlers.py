"""The app that tests' workers run. Handlers note what they do in a ledger outside Redis."""

import asyncio
import ctypes
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import rtq

app = rtq.App()
app.resource("llm", trips_on=ConnectionError, cooldown=1, max_cooldown=2)
app.resource("slow-llm", trips_on=ConnectionError, threshold=1, cooldown=4)
app.resource("paced", rate="2/s")
app.resource("repo:*", concurrency=1)

LEDGER = Path(os.environ.get("LEDGER", os.devnull))


def note(what, *more):
    ctx = rtq.current()
    with LEDGER.open("a") as ledger:
        ledger.write(
            " ".join(map(str, [what, ctx.id, ctx.attempt, os.getpid(), time.time(), *more])) + "\n"
        )


def is_up(flag):
    return (LEDGER.parent / flag).exists()


def wait_for(flag):
    while not is_up(flag):
        time.sleep(0.01)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no words")


def misbehave(how):
    match how:
        case "raise":
            raise ValueError("boom")
        case "sigkill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "exit":
            sys.exit(3)
        case "unprintable":
            raise Unprintable
        case "unencodable":
            return {"handle": object()}
        case "huge":
            raise ValueError("\udcff" + "x" * 1_000_000)
        case "fatal":
            raise rtq.Fatal("no point in retrying")
        case "cancelled":
            raise asyncio.CancelledError
    return how


@app.task
def echo(value=None):
    note("start")
    return value


@app.task
async def aecho(value=None):
    note("start")
    return value


@app.task
async def noop(fail=False):
    if fail:
        raise ValueError("x" * 200)


@app.task
def label(text: str, count: int = 1):
    return [text, count]


@app.task
def bad(how):
    note("start")
    return misbehave(how)


@app.task(hold_after=None)
async def abad(how):
    note("start")
    await asyncio.sleep(0)
    return misbehave(how)


@app.task
def hold(flag="go"):
    note("start")
    wait_for(flag)
    note("end")
    return rtq.current().attempt


@app.task
async def ahold(flag="go"):
    note("start")
    try:
        while not is_up(flag):
            await asyncio.sleep(0.02)
    finally:
        note("end")
    return rtq.current().attempt


@app.task
def nap(seconds):
    note("start")
    time.sleep(seconds)
    note("end")


@app.task
def hog_the_gil(seconds):
    note("start")
    ctypes.PyDLL(None).sleep(seconds)


@app.task
async def block_the_loop(seconds):
    note("start")
    time.sleep(seconds)


@app.task
async def ignore_cancels():
    note("start")
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)


@app.task
def spawn_and_hang():
    child = subprocess.Popen(["sleep", "600"])
    note("spawned", child.pid)
    note("start")
    if not is_up("go"):
        ctypes.PyDLL(None).sleep(600)
    child.kill()
    child.wait()


@app.task(needs=["llm"])
def call_llm():
    note("start")
    time.sleep(0.05)
    if is_up("down"):
        note("wasted")
        raise ConnectionError("503")


@app.task
def write_when(flag):
    ctx = rtq.current()
    note("start")
    if ctx.attempt == 1:
        ctx.then(echo.prepare("from the first attempt"))
        wait_for(flag)
    ctx.checkpoint(ctx.attempt)
    ctx.spend(ctx.attempt)
    note("wrote")
    return ctx.attempt


@app.task
def spend(*amounts):
    for amount in amounts:
        rtq.current().spend(amount)
        note("spent", amount)


@app.task
async def aspend(*amounts):
    ctx = rtq.current()
    for amount in amounts:
        with suppress(Exception):
            await ctx.aspend(amount)
        note("spent", amount)


@app.task
async def checkpoint_every_way():
    ctx = rtq.current()
    await asyncio.gather(*(ctx.aspend("0.1") for _ in range(10)))
    await asyncio.to_thread(ctx.checkpoint, "from a thread")
    ctx.checkpoint("from the loop")


@app.task
def report_progress(times, then_hang=False):
    def report():
        for step in range(times):
            rtq.current().progress(f"step {step}")
            time.sleep(0.1)

    thread = threading.Thread(target=report)
    thread.start()
    thread.join()
    if then_hang:
        time.sleep(600)


@app.task
def resume():
    ctx = rtq.current()
    note("start")
    if not ctx.handoff.notes:
        ctx.checkpoint({"done": ctx.attempt})
        raise ValueError("v1 is gone")
    return str(ctx.handoff)


@app.task
def fan_out(count):
    ctx = rtq.current()
    parts = [ctx.then(aecho.prepare(n)) for n in range(count)]
    return ctx.then(gather.using(after=parts).prepare()).id


@app.task
def gather():
    return [parent.result for parent in rtq.current().parents.values()]


@app.task
def talk(words):
    logging.getLogger("agent").warning("%s", words, extra={"order": 5})
