"""A step with `once` never starts twice, and every step has an idempotency key."""

import asyncio
from contextlib import suppress

import pytest

import rtq
from rtq._store import actions


def key():
    return rtq.current().idempotency_key


@pytest.fixture
def pay(calls):
    def pay(error=None):
        calls(key())
        rtq.current().checkpoint(len(calls))  # `lose_worker` can kill it here.
        if error:
            raise {"outage": rtq.Outage("bank"), "error": ValueError(), "defer": rtq.Defer()}[error]
        return "paid"

    return pay


@pytest.mark.parametrize("keeps_option", [True, False])
def test_after_a_crash_the_replay_is_in_doubt(app, sandbox, pay, calls, keeps_option):
    @app.task(backoff=0)
    async def checkout():
        ctx = rtq.current()
        try:
            return await ctx.astep("pay", pay, once=keeps_option or ctx.attempt == 1)
        except rtq.StepInDoubt as doubt:
            await ctx.asleep(1)
            return [doubt.name, doubt.idempotency_key, doubt.is_a(rtq.StepInDoubt)]

    task = checkout.enqueue()
    sandbox.lose_worker(after_checkpoints=1)
    assert [(step.in_doubt, step.ended_at) for step in task.steps()] == [(True, None)]
    sandbox.drain(skip_waits=True)
    assert task.result(0) == ["pay", *calls, True]


def test_doubt_that_escapes_fails_the_task_until_a_retry_from_the_step(app, sandbox, pay, calls):
    task = app.task(name="checkout", backoff=0)(
        lambda: rtq.current().step("pay", pay, once=True)
    ).enqueue()
    sandbox.lose_worker(after_checkpoints=1)
    for attempts in 2, 3:
        sandbox.drain()
        info = task.info()
        assert (info.reason, len(info.attempts), len(calls)) == ("fatal", attempts, 1)
        assert "is in doubt" in info.error
        task.retry(**({"from_step": "pay"} if attempts == 3 else {}))
    sandbox.drain()
    assert (task.result(0), len(set(calls))) == ("paid", 2)


@pytest.mark.parametrize("error", ["error", "outage", "defer"])
def test_any_error_is_stored_and_fails_the_task_at_once(app, sandbox, pay, calls, error):
    task = app.task(name="checkout")(
        lambda: rtq.current().step("pay", pay, error, once=True)
    ).enqueue()
    assert sandbox.drain(skip_waits=True) == 1
    task.retry()
    assert sandbox.drain(skip_waits=True) == 1
    (step,) = task.steps()
    assert (task.info().reason, len(calls), step.in_doubt) == ("fatal", 1, False)
    assert step.error


def test_a_step_that_the_handler_cancelled_does_not_start_again(app, sandbox, calls):
    async def pay():
        calls()
        await asyncio.Event().wait()

    @app.task(backoff=0)
    async def checkout():
        await asyncio.wait_for(rtq.current().astep("pay", pay, once=True), 0.05)

    task = checkout.enqueue()
    sandbox.drain()
    assert len(calls) == 1
    assert "is in doubt" in task.info().error


def test_a_result_that_cannot_be_stored_leaves_it_in_doubt(app, sandbox, calls):
    task = app.task(name="checkout")(
        lambda: rtq.current().step("pay", lambda: calls(object()), once=True)
    ).enqueue()
    sandbox.drain()
    task.retry()
    sandbox.drain()
    assert (len(calls), task.steps()[0].in_doubt) == (1, True)


def test_a_changed_argument_holds_the_task_and_reuse_finds_the_doubt(app, sandbox, calls):
    def pay(at):
        rtq.current().checkpoint(calls(at))

    task = app.task(name="checkout", backoff=0)(
        lambda: rtq.current().step("pay", pay, rtq.current().attempt, once=True)
    ).enqueue()
    sandbox.lose_worker(after_checkpoints=1)
    sandbox.drain()
    assert task.info().hold
    task.retry(reuse=True)
    sandbox.drain()
    assert (calls, "is in doubt" in task.info().error) == ([1], True)


def test_the_steps_inside_one_in_doubt_do_not_hold_the_task(app, sandbox, pay, calls):
    def charge():
        rtq.current().step("quote", int)
        return pay()

    @app.task(backoff=0)
    def checkout():
        with suppress(rtq.StepInDoubt):
            rtq.current().step("charge", charge, once=True)
        return rtq.current().step("look", len, "ab")

    task = checkout.enqueue()
    sandbox.lose_worker(after_checkpoints=1)
    sandbox.drain()
    assert (task.result(0), len(calls)) == (2, 1)


def test_waiting_for_its_needs_is_no_start_and_its_outage_reaches_them(app, sandbox, pay, calls):
    app.resource("bank", threshold=1)
    sandbox.open_breaker("bank", "1m")
    task = app.task(name="checkout")(
        lambda: rtq.current().step("pay", pay, "outage", once=True, needs="bank", max_failures=5)
    ).enqueue()
    sandbox.drain()
    assert (calls, task.steps()) == ([], [])
    sandbox.drain(skip_waits=True)
    assert (len(calls), task.info().reason) == (1, "fatal")
    assert app.breaker("bank").state != "closed"


def test_the_key_is_the_same_for_each_of_a_steps_own_tries(app, sandbox, calls):
    def flaky():
        calls(key())
        assert len(calls) == 3

    task = app.task(name="checkout")(
        lambda: rtq.current().step("pay", flaky, max_failures=3, backoff="1m")
    ).enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.info().state, len(set(calls))) == ("completed", 1)


def test_the_key_is_the_same_for_each_try_even_if_keyed_arguments_change(app, sandbox, calls):
    def inner(attempt):
        calls(key())
        assert len(calls) == 4

    def outer(attempt):
        return rtq.current().step("inner", inner, attempt, key="k")

    @app.task(backoff=0)
    def checkout():
        rtq.current().step("outer", outer, rtq.current().attempt, key=1)

    task = checkout.enqueue()
    sandbox.drain()
    task.retry()
    sandbox.drain()
    assert (task.info().state, len(calls), len(set(calls))) == ("completed", 4, 1)


def test_no_other_step_has_the_key(app, sandbox):
    @app.task
    def checkout():
        ctx = rtq.current()
        with pytest.raises(rtq.InvalidState, match="inside the step"):
            key()
        found = [ctx.step("a", key), ctx.step("a", key), ctx.step("a", key, key=1)]
        return found + [ctx.step(name, lambda: ctx.step("a", key)) for name in "bc"]

    keys = []
    for id in "one", "two", "one":
        task = checkout.using(id=id).enqueue()
        sandbox.drain()
        keys += task.result(0)
        sandbox._link.run(actions.purge([id]))
    assert len(set(keys)) == 15
