"""Workers and clients of app.py, each with its own keys and store."""

import rtq
from tests.support.waiting import until

APP = "tests.values.app:app"


def client(fleet, *keys, blobs=None):
    return rtq.App(fleet.url, encryption_keys=list(keys), blobs=blobs)


def worker(fleet, *keys, blobs=None, args=()):
    env = {"APP_KEYS": " ".join(keys)} | ({"APP_BLOBS": blobs} if blobs else {})
    return fleet.worker("--concurrency", 2, *args, app=APP, env=env)


def waits_for(task, kind):
    return until(lambda: [wait for wait in task.info().waiting_on if wait.kind == kind])[0]
