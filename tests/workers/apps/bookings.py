"""Handlers whose steps have `undo` or `once`, and wait inside them for the flag "go"."""

import asyncio

import rtq
from tests.support.handlers import is_up, note, wait_for

app = rtq.App()


@app.task
def release(booking: tuple[str, int]):
    note("released", type(booking).__name__, booking[0])


def book(name) -> tuple[str, int]:
    note("began", rtq.current().idempotency_key)
    wait_for("go")
    return name, rtq.current().step("confirm", int, max_failures=2, cost=1)


async def abook(name) -> tuple[str, int]:
    note("began", rtq.current().idempotency_key)
    while not is_up("go"):
        await asyncio.sleep(0.01)
    return name, await rtq.current().astep("confirm", int, max_failures=2, cost=1)


@app.task
def trip():
    rtq.current().step("book", book, "sync", undo=release)
    note("went-on")


@app.task
async def atrip():
    ctx = rtq.current()
    await asyncio.gather(
        ctx.astep("book", abook, "async", undo=release), ctx.astep("browse", asyncio.sleep, 600)
    )
    note("went-on")


@app.task
async def checkout():
    try:
        return await rtq.current().astep("pay", abook, "pay", once=True)
    except rtq.StepInDoubt as doubt:
        return doubt.idempotency_key
