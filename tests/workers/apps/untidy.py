"""Handlers that leave something in their process."""

import asyncio
import contextvars
import decimal
import io
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.handlers import app, note

hoarded = []


@app.task
def hoard(mebibytes):
    hoarded.append(b"x" * (mebibytes << 20))
    return os.getpid()


@app.task
async def ahoard(mebibytes):
    return hoard(mebibytes)


user = contextvars.ContextVar("user")
user.set("nobody")
decimal.getcontext().prec = 20
signal.signal(signal.SIGUSR1, print)
threads = ThreadPoolExecutor(1)


def surroundings():
    umask = os.umask(0)
    os.umask(umask)
    return {
        "pid": os.getpid(),
        "user": user.get(),
        "user in a pool": threads.submit(user.get, "nobody").result(),
        "precision": decimal.getcontext().prec,
        "folder": os.getcwd(),
        "umask": umask,
        "environment": [os.environ.get(name) for name in ("NEW", "PATH", "RTQ_URL")],
        "inherited": subprocess.check_output("echo $NEW$RTQ_URL", shell=True),
        "zone": time.tzname[0],
        "handlers": [repr(signal.getsignal(each)) for each in (signal.SIGUSR1, signal.SIGALRM)],
        "alarm": signal.alarm(0),
        "socket timeout": socket.getdefaulttimeout(),
        "logs": logging.getLogger().isEnabledFor(logging.ERROR),
        "stdout": id(sys.stdout),
        "loop": id(asyncio.get_event_loop()),
    }


def disturb():
    user.set("ada")
    threads.submit(user.set, "ada").result()
    decimal.getcontext().prec = 3
    os.chdir("/")
    os.umask(0o777)
    os.environ.update(NEW="new", PATH="", TZ="EST5")
    del os.environ["RTQ_URL"]
    time.tzset()
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, print)
    signal.alarm(600)
    socket.setdefaulttimeout(0.1)
    logging.disable()
    sys.stdout = io.StringIO()
    if not asyncio._get_running_loop():
        asyncio.run(asyncio.sleep(0))


app.task(surroundings)
app.task(disturb)


@app.task
async def asurroundings():
    return surroundings()


@app.task
async def adisturb():
    disturb()


@app.task
def import_late():
    import tests.workers.apps.sets_up_on_import  # noqa: F401

    return os.environ.get("SET_ON_IMPORT")


@app.task(mode="process")
async def fail_with_a_big_local():
    big = b"x" * (30 << 20)
    note("start")
    await asyncio.sleep(0)
    raise ValueError(len(big))


@app.task
def fail_plainly_with_a_big_local():
    big = b"x" * (30 << 20)
    note("start")
    raise ValueError(len(big))


@app.task
async def afail_with_a_big_local():
    await fail_with_a_big_local()


logging.getLogger("early").addHandler(logging.StreamHandler())


@app.task
def log_through_own_handlers():
    logging.getLogger("late").addHandler(logging.StreamHandler(sys.stdout))
    for name in ("early.child", "late", "plain"):
        logging.getLogger(name).warning("said by %s", name)
