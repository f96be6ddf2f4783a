import asyncio
from collections import Counter
from contextlib import suppress

import pytest

import rtq
from rtq._replay.step_retries import backoff_ms
from rtq._store import work
from tests.support.waiting import outcomes


class Flaky(Counter):
    """A function that raises these errors for each argument, and then returns the argument."""

    def __init__(self, *errors):
        super().__init__()
        self.errors = errors

    def __call__(self, value=None):
        self[value] += 1
        if self[value] <= len(self.errors):
            raise self.errors[self[value] - 1]
        return value


def failing(times):
    return Flaky(*(ValueError(f"boom {n + 1}") for n in range(times)))


def test_three_tools_that_each_fail_once_do_not_fail_the_run(app, sandbox, calls):
    tool = failing(1)

    @app.task
    def agent():
        ctx = rtq.current()
        for n in range(12):
            ctx.step("tool", calls if n % 4 else tool, n, max_failures=3)

    task = agent.enqueue()
    sandbox.drain()
    assert (outcomes(task), task.info().failures) == (["completed"], 0)
    assert tool == {0: 2, 4: 2, 8: 2}


def test_the_last_error_fails_the_task_at_once_and_a_retry_counts_anew(app, sandbox):
    tool = failing(5)

    @app.task
    def agent():
        return rtq.current().step("tool", tool, "x", max_failures=3, backoff=0)

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    info = task.info()
    assert (info.state, info.failures, tool["x"]) == ("failed", 1, 3)
    assert info.error == "ValueError: boom 3 (the step 'tool' failed 3 times)"
    task.retry()
    sandbox.drain()
    assert (task.result(), tool["x"]) == ("x", 6)


def test_a_handler_may_catch_the_last_error(app, sandbox):
    tool = failing(9)

    @app.task
    async def agent():
        ctx = rtq.current()
        try:
            await ctx.astep("tool", tool, max_failures=2, backoff=0)
        except rtq.StepFailed as failed:
            await ctx.asleep(60)
            return failed.error, failed.is_a(ValueError)

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.result(), tool[None]) == (["ValueError: boom 2", True], 2)


def test_a_last_error_that_escapes_in_a_replay_fails_the_task_at_once(app, sandbox):
    @app.task
    def agent():
        ctx = rtq.current()
        try:
            ctx.step("tool", failing(9), max_failures=1)
        except rtq.StepFailed as failed:
            ctx.sleep(60)
            raise RuntimeError("gave up") from failed

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.info().state, outcomes(task)) == ("failed", ["suspended", "error"])


def test_a_long_backoff_suspends_and_is_no_deferral(app, sandbox):
    tool = failing(4)

    @app.task(max_deferrals=0, max_steps=1)
    def agent():
        return rtq.current().step("tool", tool, 1, max_failures=5, backoff="1m")

    task = agent.enqueue()
    sandbox.drain()
    (wait,) = task.info().waiting_on
    assert (wait.kind, wait.text) == ("backoff", "tool")
    assert 59 < (wait.until - sandbox.now).total_seconds() <= 75
    sandbox.advance(50)
    assert sandbox.drain() == 0
    sandbox.drain(skip_waits=True)
    assert outcomes(task) == [*["suspended"] * 4, "completed"]


def test_the_count_survives_a_crash_and_an_outage(app, sandbox):
    boom = ValueError("boom")
    tool = Flaky(boom, rtq.Outage("crm"), boom, boom, boom)

    @app.task
    def agent():
        rtq.current().step("tool", tool, max_failures=3, backoff="1m")

    task = agent.enqueue()
    sandbox.drain()
    sandbox.advance("2m")
    sandbox.lose_worker()
    sandbox.drain(skip_waits=True)
    assert outcomes(task) == ["suspended", "orphaned", "outage", "suspended", "error"]
    assert (task.info().state, tool[None]) == ("failed", 4)


def test_a_fatal_error_is_not_tried_again(app, sandbox):
    tool = Flaky(KeyError("x"), KeyError("x"))

    @app.task(fatal_on=KeyError)
    def agent():
        rtq.current().step("tool", tool, max_failures=5)

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.info().reason, tool[None]) == ("fatal", 1)


def test_branches_count_and_wait_apart(app, sandbox):
    tool = failing(2)

    @app.task
    async def agent():
        step = rtq.current().astep
        return await asyncio.gather(
            *(step("tool", tool, n, max_failures=3, backoff=n) for n in (0, 1, 30, 300))
        )

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.result(), set(tool.values())) == ([0, 1, 30, 300], {3})


@pytest.mark.parametrize("backoff", [0, "1m"])
def test_a_new_try_replays_the_steps_inside_it(app, sandbox, calls, backoff):
    inner, own = failing(1), failing(1)

    def outer():
        ctx = rtq.current()
        ctx.step("charge", calls, "card")
        ctx.step("deep", lambda: ctx.step("keyed", calls, "row", key=1) and ctx.step("x", inner))
        with suppress(rtq.StepFailed):
            ctx.step("optional", lambda: calls("optional") / 0)
        ctx.step("charge", calls, "card")
        return own()

    @app.task
    def agent():
        rtq.current().step("outer", outer, max_failures=3, backoff=backoff)

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert task.info().state == "completed"
    assert (calls, inner[None], own[None]) == (["card", "row", "optional", "card"], 2, 2)


def test_a_step_is_not_tried_again_once_an_inner_step_has_answered_its_failure(app, sandbox, calls):
    def outer():
        ctx = rtq.current()
        try:
            ctx.step("ship", failing(9))
        except rtq.StepFailed:
            ctx.step("refund", calls)
            raise

    @app.task
    def agent():
        rtq.current().step("outer", outer, max_failures=3, backoff=0)

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (task.info().needs_from_step, len(calls)) == (True, 1)


def test_a_step_inside_a_step_waits_in_place(app, sandbox):
    tool = failing(2)

    @app.task
    def agent():
        ctx = rtq.current()
        ctx.step("outer", lambda: ctx.step("tool", tool, max_failures=3, backoff="1m"))

    task, began = agent.enqueue(), sandbox.now
    sandbox.drain()
    assert outcomes(task) == ["completed"]
    assert (sandbox.now - began).total_seconds() >= 180


def test_a_changed_argument_holds_a_step_that_has_failed(app, sandbox):
    tool = failing(1)

    @app.task
    def agent():
        ctx = rtq.current()
        ctx.step("tool", tool, ctx.attempt, max_failures=3, backoff="1m")

    task = agent.enqueue()
    sandbox.drain(skip_waits=True)
    assert (outcomes(task), tool) == (["suspended", "held"], {1: 1})


def test_the_backoff_doubles_up_to_a_cap():
    assert 1000 <= backoff_ms({}, 1) <= 1250
    assert backoff_ms({}, 2) == 2000
    assert 4000 <= backoff_ms({}, 3) <= 5000
    assert backoff_ms({}, 9999) == 600_000
    assert backoff_ms({"backoff_ms": 3_600_000}, 3) == 3_600_000


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"retries": 3}, "max_failures"),
        ({"city": "Oslo"}, "by position"),
        ({"max_failures": 0}, "max_failures"),
        ({"timeout": "soon"}, "timeout"),
    ],
)
def test_a_bad_option_is_named(app, sandbox, calls, options, words):
    @app.task
    def agent():
        with pytest.raises(rtq.InvalidInput, match=words):
            rtq.current().step("tool", calls, **options)

    task = agent.enqueue()
    sandbox.drain()
    assert (task.info().state, calls) == ("completed", [])


@pytest.mark.parametrize(
    ("options", "writes"),
    [({}, 1), ({"max_failures": 3, "timeout": 60}, 1), ({"cost": 1, "needs": ["llm"]}, 2)],
)
def test_a_step_that_succeeds_makes_two_writes_at_most(app, sandbox, monkeypatch, options, writes):
    kinds, update = [], work.update
    monkeypatch.setattr(
        work, "update", lambda batch: kinds.append(batch[0].write.kind) or update(batch)
    )

    @app.task
    def agent():
        rtq.current().step("tool", int, **options)

    agent.enqueue()
    sandbox.drain(check_replay=False)
    # A slow machine may first confirm the claim, and the sandbox always stores the effects.
    assert len([each for each in kinds if each not in ("require_room", "effects")]) == writes
