"""A resume reads only what is new, whatever has happened to the task's steps meanwhile."""

import asyncio

import pytest

import rtq.testing
from rtq._connections import address
from rtq._connections.link import Link

TURN = 20_000


@pytest.fixture
def sandbox(app, server):
    sandbox = rtq.testing.Sandbox(app, check_replay=False)
    sandbox._link = Link(address.parse(server.url), "default")
    with sandbox:
        yield sandbox
    sandbox._link.close()


@pytest.fixture
def chat(app):
    @app.task
    def chat(turns):
        ctx, said = rtq.current(), []
        for turn in range(turns):
            reply = ctx.step("model", lambda: f"{ctx.attempt:>{TURN}}", key=turn)
            said.append([int(reply), ctx.receive("next").value])
        return said

    return chat


def test_twice_the_turns_read_twice_the_bytes(sandbox, server, chat):
    def bytes_read(turns):
        before, task = server.client.info()["total_net_output_bytes"], chat.enqueue(turns)
        for _ in range(turns):
            sandbox.drain()
            task.send("next")
        sandbox.drain()
        return server.client.info()["total_net_output_bytes"] - before

    assert bytes_read(30) < 2.5 * bytes_read(15)


def test_a_retry_from_a_step_is_seen(sandbox, chat):
    task = chat.enqueue(3)
    for value in "ab":
        task.send("next", value)
        sandbox.drain()
    task.cancel()
    task.retry(from_step="model")
    task.send("next", "c")
    sandbox.drain()
    assert task.result() == [[3, "a"], [3, "b"], [3, "c"]]


def test_steps_that_redis_has_lost_are_not_replayed_from_memory(sandbox, server, chat):
    task = chat.enqueue(4)
    task.send("next", "a")
    sandbox.drain()
    snapshot = {key: server.client.dump(key) for key in server.client.scan_iter()}
    for value in "xy":
        task.send("next", value)
        sandbox.drain()
    server.client.flushall()
    for key, dump in snapshot.items():
        server.client.restore(key, 0, dump)
    for value in "bcd":
        task.send("next", value)
    sandbox.drain()
    assert task.result() == [[1, "a"], [1, "b"], [2, "c"], [2, "d"]]


def test_a_replay_lets_the_event_loop_run(app, sandbox, monkeypatch):
    monkeypatch.setattr("rtq._replay.races._YIELD_SECONDS", 0)

    @app.task
    async def agent():
        ctx, turns = rtq.current(), []
        for n in range(20):
            await ctx.astep("work", int, n)
            asyncio.get_running_loop().call_soon(turns.append, n)
        count = len(turns)
        await ctx.asleep(60)
        return count

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert task.result() == 19
