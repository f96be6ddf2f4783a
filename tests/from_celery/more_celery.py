"""Tasks for the claims that the guide makes without code. See more_rtq.py."""

import os
import time

from tasks import app

from tests.from_celery.shop import note, wait_for_flag


@app.task(name="gated")
def gated(name):
    return wait_for_flag(name)


@app.task(name="collect")
def collect(results):
    return results


@app.task(name="poll", bind=True, max_retries=5)
def poll(self):
    note("poll", "job")
    raise self.retry(countdown=0)


@app.task(name="crash", acks_late=True)
def crash():
    note("crash", "now")
    os._exit(1)


@app.task(name="swallow", soft_time_limit=1)
def swallow():
    try:
        time.sleep(100)
    except Exception:
        return "carried on"
