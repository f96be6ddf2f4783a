"""An app that releases 1.1 and 2.0 both run. It notes each effect in a file."""

import os
import time
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import rtq

app = rtq.App()
LEDGER = Path(os.environ["LEDGER"])


def effect(what):
    with LEDGER.open("a") as ledger:
        print("effect", rtq.current().id, what, file=ledger)


@app.task
def note():
    effect("note")


app.schedule("beat", note.prepare(), every="1s")


@app.task
def order():
    ctx = rtq.current()
    for what in "book", "pay", "ship":
        ctx.step(what, effect, what)
        ctx.receive("go")


@app.task
def meeting():
    def plan():
        effect("plan")
        return datetime(2027, 1, 4, 9, tzinfo=ZoneInfo("Europe/Berlin"))

    rtq.current().step("plan", plan)
    rtq.current().receive("go")


@app.task
def nested():
    def outer():
        rtq.current().step("inner", effect, "inner")
        while not LEDGER.with_name("fixed").exists():
            time.sleep(0.02)

    rtq.current().step("outer", outer)


@app.task
def broken():
    rtq.current().step("first", effect, "first")
    if not LEDGER.with_name("fixed").exists():
        raise rtq.Fatal("not yet")
