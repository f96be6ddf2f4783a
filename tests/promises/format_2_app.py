"""The app whose tasks format-2.json holds."""

import enum
import os
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

import rtq

app = rtq.App()
app.resource("llm", concurrency=8, rate="1000/h")
app.resource("tenant:*", budget="50/day")


class Depth(enum.Enum):
    DEEP = "deep"


@dataclass
class Finding:
    topic: UUID
    price: Decimal


def paid(what):
    with open(os.environ["LEDGER"], "a") as ledger:
        print("paid", rtq.current().id, what, file=ledger)


def look_up(topic: UUID) -> Finding:
    paid("look_up")
    return Finding(topic, Decimal("0.10"))


def refuse():
    paid("refuse")
    raise PermissionError("no access")


@app.task(needs={"llm": 2}, backoff=0)
def investigate(topic: UUID) -> Finding:
    return rtq.current().step("look up", look_up, topic, cost=lambda found: found.price)


@app.task(backoff=0)
def agent(topics: list[UUID], depth: Depth):
    ctx = rtq.current()
    try:
        ctx.step("private notes", refuse)
    except rtq.StepFailed as failure:
        print(failure.error)
    subtasks = [ctx.spawn(investigate.prepare(topic)) for topic in topics]
    ctx.wait_for(subtasks)
    total = sum(each.result().price for each in subtasks)
    ctx.emit({"total": str(total)})
    ctx.spend(1)
    signals = [ctx.receive("go").value, ctx.receive("more", timeout="30d").value]
    ctx.sleep("1h", name="nap")
    answer = ctx.ask("Publish?")
    ctx.step("publish", paid, "publish")
    return [depth.name, str(total), signals, answer.note, ctx.headers, ctx.tenant]


@app.task
def report():
    return [parent.error for parent in rtq.current().parents.values()]


@app.task(max_failures=1, on_failure=report)
def fail():
    raise LookupError("gone")


app.schedule("hourly", report.prepare(), every="1h")
