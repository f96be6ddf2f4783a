"""The handlers that scale.py runs."""

import asyncio

import rtq

app = rtq.App()


@app.task
async def noop() -> None:
    pass


@app.task
async def fan_out(width: int) -> None:
    ctx = rtq.current()
    for _ in range(width):
        ctx.then(noop.prepare())


@app.task
async def sleeper(seconds: float) -> None:
    await asyncio.sleep(seconds)


@app.task(mode="process")
async def sleeper_in_process(seconds: float) -> None:
    await asyncio.sleep(seconds)
