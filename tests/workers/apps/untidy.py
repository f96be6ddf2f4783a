"""Handlers that leave something in their process."""

import asyncio
import contextvars
import decimal
import io
import logging
import logging.handlers
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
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
    found = [user.get(), decimal.getcontext().prec]
    user.set("ada")
    decimal.getcontext().prec = 3
    from tests.workers.apps.sets_up_on_import import setting

    return [*found, os.getenv("SET_ON_IMPORT"), setting.get(None), decimal.getcontext().rounding]


@app.task
async def aimport_late():
    return import_late()


tokens = queue.Queue()


def keep_the_token_fresh():
    while True:
        os.environ["TOKEN"] = tokens.get()
        tokens.task_done()


threading.Thread(target=keep_the_token_fresh, daemon=True).start()


@app.task
def rotate_the_token(token):
    old = os.getenv("TOKEN")
    tokens.put(token)
    tokens.join()
    return old


@app.task
def ask_pools_in_turn(names):
    def ask(name):
        with ThreadPoolExecutor(1, initializer=user.set, initargs=[name]) as pool:
            return pool.submit(user.get).result()

    return list(map(ask, names))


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
records = queue.Queue()
logging.getLogger("queued").addHandler(logging.handlers.QueueHandler(records))
logging.handlers.QueueListener(records, logging.StreamHandler()).start()
if log_file := os.getenv("LOG_FILE"):
    logging.basicConfig(filename=log_file)


@app.task
def log_through_own_handlers():
    logging.getLogger("late").addHandler(logging.StreamHandler(sys.stdout))
    for name in ("early.child", "late", "queued", "plain"):
        logging.getLogger(name).warning("said by %s", name)
    records.join()
