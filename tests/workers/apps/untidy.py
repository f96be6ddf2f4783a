"""Handlers that leave something in their process."""

import asyncio
import contextvars
import decimal
import functools
import inspect
import io
import logging
import logging.handlers
import os
import queue
import signal
import socket
import subprocess
import sys

import rtq
from tests.support.handlers import app, note

STDLIB = sys.stdlib_module_names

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


def surroundings():
    return {
        "pid": os.getpid(),
        "user": user.get(),
        "precision": decimal.getcontext().prec,
        "folder": os.getcwd(),
        "alarm": signal.alarm(0),
        "stdout": id(sys.stdout),
        "loop": id(asyncio.get_event_loop()),
    }


def disturb():
    user.set("ada")
    decimal.getcontext().prec = 3
    os.chdir("/")
    signal.alarm(600)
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
def rewrap_stdout(how):
    note("start")
    buffer = sys.stdout.detach() if how == "detach" else sys.stdout.buffer
    sys.stdout = io.TextIOWrapper(buffer, encoding="utf-8")
    print("é")


@functools.cache
def setup():
    os.environ["API_KEY"] = "secret"
    socket.setdefaulttimeout(30)


@app.task
def use_setup():
    setup()
    inherited = subprocess.check_output("echo $API_KEY", shell=True, text=True).strip()
    return [os.getpid(), os.getenv("API_KEY"), inherited, socket.getdefaulttimeout()]


@app.task
async def ause_setup():
    return use_setup()


@app.task
def replaced_functions():
    """The functions of other modules, and of their classes, that are now rtq's."""
    modules = [each for name, each in sys.modules.items() if name.partition(".")[0] in STDLIB]
    classes = [each for m in modules for each in vars(m).values() if isinstance(each, type)]
    loop = asyncio.get_event_loop()
    owners = [*modules, *classes, loop, *map(type, sys.meta_path)]
    values = [(name, each) for owner in owners for name, each in vars(owner).items()]
    functions = [(name, each) for name, each in values if inspect.isfunction(each)]
    assert len(functions) > 1000
    return [
        name
        for name, each in functions
        if each.__code__.co_filename.startswith(os.path.dirname(rtq.__file__))
        and each is not loop.get_task_factory()
    ]


@app.task
async def areplaced_functions():
    return replaced_functions()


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
