"""The app of the runbooks. It notes each effect in a file, with the step's idempotency key."""

import os
import time
from pathlib import Path

import rtq

app = rtq.App()
app.resource("card", budget="1000/month")
LEDGER = Path(os.environ["LEDGER"])


def effect(what, *, until=None):
    ctx = rtq.current()
    with LEDGER.open("a") as ledger:
        print("effect", ctx.id, what, ctx.idempotency_key, file=ledger)
    while until and not LEDGER.with_name(until).exists():
        time.sleep(0.02)


@app.task
def release(booking):
    rtq.current().step("release", effect, "release")


@app.task
def note(text=""):
    rtq.current().step("note", effect, "note")


@app.task
def order(document):
    ctx = rtq.current()
    print(document[:20])
    ctx.step("book", effect, "book", undo=release)
    ctx.receive("go")
    ctx.step("pay", effect, "pay", once=True, cost=10, needs=["card"])
    ctx.spawn(note.using(id=f"{ctx.id}-receipt").prepare()).result()
    return document


@app.task
def trip():
    ctx = rtq.current()
    for what in "flight", "hotel":
        ctx.step(what, effect, what, undo=release.using(delay="1d"))
    raise rtq.Fatal("no visa")


@app.task
def refund():
    rtq.current().step("refund", effect, "refund")


@app.task(on_failure=refund)
def shipment():
    rtq.current().step("ship", effect, "ship")


@app.task(on_failure=refund)
def basket():
    ctx = rtq.current()
    ctx.step("book", effect, "book", undo=release)
    ctx.spawn(order.using(id="kid").prepare("")).result()
    ctx.receive("delivered")


@app.task
def transfer():
    ctx = rtq.current()
    ctx.step("send", lambda: effect("send", until="sent"), once=True)
    ctx.step("confirm", effect, "confirm")


@app.task
def broken(text=""):
    rtq.current().step("first", effect, "first")
    if not LEDGER.with_name("fixed").exists():
        raise rtq.Fatal(f"cannot handle {text}")
