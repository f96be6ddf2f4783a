"""The handlers that the chaos run deploys. `deploys.py` makes a second build by editing them."""

import asyncio
import json
import os
import random
import time
import uuid

import rtq

app = rtq.App()
app.retention(count=10_000_000)

_fd = os.open(os.environ.get("LEDGER", os.devnull), os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(what, **more):
    ctx = rtq.current()
    entry = {"what": what, "id": ctx.id, "attempt": ctx.attempt, "at": time.monotonic(), **more}
    os.write(_fd, f"\n{json.dumps(entry)}\n".encode())


def begin(effect):
    """Each time that an effect happens, it gets a receipt of its own."""
    note("effect", effect=effect, receipt=(receipt := uuid.uuid4().hex))
    return receipt


def do(effect, prompt=""):
    receipt = begin(effect)
    time.sleep(random.uniform(0, 0.1))
    return receipt


async def ado(effect, prompt=""):
    receipt = begin(effect)
    await asyncio.sleep(random.uniform(0, 0.3))
    return receipt


def stored(receipt):
    note("stored", receipt=receipt)
    return receipt


@app.task(priority=1)
async def pack():
    note("start")
    return {"receipts": [stored(await rtq.current().astep("pack", ado, "pack", cost=1))]}


@app.task(max_failures=10, backoff=0)
async def order():
    note("start")
    ctx = rtq.current()

    async def step(name, effect, prompt="", **options):
        return stored(await ctx.astep(name, ado, effect, prompt, cost=1, **options))

    receipts = [await step("model", "plan", "Be brief.", key=0)]
    receipts += await asyncio.gather(step("charge", "charge"), step("reserve", "reserve"))
    receipts.append(await step("draft", "draft", "Be brief."))
    receipts.append(await step("email", "mail"))
    heard = [(await ctx.areceive("news")).value]
    packing = await ctx.aspawn(pack.prepare())
    receipts.append(await step("label", "label"))
    heard.append((await ctx.areceive("news")).value)
    packed = await packing.aresult()
    receipts.append(await step("ship", "ship"))
    return {"receipts": receipts, "heard": heard, "packed": [packing.id, packed]}


@app.task(max_failures=10, backoff=0)
def sync_order():
    note("start")
    ctx = rtq.current()

    def step(name, effect, prompt=""):
        return stored(ctx.step(name, do, effect, prompt, cost=1))

    receipts = [step("charge", "charge"), step("email", "mail")]
    heard = [ctx.receive("news").value for _ in range(2)]
    receipts.append(step("ship", "ship"))
    return {"receipts": receipts, "heard": heard}
