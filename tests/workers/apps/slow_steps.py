"""Steps that pass their timeouts, in each way that a function can run."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import rtq
from tests.support.handlers import note

app = rtq.App()
BOUNDS = {"timeout": 0.1, "max_failures": 2, "backoff": 0}


def hang(seconds=600):
    note("start")
    try:
        with suppress(Exception):
            time.sleep(seconds)
    finally:
        note("stop")


async def ahang():
    note("start")
    try:
        await asyncio.sleep(600)
    finally:
        note("stop")


def timed_out(function, *args):
    try:
        rtq.current().step("slow", function, *args, **BOUNDS)
    except rtq.StepFailed as failed:
        return failed.is_a(TimeoutError)


async def atimed_out(function, *args):
    try:
        await rtq.current().astep("slow", function, *args, **BOUNDS)
    except rtq.StepFailed as failed:
        return failed.is_a(TimeoutError)


@app.task
def sync():
    return timed_out(hang)


@app.task
def late_in_a_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(timed_out, hang, 0.3).result()


@app.task
async def on_a_loop():
    return await atimed_out(ahang)


@app.task(mode="process")
async def in_a_branch():
    return (await asyncio.gather(atimed_out(ahang), asyncio.sleep(0.05)))[0]


@app.task
async def sync_on_a_loop():
    return await atimed_out(hang)


@app.task
async def late_in_the_pool():
    return await atimed_out(lambda: asyncio.to_thread(hang, 0.3))


@app.task
def stuck_in_a_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(timed_out, hang).result()


@app.task
async def stuck_on_a_loop():
    async def ignore_cancel():
        with suppress(asyncio.CancelledError):
            await ahang()
        await asyncio.sleep(600)

    return await atimed_out(ignore_cancel)
