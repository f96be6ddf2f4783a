"""Handlers whose steps have undos, tries and timeouts, and must not repeat. See trips.py."""

import asyncio
import random
import time
import uuid
from contextlib import suppress

import rtq
from tests.chaos.shop import note

app = rtq.App()
app.retention(count=10_000_000)

MAX_FAILURES = 3
BOUNDS = {"max_failures": MAX_FAILURES, "backoff": 0.02}


def begin(step):
    """Each try gets a receipt of its own, and one in five fails."""
    receipt = uuid.uuid4().hex
    note("try", step=step, key=rtq.current().idempotency_key, receipt=receipt)
    if random.random() < 0.2:
        raise ValueError("sold out")
    return receipt


def book(step):
    receipt = begin(step)
    time.sleep(random.uniform(0, 0.1))
    return receipt


async def abook(step):
    receipt = begin(step)
    await asyncio.sleep(60 if step == "car" and random.random() < 0.2 else random.uniform(0, 0.3))
    return receipt


@app.task(backoff=0.02, priority=1)
async def release(receipt: str):
    note("undo", receipt=receipt)
    await asyncio.sleep(random.uniform(0, 0.1))
    if receipt.startswith("0") or random.random() < 0.1:  # One in sixteen never works.
        raise ValueError("no answer")
    note("undone", receipt=receipt)


@app.task(max_failures=5, backoff=0)
async def trip(is_doomed):
    ctx = rtq.current()
    await ctx.astep("flight", abook, "flight", undo=release, **BOUNDS)
    await asyncio.gather(
        ctx.astep("hotel", abook, "hotel", undo=release, **BOUNDS),
        ctx.astep("car", abook, "car", undo=release, timeout=0.5, **BOUNDS),
    )
    with suppress(rtq.StepInDoubt):
        await ctx.astep("pay", abook, "pay", once=True, undo=release)
    await ctx.asleep(0.3)
    if is_doomed:
        raise rtq.Fatal("called off")


@app.task(max_failures=5, backoff=0)
def sync_trip(is_doomed):
    ctx = rtq.current()
    ctx.step("flight", book, "flight", undo=release, timeout=5, **BOUNDS)
    ctx.step("pay", book, "pay", once=True)
    ctx.sleep(0.3)
    if is_doomed:
        raise rtq.Fatal("called off")
