"""Handlers that releases 1.1 and 2.0 both run. Each waits twice for the signal `go`."""

import asyncio
import os
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import rtq
from rtq.contrib.pydantic_ai import Durable

app = rtq.App()


def effect(*what):
    with open(os.environ["LEDGER"], "a") as ledger:
        print("effect", rtq.current().id, repr(what).replace(" ", ""), file=ledger)
    return len(what)


class Patch(BaseModel):
    name: str = ""
    price: Decimal = Decimal(0)


class Point(NamedTuple):
    x: int
    y: int


@dataclass
class Order:
    id: UUID
    note: str = ""


@app.task
def part(patch: Patch, at: datetime, point: Point, ratio: float) -> Point:
    effect("part")
    return Point(1, 2)


@app.task
def listener():
    pass


@app.task
async def enqueued(owner):
    effect("enqueued", owner)


@app.task
def loops():
    ctx, messages = rtq.current(), [{"text": "x" * 3000}] * 8

    def outer(turn):
        return ctx.step("work", effect, "inner", turn)

    for turn in range(2):
        ctx.step("outer", outer, turn)
        ctx.step("work", effect, "after", turn)
        ctx.step("model", lambda _: effect("model", len(messages)), messages)
        messages.append({"text": turn})
        ctx.receive("go")


@app.task
def values():
    ctx = rtq.current()
    ctx.step("charge", lambda *_: effect("charge"), Order(UUID(int=1)), Patch(name="a"), {1, 2})
    at = datetime(2027, 1, 1, 0, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    subtask = ctx.spawn(part.prepare(Patch(name="Anna"), at, Point(3, 4), 1))
    ctx.step("place", lambda _: effect("place"), subtask.result())
    for turn in range(2):
        ctx.receive("go")
        ctx.step("next", effect, turn)


@app.task
def messages():
    ctx = rtq.current()
    try:
        ctx.step("primary", lambda: effect("primary") / 0)
    except rtq.StepFailed:
        ctx.step("fallback", effect, "fallback")
    app.get("listener").send("news")
    ctx.spend(1)
    for _ in range(2):
        ctx.receive("go")


@app.task
def enqueues():
    enqueued.enqueue(rtq.current().id)
    for _ in range(2):
        rtq.current().receive("go")


@app.task
async def branches():
    ctx = rtq.current()

    async def outer(n, turn):
        return await ctx.astep("inner", effect, n, turn)

    async def branch(n):
        for turn in range(2):
            await ctx.astep("outer", outer, n, turn)
            await (ctx.areceive("go") if n == 0 else asyncio.sleep(0))

    await asyncio.gather(*map(branch, range(3)))


async def respond(history, info):
    effect("model", turn := len(history) // 2)
    calls = [ToolCallPart(name, {"turn": turn}, f"{name}{turn}") for name in ("pay", "wait")]
    return ModelResponse(calls if turn < 2 else [TextPart("done")])


support = Agent(FunctionModel(respond), name="support", capabilities=[Durable()])


@support.tool_plain
async def pay(turn: int) -> int:
    return effect("pay", turn)


@support.tool_plain(metadata={"rtq": False})
async def wait(turn: int) -> str:
    return (await rtq.current().areceive("go")).name


@app.task
async def agent():
    return (await support.run("Pay twice.")).output
