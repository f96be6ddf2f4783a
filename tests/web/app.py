"""Handlers for the browser's tests, and a host application that mounts the console."""

import asyncio
import os
from pathlib import Path

from fastapi import FastAPI

import rtq
import rtq.web

app = rtq.App()
host = FastAPI()
host.mount("/ops/queue", rtq.web.create(app, authenticate=lambda r: r.cookies.get("user")))


async def _flag(name):
    while not Path(os.environ["LEDGER"]).with_name(name).exists():
        await asyncio.sleep(0.02)


@app.task
async def part(number: int):
    return number


@app.task
async def agent(topic: str, parts: int = 2):
    ctx = rtq.current()
    ctx.emit(f"reading about {topic}\n")
    await ctx.astep("read", _flag, f"read-{ctx.id}", cost=0.5)
    ctx.emit("finished reading")
    await ctx.await_for([await ctx.aspawn(part.prepare(n)) for n in range(parts)])
    answers = [await ctx.aask(question) for question in (f"Publish {topic}?", "Announce it?")]
    return [[each.approved, each.note] for each in answers]


@app.task(max_failures=1)
async def fragile():
    if not (notes := rtq.current().handoff.notes):
        raise KeyError("total")
    return notes
