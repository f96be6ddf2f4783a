"""Handlers that a worker of this release publishes, for the CLI of release 1.1 to use."""

from decimal import Decimal
from enum import StrEnum

import rtq

app = rtq.App()
app.resource("api", trips_on=ConnectionError, threshold=1)


class Year(StrEnum):
    FIRST = "2027"


@app.task(kill_after="5s", expires="1d", headers={"team": "a"})
def label(code: str, count: int, price: Decimal, year: Year, *more: str, note: str | None = None):
    return repr((code, count, price, year, more, note))


@app.task(needs="api")
def unreachable():
    raise ConnectionError


@app.task(max_failures=1)
def broken():
    raise ValueError


@app.task
def asks():
    ctx = rtq.current()
    ctx.step("draft", int)
    return [ctx.ask(question).note for question in ("First?", "Second?", "Third?")]


app.schedule("nightly", broken.prepare(), cron="0 3 29 2 *")
