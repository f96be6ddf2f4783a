"""What is stored, and what is forgotten, when a handler catches, cancels or raises."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import rtq
from rtq._replay import branches, divergence
from tests.support.waiting import outcomes


def boom(*_):
    raise ConnectionError


async def in_except(ctx, ship, refund):
    try:
        await ship()
    except rtq.StepFailed:
        await refund()
        raise


async def in_finally(ctx, ship, refund):
    try:
        await ship()
    finally:
        await refund()


async def after_a_wait(ctx, ship, refund):
    try:
        await ship()
    except rtq.StepFailed as failed:
        await refund()
        await ctx.asleep(60)
        raise RuntimeError from failed


async def later(ctx, ship, refund):
    try:
        return await ship()
    except rtq.StepFailed as failed:
        kept = failed
    await refund()
    raise kept


async def in_a_branch(ctx, ship, refund):
    try:
        await asyncio.gather(ship())
    except rtq.StepFailed:
        await asyncio.gather(refund())
        raise


async def as_a_value(ctx, ship, refund):
    (outcome,) = await asyncio.gather(ship(), return_exceptions=True)
    if isinstance(outcome, Exception):
        await refund()
        raise outcome


async def as_a_group(ctx, ship, refund):
    errors = await asyncio.gather(ship(), return_exceptions=True)
    if any(errors):
        await refund()
        raise ExceptionGroup("shipping", errors)


@pytest.mark.parametrize(
    "saga", [in_except, in_finally, after_a_wait, later, in_a_branch, as_a_value, as_a_group]
)
def test_a_failure_that_was_answered_with_a_step_is_final(app, sandbox, calls, saga):
    @app.task(backoff=0)
    async def order():
        ctx = rtq.current()

        async def ship():
            await ctx.astep("ship", lambda: calls("ship") if ctx.handoff.notes else boom())

        async def refund():
            await ctx.astep("refund", calls, "refund")

        await ctx.astep("charge", calls, "charge")
        await saga(ctx, ship, refund)

    task = order.enqueue()
    sandbox.drain(skip_waits=True)
    info = task.info()
    assert (info.reason, info.failures, calls) == ("fatal", 1, ["charge", "refund"])
    with pytest.raises(rtq.InvalidState, match="--from-step"):
        task.retry()
    task.retry("again", from_step="charge")
    sandbox.drain(skip_waits=True)
    assert (task.info().state, calls[2:4]) == ("completed", ["charge", "ship"])


@pytest.mark.parametrize("how", ["awaited later", "raised again", "threads"])
def test_steps_that_merely_ran_beside_a_failure_leave_it_to_be_retried(app, sandbox, calls, how):
    def flaky():
        return calls("flaky") if failures else boom(failures.append(1))

    async def branch(ctx):
        try:
            await ctx.astep("flaky", flaky)
        except rtq.StepFailed as failed:
            if how == "raised again":
                raise failed
            raise

    async def on_a_loop():
        ctx = rtq.current()
        background = asyncio.ensure_future(branch(ctx))
        await asyncio.wait([background])
        await ctx.astep("other", calls, "other")
        await background

    def threaded():
        ctx = rtq.current()
        with ThreadPoolExecutor(1) as pool:
            jobs = pool.submit(ctx.step, "flaky", flaky), pool.submit(ctx.step, "o", calls, "other")
        jobs[0].result()

    failures = []
    task = app.task(name="agent", backoff=0)(threaded if how == "threads" else on_a_loop).enqueue()
    sandbox.drain()
    assert (outcomes(task), calls) == (["error", "completed"], ["other", "flaky"])


def test_a_refund_that_fails_is_tried_again_and_the_shipment_is_not(app, sandbox, calls):
    @app.task(backoff=0)
    def order():
        ctx = rtq.current()
        try:
            ctx.step("ship", lambda: boom(calls("ship")))
        except rtq.StepFailed:
            ctx.step("refund", lambda: calls("refund") if ctx.failures else boom())
            raise

    task = order.enqueue()
    sandbox.drain()
    assert (task.info().needs_from_step, calls) == (True, ["ship", "refund"])


@pytest.mark.parametrize("how", ["wait_for", "timeout"])
def test_a_step_that_timed_out_times_out_in_a_replay(app, sandbox, calls, how):
    async def primary():
        calls("primary")
        await asyncio.sleep(60 * (len(calls) == 1))
        return "primary"

    @app.task
    async def agent():
        ctx = rtq.current()
        try:
            async with asyncio.timeout(0.05 if how == "timeout" else None):
                patience = 0.05 if how == "wait_for" else None
                answer = await asyncio.wait_for(ctx.astep("primary", primary), patience)
        except TimeoutError:
            answer = await ctx.astep("fallback", calls, "fallback")
        await ctx.asleep(60)
        return answer

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.result(), calls) == ("fallback", ["primary", "fallback"])
    assert task.steps()[0].error == "the handler cancelled it"


@pytest.mark.parametrize("how", ["shield", "wait", "a thread"])
def test_a_timer_that_beat_a_step_beats_it_in_a_replay(app, sandbox, calls, how):
    has_fallen_back = threading.Event()

    def primary():
        has_fallen_back.wait(60)
        time.sleep(0.02)
        return "primary"

    @app.task
    async def agent():
        ctx, answer = rtq.current(), None
        if how == "a thread":
            slow = asyncio.ensure_future(asyncio.to_thread(ctx.step, "primary", primary))
        else:
            slow = asyncio.ensure_future(ctx.astep("primary", lambda: asyncio.to_thread(primary)))
        with suppress(TimeoutError):
            if how == "shield":
                answer = await asyncio.wait_for(asyncio.shield(slow), 0.1)
            elif (await asyncio.wait([slow], timeout=0.1))[0]:
                answer = slow.result()
        answer = answer or await ctx.astep("fallback", lambda: has_fallen_back.set() or "fallback")
        await slow
        await ctx.asleep(60)
        return answer

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert task.result() == "fallback"


@pytest.fixture
def short_unwind(monkeypatch):
    monkeypatch.setattr(branches, "_UNWIND_SECONDS", 0.05)


def test_a_handler_that_reads_a_queue_suspends_with_its_branch(app, sandbox, short_unwind):
    @app.task
    async def agent():
        async def listen():
            inbox.put_nowait((await rtq.current().areceive("message")).value)

        inbox = asyncio.Queue()
        listener = asyncio.ensure_future(listen())
        return await inbox.get(), listener.done()

    task = agent.enqueue()
    sandbox.drain()
    assert [attempt.outcome for attempt in task.info().attempts] == ["suspended"]
    task.send("message", "hello")
    sandbox.drain()
    assert task.result(0)[0] == "hello"


@pytest.mark.usefixtures("short_unwind")
def test_a_loop_in_the_background_may_be_cancelled_sooner_in_a_replay(app, sandbox, calls):
    @app.task
    async def agent():
        async def keep_typing():
            while True:
                await asyncio.sleep(0.01)
                await ctx.astep("typing", calls, "typing")
                typed.set()

        ctx, typed = rtq.current(), asyncio.Event()
        typing = asyncio.ensure_future(keep_typing())
        await ctx.astep("model", calls, "model")
        if ctx.attempt == 1:
            await typed.wait()
        typing.cancel()
        await ctx.astep("end", calls, "end")

    task = agent.enqueue()
    sandbox.lose_worker(after_steps=2)
    sandbox.drain(skip_waits=True)
    assert (task.info().state, calls) == ("completed", ["model", "typing", "end"])


def test_steps_whose_timeouts_escape_are_cancelled_and_tried_again(app, sandbox):
    async def call(n):
        await asyncio.sleep(3600 * (rtq.current().attempt == 1))
        return n

    async def branch(ctx, n):
        async with asyncio.timeout(0.05 if ctx.attempt == 1 else None):
            return await ctx.astep("call", call, n)

    @app.task(backoff=0)
    async def agent():
        return await asyncio.gather(*(branch(rtq.current(), n) for n in range(5)))

    task = agent.enqueue()
    sandbox.drain()
    assert (task.result(), outcomes(task)) == ([0, 1, 2, 3, 4], ["error", "completed"])


def test_a_cancel_that_the_code_no_longer_makes_holds(app, sandbox, monkeypatch):
    monkeypatch.setattr(divergence, "QUIET_SECONDS", 0)

    @app.task
    async def agent():
        ctx, answer = rtq.current(), None
        with suppress(TimeoutError):
            step = ctx.astep("slow", lambda: asyncio.sleep(60 * (ctx.attempt == 1), "done"))
            answer = await asyncio.wait_for(step, 0.05 if ctx.attempt == 1 else None)
        await ctx.asleep(60)
        return answer

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert "no longer cancels it" in task.info().hold.problem
    task.retry(as_new=True)
    sandbox.drain()
    assert task.result() == "done"


@pytest.mark.parametrize("in_threads", [False, True])
def test_results_come_in_a_replay_in_the_order_in_which_they_came(app, sandbox, calls, in_threads):
    @app.task
    async def agent():
        ctx, order = rtq.current(), []
        gates = [asyncio.Event() for _ in range(4)]
        gates[3].set()

        async def branch(n):
            if in_threads:
                if ctx.attempt == 1 and not order[3:]:
                    await gates[n].wait()
                order.append(await asyncio.to_thread(ctx.step, "work", int, n))
            else:
                order.append(await ctx.astep("work", lambda n: wait_and_return(n), n))
            gates[n - 1].set()

        async def wait_and_return(n):
            await gates[n].wait()
            return n

        await asyncio.gather(*map(branch, range(4)))
        calls(order)
        await ctx.asleep(60)

    agent.enqueue()
    sandbox.drain(skip_waits=True, check_replay=False)
    assert calls[0] == [3, 2, 1, 0]
    assert calls[1] == [3, 2, 1, 0] or in_threads  # A thread may come too late to be awaiting.
    assert sorted(calls[1]) == [0, 1, 2, 3]


@pytest.mark.parametrize("how", ["a step", "plain code", "the group's body", "by hand"])
def test_a_step_in_flight_finishes_when_a_sibling_fails(app, sandbox, calls, how):
    async def pay():
        calls("begun")
        await asyncio.sleep(0.05)
        return await rtq.current().astep("receipt", calls, "paid")

    async def fail(ctx):
        await asyncio.sleep(0.01)
        work = (lambda: None) if ctx.failures else boom
        return work() if how == "plain code" else await ctx.astep("flaky", work)

    @app.task(backoff=0)
    async def agent():
        ctx = rtq.current()
        if how == "by hand":
            tasks = [asyncio.ensure_future(each) for each in (ctx.astep("pay", pay), fail(ctx))]
            try:
                await asyncio.gather(*tasks)
            finally:
                tasks[0].cancel()
            return
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.astep("pay", pay))
            await fail(ctx) if how == "the group's body" else group.create_task(fail(ctx))

    task = agent.enqueue()
    sandbox.drain()
    assert (outcomes(task), calls) == (["error", "completed"], ["begun", "paid"])


def test_steps_in_flight_are_stored_when_one_passes_the_budget(app, sandbox, calls):
    async def buy(n):
        await asyncio.sleep(0.01 * n)
        return calls(n)

    @app.task(budget=1)
    async def agent():
        async with asyncio.TaskGroup() as group:
            for n in range(5):
                group.create_task(rtq.current().astep("buy", buy, n, cost=lambda _: 1))

    task = agent.enqueue()
    sandbox.drain()
    assert (task.info().reason, task.info().spent) == ("budget_exceeded", len(calls))
    task.retry(budget=5)
    sandbox.drain()
    assert (task.info().state, sorted(calls)) == ("completed", [0, 1, 2, 3, 4])


@pytest.mark.parametrize("in_a_step", [False, True])
@pytest.mark.parametrize("error", [rtq.Fatal, rtq.Defer])
def test_a_framework_cannot_swallow_a_fatal_or_a_defer(app, sandbox, calls, error, in_a_step):
    @app.task
    def agent():
        ctx = rtq.current()

        def tool():
            if ctx.attempt == 1:
                raise error
            return calls("tool")

        with suppress(Exception):
            ctx.step("tool", tool) if in_a_step else tool()
        return ctx.step("model", calls, "model")

    task = agent.enqueue()
    sandbox.drain(check_replay=False)
    if error is rtq.Fatal:
        assert (outcomes(task), task.info().reason) == (["error"], "fatal")
    else:
        assert (outcomes(task), calls) == (["deferred", "completed"], ["tool", "model"])


def test_a_fatal_that_is_made_and_not_raised_ends_nothing(app, sandbox):
    task = app.task(name="agent")(lambda: str(rtq.Fatal("unused"))).enqueue()
    sandbox.drain()
    assert task.result() == "unused"


@pytest.mark.parametrize("key", [None, 1])
def test_a_step_may_not_change_its_arguments(app, sandbox, calls, key):
    def add(item, basket):
        basket.append(calls(item))

    @app.task
    def agent():
        basket = []
        with suppress(Exception):
            rtq.current().step("add", add, "tea", basket, key=key)
        rtq.current().sleep(60)

    task = agent.enqueue()
    for _ in range(2):
        sandbox.drain()
        info = task.info()
        assert (info.reason, "changed its argument `basket`" in info.error) == ("fatal", True)
        task.retry()
    assert calls == ["tea"]


def test_the_cause_shows_once_the_handler_has_ended(app, sandbox):
    seen = []

    @app.middleware
    def note(ctx):
        try:
            yield
        except rtq.StepFailed as failed:
            seen.append(type(failed.__cause__))
            raise

    app.task(name="agent", max_failures=1)(lambda: rtq.current().step("s", boom)).enqueue()
    sandbox.drain()
    assert seen == [ConnectionError]
