"""Handlers that set work going beside themselves."""

import asyncio
import multiprocessing.pool
import os
import queue
import socketserver
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import copy_context

import anyio

import rtq
from tests.support.handlers import LEDGER, app, is_up, note, wait_for

threads = ThreadPoolExecutor(4)
lazy = {}


def once(make):
    return lazy.get(make) or lazy.setdefault(make, make())


def mark(what, task):
    with LEDGER.open("a") as ledger:
        ledger.write(f"work {task} {what}\n")


def work(task, seconds=0.6):
    mark("begin", task)
    time.sleep(seconds)
    mark("end", task)


async def awork(task):
    mark("begin", task)
    try:
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0.1)
        mark("end", task)


def nested(task):
    threads.submit(work, task)


def set_going(where, task):
    match where:
        case "thread":
            threading.Thread(target=work, args=[task], daemon=True).start()
        case "executor":
            threads.submit(work, task)
        case "nested":
            threads.submit(nested, task)
        case "processes":
            once(ProcessPoolExecutor).submit(work, task)
        case "library":
            threading.Thread(target=copy_context().run, args=[work, task]).start()
        case "multiprocessing":
            once(multiprocessing.pool.ThreadPool).apply_async(work, [task])


def has_begun(task, times):
    return LEDGER.exists() and LEDGER.read_text().count(f"work {task} begin") >= times


@app.task
def raise_beside(where):
    ctx = rtq.current()
    note("start")
    set_going(where, ctx.id)
    while not has_begun(ctx.id, ctx.attempt):
        time.sleep(0.01)
    raise ValueError


@app.task
async def araise_beside(where):
    ctx = rtq.current()

    async def fail():
        while not has_begun(ctx.id, ctx.attempt):
            await asyncio.sleep(0.01)
        raise ValueError

    set_going(where, ctx.id)
    await (asyncio.gather(awork(ctx.id), fail()) if where == "gather" else fail())


@app.task
async def save_behind_a_shield(as_task):
    async def save():
        note("start")
        while not is_up("go"):
            await asyncio.sleep(0.01)
        note("saved")

    try:
        await asyncio.shield(asyncio.create_task(save()) if as_task else save())
    finally:
        asyncio.get_running_loop().call_later(0.1, (LEDGER.parent / "go").touch)


@app.task
async def raise_beside_a_slow_clean_up():
    async def linger():
        try:
            await asyncio.sleep(600)
        finally:
            note("cleaning")
            await asyncio.sleep(1.5)

    task = asyncio.create_task(linger())
    await asyncio.sleep(0)
    raise ValueError(task.get_name())


def in_thread(library, function, *args):
    if library == "starlette":
        from starlette.concurrency import run_in_threadpool

        return run_in_threadpool(function, *args)
    if library == "asgiref":
        from asgiref.sync import sync_to_async

        return sync_to_async(function)(*args)
    return asyncio.to_thread(function, *args)


@app.task
async def work_in(library, seconds):
    note("start")
    await in_thread(library, work, rtq.current().id, seconds)


@app.task
async def meet_in(library, parties):
    barrier = lazy.setdefault("barrier", threading.Barrier(parties))
    await in_thread(library, barrier.wait)


@app.task
async def wait_in_a_pool(flag):
    note("start")
    await asyncio.get_running_loop().run_in_executor(threads, wait_for, flag)


@app.task
async def fill_the_default_pool():
    calls = [asyncio.to_thread(wait_for, "go") for _ in range(100)]
    asyncio.get_running_loop().call_soon(note, "start")
    await asyncio.gather(*calls)


async def read_pid(how):
    script = "sleep 600 & echo $!; wait"
    if how == "asyncio":
        program = await asyncio.create_subprocess_shell(script, stdout=subprocess.PIPE)
        return program, await program.stdout.readline()
    program = subprocess.Popen(script, shell=True, stdout=subprocess.PIPE)
    return program, program.stdout.readline()


@app.task
async def start_a_program_and_raise(how):
    _, pid = await read_pid(how)
    note("spawned", int(pid))
    raise ValueError


@app.task
def orphan_a_program_and_raise():
    pid = subprocess.check_output("sleep 600 > /dev/null & echo $!", shell=True)
    note("spawned", int(pid))
    raise ValueError


@app.task
async def aorphan_a_program_and_raise():
    orphan_a_program_and_raise()


@app.task
def keep_a_program():
    lazy["kept"] = subprocess.Popen(["sleep", "600"])
    return os.getpid()


@app.task
async def use_a_shared_program(then):
    if "program" not in lazy:
        lazy["program"], _ = await read_pid("asyncio")
    note("start")
    while not is_up(then) and lazy["program"].returncode is None:
        await asyncio.sleep(0.01)
    if then == "raise" or lazy["program"].returncode is not None:
        raise ValueError


def start_library_helpers():
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    threading.Thread(target=asyncio.new_event_loop().run_forever, daemon=True).start()
    server = socketserver.TCPServer(("127.0.0.1", 0), socketserver.BaseRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    threads.submit(abs, 1).result()
    return BatchSpanProcessor(ConsoleSpanExporter())


@app.task
def raise_among_helpers():
    once(start_library_helpers)
    note("start")
    raise ValueError


@app.task
async def araise_among_helpers():
    await in_thread("starlette", abs, 1)
    raise_among_helpers()


@app.task
async def keep_a_librarys_task(ending):
    lazy.setdefault("keep-alive", asyncio.create_task(anyio.sleep_forever()))
    note("start")
    if ending == "raise":
        raise ValueError
    await rtq.current().areceive("go")


def start_own_helper():
    threading.Thread(target=lambda: queue.Queue().get(), daemon=True).start()
    return True


def use_helpers():
    once(start_own_helper)
    for pool in (threads, once(ProcessPoolExecutor)):
        pool.submit(abs, 1).result()
    note("start")


@app.task
def use_helpers_and_wait():
    use_helpers()
    rtq.current().receive("go")


@app.task
async def ause_helpers_and_wait():
    use_helpers()
    await rtq.current().areceive("go")


@app.task
def use_joblib(then):
    from joblib import Parallel, delayed

    Parallel(n_jobs=2)(delayed(abs)(n) for n in range(2))
    note("start")
    wait_for(then)
    raise ValueError


def work_until_told(task):
    wait_for("go")
    mark("end", task)


@app.task
def complete_and_leave(where):
    if where == "executor":
        threads.submit(work_until_told, rtq.current().id)
    else:
        threading.Thread(target=work_until_told, args=[rtq.current().id]).start()
    return os.getpid()


@app.task
async def acomplete_and_leave(where):
    return complete_and_leave(where)
