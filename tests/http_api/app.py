"""Handlers for the API's tests."""

from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

import rtq
import rtq.http

app = rtq.App()


class Customer(BaseModel):
    id: int
    plan: Literal["free", "paid"] = "free"


@app.task(timeout="1m", budget=5)
def charge(customer: Customer, amount: Decimal, api_key: str = "sk-default-secret"):
    """Charge a customer."""
    return {"next_customer": customer.id + 1, "twice": amount * 2}


@app.task
def talk(topic: str = ""):
    """Emits each word that it is sent, until it is sent None."""
    ctx = rtq.current()
    print("printed", topic)
    while (word := ctx.receive("word").value) is not None:
        ctx.step("say", ctx.emit, word)
    return "bye"


@app.task
def refund(reason: str, password: str = ""):
    answer = rtq.current().ask(f"Refund{password}?", about={"amount": 5})
    if not answer:
        raise rtq.Fatal(f"refused {reason}")
    return answer.note


@app.task(keep=False)
def ping():
    pass


@app.task
async def await_callback():
    ctx = rtq.current()
    await ctx.astep("order", ctx.emit, await rtq.http.acallback_url(ctx.id, "done"))
    return (await ctx.areceive("done")).value


@app.task
def echo(text: str):
    ctx = rtq.current()
    ctx.emit(text)
    return [text, ctx.receive("more").value]
