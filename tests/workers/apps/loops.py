"""An app that sets up its event loop in the way that $SETUP says."""

import asyncio
import atexit
import os
import sys
import threading

import rtq
from tests.support.handlers import aecho, app

made = None

match os.environ["SETUP"]:
    case "uvloop policy":
        import uvloop

        asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    case "uvloop loop":
        import uvloop

        asyncio.set_event_loop(made := uvloop.new_event_loop())
    case "own loop":
        asyncio.set_event_loop(made := asyncio.new_event_loop())
        if sys.version_info >= (3, 12):
            made.set_task_factory(asyncio.eager_task_factory)
    case "asyncio.run":
        asyncio.run(asyncio.sleep(0))
    case "loop in a thread":
        asyncio.set_event_loop(other := asyncio.new_event_loop())
        threading.Thread(target=other.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), other).result()


class Client:
    """Like many at module level, it tidies up late, on the loop that it first ran on."""

    loop = None

    def close(self):
        if self.loop:
            self.loop.call_soon(print)
            print("the client has closed")


atexit.register((client := Client()).close)


@app.task
async def use_the_loop(size):
    client.loop = loop = asyncio.get_running_loop()
    assert made in (None, loop)
    program = await asyncio.create_subprocess_exec("echo", "hi", stdout=asyncio.subprocess.PIPE)
    output, _ = await program.communicate()
    await rtq.current().acheckpoint("x" * size)
    await asyncio.to_thread(rtq.current().checkpoint, "x" * size)
    await aecho.aenqueue()
    return [type(loop).__module__.partition(".")[0], output]


@app.task(mode="process")
async def use_the_loop_alone(size):
    return await use_the_loop(size)
