import asyncio
import signal
import time

import pytest

import rtq
from rtq._replay.alarms import Overdue, call_within
from tests.support.waiting import outcomes


def test_a_timeout_is_an_error_like_any_other(app, sandbox):
    @app.task(backoff=0)
    def agent():
        ctx = rtq.current()
        return ctx.step("slow", lambda: time.sleep(600 * (ctx.attempt == 1)), timeout=0.05)

    task = agent.enqueue()
    sandbox.drain()
    assert outcomes(task) == ["error", "completed"]
    assert task.info().attempts[0].error == "TimeoutError: it timed out after 50ms"


def test_the_outer_steps_timeout_unwinds_the_inner_one(app, sandbox, calls):
    def outer():
        ctx = rtq.current()
        ctx.step("done", calls, "once")
        ctx.step("slow", lambda: time.sleep(600 * (calls("slow") and len(calls) < 3)), timeout=60)

    @app.task
    def agent():
        rtq.current().step("outer", outer, timeout=0.2, max_failures=9, backoff=0)

    task = agent.enqueue()
    sandbox.drain()
    assert (outcomes(task), calls[:3]) == (["completed"], ["once", "slow", "slow"])


def test_an_inner_step_that_a_timeout_cancelled_runs_in_the_next_try(app, sandbox, calls):
    async def slow():
        await asyncio.sleep(600 * (calls("slow") and len(calls) < 2))

    @app.task
    async def agent():
        step = rtq.current().astep
        await step("outer", lambda: step("slow", slow, cost=0), timeout=0.2, max_failures=9)

    task = agent.enqueue()
    sandbox.drain()
    assert (outcomes(task), calls[:2]) == (["completed"], ["slow", "slow"])


def test_an_alarm_of_the_app_is_put_back():
    before = signal.signal(signal.SIGALRM, handler := lambda *_: None)
    timer = signal.setitimer(signal.ITIMER_REAL, 500)
    try:
        with pytest.raises(Overdue):
            call_within(0.01, lambda: time.sleep(600), Overdue())
        assert signal.getsignal(signal.SIGALRM) is handler
        assert 0 < signal.getitimer(signal.ITIMER_REAL)[0] < 500
    finally:
        signal.signal(signal.SIGALRM, before)
        signal.setitimer(signal.ITIMER_REAL, *timer)
