"""A budget is a cap. `calls` counts what was really paid for."""

import asyncio
import contextlib
import shlex
from decimal import Decimal

import pytest

import rtq
import rtq.testing
from rtq._connections import address
from rtq._connections.link import Link
from tests.support import writes
from tests.support.rig import waits


def total(app):
    return sum(row.spent for row in app.usage())


@pytest.fixture
def pay(calls):
    """An async step's function, during which other branches run."""

    async def pay(value=None):
        calls(value)
        await asyncio.sleep(0.01)
        return value

    return pay


def orchestrator(app, calls, count, **options):
    @app.task(name="part")
    def part(n):
        rtq.current().step("call", calls, n, cost=1)

    @app.task(name="lead", **options)
    def lead():
        for each in [rtq.current().spawn(part.prepare(n)) for n in range(count)]:
            each.result()

    return lead


def test_subtasks_share_their_spawners_budget(app, sandbox, calls):
    task = orchestrator(app, calls, 20, budget=5).enqueue()
    sandbox.drain()
    assert (len(calls), task.info().spent, total(app), task.info().state) == (5, 5, 5, "failed")


def test_concurrent_steps_stop_at_the_budget_and_all_are_recorded(app, sandbox, calls, pay):
    @app.task(name="agent", budget=10)
    async def agent():
        await asyncio.gather(*(rtq.current().astep("call", pay, n, cost=1) for n in range(40)))

    task = agent.enqueue()
    sandbox.drain()
    assert (len(calls), task.info().spent, task.info().reason) == (10, 10, "budget_exceeded")
    assert len([step for step in task.steps() if step.ended_at]) == 10
    task.retry()
    sandbox.drain()
    assert len(calls) == 10
    task.retry(budget=40)
    sandbox.drain()
    assert (sorted(calls), task.info().state, total(app)) == (list(range(40)), "completed", 40)


def test_what_why_advises_pays_for_each_step_once(app, calls, cli, server):
    sandbox = rtq.testing.Sandbox(app)
    sandbox._link = Link(address.parse(server.url), "default")
    with sandbox:
        task = orchestrator(app, calls, 9, budget=3).using(id="lead").enqueue()
        for paid in (3, 6):
            sandbox.drain()
            said = cli("why", "lead").output
            assert (len(calls), f"{paid} spent of {paid}" in said) == (paid, True)
            cli(*shlex.split(said.partition("Next: rtq ")[2]), "--yes")
        sandbox.drain()
        assert (sorted(calls), task.info().state) == (list(range(9)), "completed")
        assert {each.budget for each in app.list()} == {12, None}


def test_a_resources_budget_covers_subtasks_which_wait_for_room(app, sandbox, calls):
    app.resource("tenant:*", budget="5/day")
    lead = orchestrator(app, calls, 4).using(tenant="acme", needs=["tenant:acme"])
    app.enqueue_many(lead.prepare() for _ in range(3))
    sandbox.drain()
    assert (len(calls), app.counts()["failed"]) == (5, 0)
    assert app.usage(by="resource") == [rtq.UsageRow(resource="tenant:acme", spent=Decimal(5))]
    sandbox.advance("25h")
    sandbox.drain()
    assert len(calls) == 10
    app.set_limits("tenant:acme", budget="7/day")
    sandbox.drain()
    assert (len(calls), app.counts()["pending"], app.counts()["failed"]) == (12, 0, 0)


def test_a_looping_agent_waits_month_after_month_uncharged(app, sandbox, calls, go_to):
    app.resource("llm", budget="2/month")
    go_to(sandbox._link, 2096, 1, 20)

    @app.task(name="agent", max_deferrals=1)
    def agent():
        for turn in range(7):
            rtq.current().step("call", calls, turn, cost=1, needs=["llm"])

    task = agent.enqueue()
    for month in (2, 3, 4):
        sandbox.drain()
        assert (len(calls), waits(task)) == (2 * (month - 1), [("budget", "llm")])
        go_to(sandbox._link, 2096, month, 1, 0, 1)
    sandbox.drain()
    assert (task.info().state, task.info().deferrals) == ("completed", 0)


def test_a_dear_step_does_not_hold_up_a_cheap_one(app, sandbox, calls):
    app.resource("llm", budget="0/day")
    job = app.task(name="job", needs=["llm"])(lambda n: rtq.current().step("s", calls, n, cost=n))
    dear, _ = job.enqueue(10), job.enqueue(1)
    sandbox.drain()
    app.set_limits("llm", budget="5/day")
    sandbox.drain()
    assert (calls, waits(dear)) == ([1], [("budget", "llm")])


@pytest.mark.parametrize("options", [{}, {"max_failures": 25, "backoff": 0}])
def test_a_step_that_raises_is_charged(app, sandbox, calls, options):
    def call_and_parse():
        raise ValueError(calls())

    @app.task(name="agent", budget=3)
    def agent():
        for _ in range(25):
            with contextlib.suppress(rtq.StepFailed):
                rtq.current().step("ask", call_and_parse, cost=1, **options)

    task = agent.enqueue()
    sandbox.drain()
    assert (len(calls), task.info().spent, task.info().reason) == (3, 3, "budget_exceeded")


@pytest.mark.parametrize(("error", "spent"), [(ValueError(), 1), (rtq.Outage("llm"), 0)])
def test_an_error_that_escapes_is_charged_unless_it_is_an_outage(app, sandbox, error, spent):
    def call():
        raise error

    handler = app.task(name="agent", needs=["llm"])(lambda: rtq.current().step("s", call, cost=1))
    task = handler.enqueue()
    sandbox.drain()
    assert (task.info().spent, total(app)) == (spent, spent)


def test_a_step_that_loses_a_race_is_charged(app, sandbox):
    @app.task(name="agent", budget=5)
    async def agent():
        ctx = rtq.current()
        slow = asyncio.create_task(ctx.astep("slow", asyncio.sleep, 60, cost=2))
        await ctx.astep("fast", asyncio.sleep, 0.01)
        slow.cancel()
        await asyncio.wait([slow])
        await ctx.astep("next", int, cost=3)

    task = agent.enqueue()
    sandbox.drain()
    assert (task.info().state, task.info().spent) == ("completed", 5)


def test_a_cost_function_reserves_a_tenth_and_then_its_last_cost(app, sandbox, calls):
    running, peaks = [], []

    async def pay(n):
        running.append(calls(n))
        peaks.append(len(running))
        await asyncio.sleep(0.2)
        running.remove(n)

    @app.task(name="agent", budget=100)
    async def agent():
        ctx = rtq.current()
        await asyncio.gather(*(ctx.astep("call", pay, n, cost=lambda _: 30) for n in range(12)))

    first = agent.enqueue()
    sandbox.drain()
    assert (max(peaks), first.info().spent) == (10, 300)
    peaks.clear()
    second = agent.enqueue()
    sandbox.drain()
    assert (peaks, second.info().spent) == ([1, 2, 3, 1], 120)


@pytest.mark.parametrize(
    ("outer", "paid", "state"),
    [(None, 3, "completed"), (lambda _: 0, 3, "completed"), (1, 0, "failed")],
    ids=["free", "guessed", "fixed"],
)
def test_steps_inside_steps_neither_deadlock_nor_pass_the_budget(
    app, sandbox, calls, pay, outer, paid, state
):
    @app.task(name="agent", budget=3)
    async def agent():
        ctx, all_began = rtq.current(), asyncio.Barrier(3)

        async def tool(n):
            await all_began.wait()
            await ctx.astep("call", pay, n, cost=1)

        await asyncio.gather(*(ctx.astep("tool", tool, n, cost=outer) for n in range(3)))

    task = agent.enqueue()
    sandbox.drain()
    assert (len(calls), task.info().state, task.info().spent) == (paid, state, 3)


def test_a_lost_record_gives_back_its_reservation(real_rig, server):
    rig = real_rig
    rig.resource("llm", budget="5/day")
    lost = rig.add(needs=["llm"])
    rig.write(rig.one(), writes.start("a", cost=5))
    server.client.delete(f"{rig.link.prefix}task:{lost.id}")
    rig.advance(60)
    rig.reap()
    assert "go" in rig.write(rig.one(rig.add(needs=["llm"])), writes.start("a", cost=5))
