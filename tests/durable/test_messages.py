"""Outside a step, a send or an enqueue before a wait takes effect once."""

import asyncio
import itertools
from contextlib import suppress

import pytest

import rtq


@pytest.fixture
def inbox(app):
    @app.task
    def inbox():
        found = []
        with suppress(rtq.WaitTimeout):
            while True:
                found.append(rtq.current().receive("ship", "audit", timeout="1d").name)
        return found

    return inbox.enqueue()


@pytest.fixture
def other(app):
    return app.task(name="other")(lambda *args: args[0] if args else None)


def test_a_send_that_a_deploy_adds_is_not_taken_for_an_old_one(app, sandbox, inbox):
    names = ["ship"]

    @app.task
    def agent():
        for name in names:
            inbox.send(name)
        rtq.current().sleep(60)
        rtq.current().sleep(60)

    agent.enqueue()
    sandbox.drain()
    names.insert(0, "audit")
    sandbox.drain(skip_waits=True)
    assert inbox.result() == ["ship", "audit"]


def test_an_enqueue_happens_once_and_keeps_its_id(app, sandbox, other):
    clock, ids = itertools.count(), set()

    @app.task(tenant="acme", headers={"request": "r-1"})
    def agent():
        first = other.prepare(next(clock))
        ids.add(app.enqueue_many([first])[0].id)
        for _ in range(3):
            rtq.current().sleep(60)
        other.using(after=first, tenant="own").enqueue()

    agent.enqueue()
    sandbox.drain(skip_waits=True)
    first, second = sorted(app.list(name="other"), key=lambda info: len(info.parents))
    assert (ids, first.tenant, first.headers) == ({first.id}, "acme", {"request": "r-1"})
    assert (second.parents, second.tenant) == ([first.id], "own")


def test_concurrent_branches_each_get_their_own_task(app, sandbox, other):
    async def branch(ctx, n):
        await asyncio.sleep(0.01 * (n if ctx.attempt == 1 else 2 - n))
        task = await other.aenqueue(n)
        await both.wait()
        await ctx.asleep(60, name=str(n))
        return (await task.ainfo()).args[0]

    @app.task
    async def agent():
        nonlocal both
        both = asyncio.Barrier(3)
        return await asyncio.gather(*(branch(rtq.current(), n) for n in range(3)))

    both, task = None, agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.result(), len(list(app.list(name="other")))) == ([0, 1, 2], 3)


def test_an_id_keeps_an_enqueue_from_being_taken_for_another(app, sandbox, other):
    rows = [1]

    @app.task
    def agent():
        while rows:
            other.using(id=f"row-{rows[0]}").enqueue(rows.pop())
        rtq.current().sleep(60)

    agent.enqueue()
    sandbox.drain()
    rows.append(2)
    sandbox.drain(skip_waits=True)
    assert sorted(info.id for info in app.list(name="other")) == ["row-1", "row-2"]


def test_a_crash_after_a_wait_that_ended_at_once_repeats_nothing(app, sandbox, other):
    @app.task(backoff=0)
    def agent():
        other.enqueue()
        rtq.current().receive("go")

    agent.enqueue().send("go")
    sandbox.lose_worker(after_steps=1)
    sandbox.drain()
    assert len(list(app.list(name="other"))) == 1


def test_an_enqueue_in_finally_waits_for_the_real_end(app, sandbox, other):
    @app.task
    def agent():
        try:
            rtq.current().sleep(60)
        finally:
            other.enqueue()

    agent.enqueue()
    sandbox.drain()
    assert list(app.list(name="other")) == []
    sandbox.drain(skip_waits=True)
    assert len(list(app.list(name="other"))) == 1
