"""More handlers for tests' workers: ones that leave something behind in their process."""

import asyncio
import multiprocessing
import os
import subprocess
import sys
import threading
import time

import rtq
from tests.support.handlers import app, is_up, note, wait_for

if is_up("hang on import"):
    wait_for("go")


@app.task
async def exit_in_a_subtask():
    async def leave():
        sys.exit(2)

    await asyncio.gather(leave())


@app.task
def leave_a_thread():
    def late():
        wait_for("late")
        try:
            rtq.current().spend(100)
        except rtq.InvalidState as error:
            print(error)

    threading.Thread(target=late, daemon=True).start()


@app.task
def spend_in_a_fork():
    ctx = rtq.current()
    ctx.spend(1)
    child = multiprocessing.get_context("fork").Process(target=ctx.spend, args=[1])
    child.start()
    child.join()
    ctx.spend(1)
    return child.exitcode


def fork_and_exit():
    if (pid := os.fork()) == 0:
        sys.exit(3)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


app.task(fork_and_exit)


@app.task
async def afork_and_exit():
    return fork_and_exit()


@app.task
async def hang_in_a_thread():
    note("start")
    await asyncio.to_thread(time.sleep, 600)


@app.task
async def hang_in_a_program():
    program = await asyncio.create_subprocess_exec("sleep", "600")
    note("spawned", program.pid)
    await program.wait()


@app.task
def spawn_and_raise():
    note("spawned", subprocess.Popen(["sleep", "600"], process_group=0).pid)
    raise ValueError


@app.task
def make_a_mess():
    os.chdir("/")


@app.task
def close_stdout():
    sys.stdout.close()


@app.task
def look_around():
    print("hello")
    return os.getcwd()


@app.task(mode="process")
async def count_on_the_loop():
    loop = asyncio.get_running_loop()
    loop.count = getattr(loop, "count", 0) + 1
    return loop.count


class Later(rtq.Defer):
    def __init__(self):
        pass


@app.task
async def defer_oddly():
    raise Later


@app.task
async def wait_without_await():
    return app.get(rtq.current().id).result()


@app.task
async def finish_after(flag):
    note("start")
    while not is_up(flag):
        await asyncio.sleep(0)


@app.task
async def raise_flag_and_block(flag, path):
    await asyncio.sleep(0.05)
    open(os.path.join(path, flag), "w").close()
    await asyncio.sleep(0)
    time.sleep(600)


@app.task
def flood_stderr():
    note("start")
    while True:
        print("x" * 1000, file=sys.stderr)
