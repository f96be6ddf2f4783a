"""Handlers that add one task, wait for the test to fill Redis, and add another."""

import asyncio
from contextlib import contextmanager

import rtq
from tests.support.handlers import note, wait_for

app = rtq.App()


@app.task(queue="unserved")
def leaf(number):
    pass


@contextmanager
def catching_errors():
    try:
        yield
    except Exception:
        note("caught")


def add_two(add):
    add(1)
    note("halfway")
    wait_for("go")
    with catching_errors():
        add(2)
    return "done"


@app.task
def spawner():
    return add_two(lambda number: rtq.current().spawn(leaf.prepare(number)))


@app.task
async def aspawner():
    await rtq.current().aspawn(leaf.prepare(1))
    note("halfway")
    await asyncio.to_thread(wait_for, "go")
    with catching_errors():
        await rtq.current().aspawn(leaf.prepare(2))
    return "done"


@app.task
def enqueuer():
    return add_two(leaf.enqueue)


@app.task
def enqueuer_in_a_step():
    return rtq.current().step("add", lambda: add_two(leaf.enqueue))


@app.task
def bulk_enqueuer():
    app.enqueue_many([leaf.prepare(bytes([number]) * 600_000) for number in range(12)])
    return "done"
