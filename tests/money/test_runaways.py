"""Loops that pay in ways which reserve nothing, and what a step shows of its tries' charges."""

import asyncio
from contextlib import suppress

import pytest

import rtq
from rtq._attempts.writes import EndTry
from tests.support import writes
from tests.support.rig import waits
from tests.support.waiting import outcomes


def pay(calls, value=None):
    calls(value)
    rtq.current().spend(1)


def plain_loop(calls):
    for n in range(8):
        with suppress(Exception):
            pay(calls, n)


def loop_in_a_step(calls):
    rtq.current().step("all", lambda: plain_loop(calls))


def spend_in_each_step(calls):
    for n in range(8):
        rtq.current().step("call", lambda n: pay(calls, n), n)


def spend_after_each_step(calls):
    for n in range(8):
        rtq.current().step("call", calls, n)
        rtq.current().spend(0.5)
        rtq.current().spend(0.5)


@pytest.mark.parametrize("is_subtask", [False, True])
@pytest.mark.parametrize(
    ("loop", "at_the_stop", "in_all"),
    [
        (plain_loop, 5, 13),
        (loop_in_a_step, 5, 13),
        (spend_in_each_step, 3, 8),
        (spend_after_each_step, 3, 8),
    ],
)
def test_a_loop_of_spends_waits_for_its_resources_budget(
    app, sandbox, calls, loop, at_the_stop, in_all, is_subtask
):
    app.resource("tenant:*", budget="2/month")
    agent = app.task(name="agent", id="agent")(lambda: loop(calls))
    lead = app.task(name="lead")(lambda: rtq.current().spawn(agent.prepare()).id)
    (lead if is_subtask else agent).using(needs=["tenant:acme"]).enqueue()
    sandbox.drain()
    task = app.get("agent")
    assert (len(calls), task.info().spent) == (at_the_stop, at_the_stop)
    assert waits(task) == [("budget", "tenant:acme")]
    assert "passed the budget of tenant:acme" in task.info().attempts[-1].error
    app.set_limits("tenant:acme", budget="50/month")
    sandbox.drain()
    info = task.info()
    assert (len(calls), info.spent, info.state, info.failures) == (in_all, in_all, "completed", 0)


def test_steps_in_flight_finish_when_one_passes_a_resources_budget(app, sandbox, calls):
    app.resource("llm", budget="1/day")

    @app.task(needs=["llm"])
    async def agent():
        ctx, all_began = rtq.current(), asyncio.Barrier(6)

        async def call(n):
            await all_began.wait()
            await ctx.aspend(1)
            calls(n)

        await asyncio.gather(*(ctx.astep("call", call, n) for n in range(6)))

    task = agent.enqueue()
    sandbox.drain()
    assert (outcomes(task), len(calls), task.info().spent) == (["completed"], 6, 6)


@pytest.mark.parametrize("how", ["spend", "inner step"])
def test_a_cost_inside_a_step_is_charged_to_that_steps_needs(app, sandbox, calls, how):
    app.resource("llm", budget="2/day")

    def call(n):
        if how == "spend":
            return pay(calls, n)
        return rtq.current().step("inner", calls, n, cost=1)

    @app.task
    def agent(count):
        for n in range(count):
            rtq.current().step("outer", call, n, needs=["llm"])

    task = agent.enqueue(8 if how == "spend" else 2)
    sandbox.drain()
    assert [(row.resource, row.spent) for row in app.usage(by="resource")] == [("llm", len(calls))]
    assert (len(calls), task.info().state) == (
        (3, "pending") if how == "spend" else (2, "completed")
    )


def test_a_step_that_outlives_its_cancel_cannot_spend_past_the_budget(app, sandbox, calls):
    def book():
        app.get(rtq.current().id).cancel()
        plain_loop(calls)

    task = app.task(name="agent", budget=2)(
        lambda: rtq.current().step("book", book, once=True)
    ).enqueue()
    sandbox.drain()
    assert (len(calls), task.info().spent) == (3, 3)


@pytest.mark.parametrize("options", [{"budget": 10}, {"needs": ["llm"]}])
@pytest.mark.parametrize(("last_cost", "allowed"), [(None, 10), (4, 3)])
def test_failures_that_cannot_be_priced_are_bounded(
    app, sandbox, calls, options, last_cost, allowed
):
    app.resource("llm", budget="10/day")

    @app.task(**options)
    def agent():
        if last_cost:
            rtq.current().step("ask", int, last_cost, cost=float)
        while len(calls) < 50:
            with suppress(rtq.StepFailed):
                rtq.current().step("ask", lambda: calls(1) / 0, cost=float)

    task = agent.enqueue()
    for paid in (allowed, 2 * allowed):
        sandbox.drain()
        info = task.info()
        assert (len(calls), info.reason, info.spent) == (paid, "budget_exceeded", last_cost or 0)
        task.retry()


def test_a_priced_result_ends_a_row_of_unpriced_failures(app, sandbox, calls):
    @app.task(budget=10)
    def agent():
        for n in range(1, 12):
            with suppress(rtq.StepFailed):
                rtq.current().step(f"fails {n}", lambda: 1 / 0, cost=float)
            rtq.current().step("works", calls, n, cost=lambda _: 0.1)

    task = agent.enqueue()
    sandbox.drain()
    assert (task.info().state, len(calls)) == ("completed", 11)


def test_a_steps_cost_adds_up_its_tries_in_all_attempts(app, sandbox):
    def call():
        ctx = rtq.current()
        ctx.checkpoint(ctx.attempt)
        assert ctx.attempt > 2

    handler = app.task(name="agent", max_failures=5)(lambda: rtq.current().step("s", call, cost=2))
    task = handler.enqueue()
    sandbox.lose_worker(after_checkpoints=1)
    sandbox.drain(skip_waits=True)
    assert outcomes(task) == ["orphaned", "error", "completed"]
    assert ([step.cost for step in task.steps()], task.info().spent) == ([6], 6)


def test_a_step_in_doubt_shows_its_charge(app, sandbox):
    def agent():
        rtq.current().step("pay", rtq.current().checkpoint, 1, cost=3, once=True)

    task = app.task(agent).enqueue()
    sandbox.lose_worker(after_checkpoints=1)
    sandbox.drain(skip_waits=True)
    assert [(step.cost, step.in_doubt) for step in task.steps()] == [(3, True)]


def test_a_result_that_comes_too_late_is_priced(app, sandbox, calls):
    async def slow():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        return calls(2)

    @app.task(budget=4)
    async def agent():
        await rtq.current().astep("ask", slow, cost=float, timeout=0.01, max_failures=9, backoff=0)

    task = agent.enqueue()
    sandbox.drain()
    assert (calls, task.info().spent, task.info().reason) == ([2, 2], 4, "budget_exceeded")


def test_why_explains_a_stop_for_unpriced_failures(real_rig, cli):
    task = real_rig.add(budget=1)
    claim = real_rig.one(task)
    for key in map(str, range(11)):
        if "go" in real_rig.write(claim, writes.start(key, cost_kind="ask")):
            real_rig.write(claim, EndTry(key, "", b"", "outcome error"))
    assert "They may have cost 1, which is a whole budget" in " ".join(
        cli("why", task.id).output.split()
    )
