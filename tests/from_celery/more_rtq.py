"""Handlers for the claims that the guide makes without code. See more_celery.py."""

import os
import time

from tasks import app

import rtq
from tests.from_celery.shop import note, wait_for_flag


@app.task
def gated(name):
    return wait_for_flag(name)


@app.task
async def double(number: int):
    return 2 * rtq.current().kwargs["number"]


@app.task
def collect():
    return [parent.result for parent in rtq.current().parents.values()]


@app.task(max_deferrals=5)
def poll():
    note("poll", "job")
    raise rtq.Defer(0)


@app.task(max_failures=3, backoff=0)
def crash():
    note("crash", "now")
    os._exit(1)


@app.task(timeout=1, kill_after=30)
def swallow():
    try:
        time.sleep(100)
    except Exception:
        note("caught", "Exception")
    except BaseException:
        return "carried on"


@app.task
def swallow_in_a_step():
    try:
        rtq.current().step("slow", lambda: time.sleep(100), timeout=0.1)
    except rtq.StepFailed:
        return "carried on"
