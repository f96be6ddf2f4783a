"""Agents that want more than their budgets. Each payment is written to a ledger outside Redis."""

import asyncio
import contextlib

import rtq
from tests.chaos.app import note

PRICE, CAP, STEPS_AT_ONCE = "0.1", 15, 3

app = rtq.App()
app.resource("tenant:*", budget=f"{CAP}/30d")


async def pay(number):
    ctx = rtq.current()
    note("paid", ctx, run=ctx.run_id, tenant=ctx.tenant)
    await asyncio.sleep(0.8)
    if number == 4:
        raise ValueError("the reply cannot be parsed")


@app.task(backoff=0.05, max_failures=50)
async def buyer():
    async def buy(numbers):
        for number in numbers:
            with contextlib.suppress(rtq.StepFailed):
                await rtq.current().astep("pay", pay, number, cost=PRICE)

    await asyncio.gather(*(buy(range(n, 6, STEPS_AT_ONCE)) for n in range(STEPS_AT_ONCE)))


@app.task(backoff=0.05, max_failures=50)
async def team():
    ctx = rtq.current()
    for subtask in [await ctx.aspawn(buyer.prepare()) for _ in range(3)]:
        await subtask.aresult()
