"""An app whose keys and store are in its code, so that its worker's own process must be told."""

import asyncio
import logging
import os
import signal

import rtq
from tests.values.stores import noise

app = rtq.App(
    blobs=os.environ.get("APP_BLOBS"),
    encryption_keys=os.environ["APP_KEYS"].split() if "APP_KEYS" in os.environ else None,
)


def note(*words):
    with open(os.environ["LEDGER"], "a") as ledger:
        print(*words, file=ledger)


def planted(word, size=0):
    """Text to search for. Only the noise keeps a large value from being compressed."""
    return [f"planted-{word}", noise(size)] if size else f"planted-{word}"


def fail(word):
    raise ValueError(planted(word))


def probe():
    fail("probe")


app.resource("service", probe=probe, cooldown="100ms")
app.schedule("in-code", app.handler("echo").prepare(planted("schedule")), every="1h")


@app.task
def echo(value):
    return value


@app.task
def take(value):
    return None


@app.task(backoff=0)
def everything(argument, size):
    ctx = rtq.current()
    ctx.checkpoint(planted("checkpoint", size))
    if ctx.attempt == 1:
        fail("error")
    print(planted("print"))
    logging.getLogger("app").warning(planted("log"))
    ctx.emit(planted("emit", size))
    ctx.emit(planted("token"))
    stepped = ctx.step("step", lambda: planted("step", size), undo=take)
    try:
        ctx.step("failing", lambda: fail("step-error"), max_failures=2, backoff=0)
    except rtq.StepFailed as failed:
        error = failed.error
    child = ctx.spawn(echo.prepare(planted("spawn", size))).result()
    signalled = ctx.receive("go").value
    ctx.progress(planted("progress"))
    answer = ctx.ask(planted("question"), about=planted("about", size))
    ctx.then(echo.using(id=f"{ctx.id}-next").prepare(planted("follow-up", size)))
    ctx.sequence.save(planted("state", size))
    return [argument, stepped, error, child, signalled, answer.note, ctx.handoff.checkpoint]


@app.task
def read_state():
    sequence = rtq.current().sequence
    return [sequence.state, [each.args for each in sequence.missed]]


@app.task(max_failures=1)
def broken(kind, value=None):
    raise {"value": ValueError, "key": KeyError}[kind](planted(kind))


@app.task
def diverge():
    ctx = rtq.current()
    ctx.ask(planted("first-question"), timeout="1h")
    ctx.step("s", str, planted(f"argument-{ctx.attempt}"))
    ctx.receive("go")


@app.task(needs=["service"])
def meet_outage():
    raise rtq.Outage("service", retry_after="1h") from ValueError(planted("outage"))


def raising(error):
    raise error


app.resource("flaky", trips_on=ConnectionError, cooldown="1h")


@app.task(max_failures=1, budget=1)
def end_a_try(how):
    """Each of these ends a step's try in another way."""
    error, options = {
        "outage": (ConnectionError(planted("try-outage")), {"needs": ["flaky"]}),
        "backoff": (ValueError(planted("try-backoff")), {"max_failures": 2, "backoff": "1h"}),
        "once": (ValueError(planted("try-once")), {"once": True, "cost": 0.1}),
        "fatal": (rtq.Fatal(planted("try-fatal")), {"timeout": "1h"}),
    }[how]
    rtq.current().step("try", lambda _: raising(error), planted("try-argument"), **options)


def tool(number, size):
    note("tool", rtq.current().id, number)
    return noise(size, number)


@app.task(backoff=0)
def agent(steps, size, die_at=None):
    """Returns whether every step gave its own bytes."""
    ctx, results = rtq.current(), []
    ctx.emit("begun")
    for number in range(steps):
        if number == die_at and ctx.attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        results.append(ctx.step("tool", tool, number, size) == noise(size, number))
    ctx.receive("go")
    ctx.emit("resumed")
    return all(results)


@app.task(mode="async")
async def store_one(size):
    ctx = rtq.current()
    note("start", ctx.id, ctx.attempt, os.getpid())
    return len(await ctx.astep("tool", tool, 0, size))


@app.task(mode="async")
async def tick(until_file):
    note("start", rtq.current().id, 1, os.getpid())
    while not os.path.exists(until_file):
        await asyncio.sleep(0.01)
        note("tick", rtq.current().id)
