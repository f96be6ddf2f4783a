"""Handlers whose steps have needs."""

import asyncio
import contextlib
import urllib.error

import pytest

import rtq
from tests.support.rig import waits


def fail(error):
    raise error


def too_many_requests(seconds=3600):
    headers = {"Retry-After": str(seconds)}
    raise urllib.error.HTTPError("http://crm.test", 429, "Too Many Requests", headers, None)


def states(app, *names):
    return [app.breaker(name).state for name in names]


def test_a_rate_counts_calls_and_the_waits_are_free(app, sandbox):
    app.resource("llm", rate="3/min")
    times = []

    @app.task(max_deferrals=0)
    def agent():
        for turn in range(4):
            rtq.current().step("model", lambda: times.append(sandbox.now), key=turn, needs="llm")

    tasks = [agent.enqueue() for _ in range(3)]
    attempts = sandbox.drain(skip_waits=True)
    assert {task.info().state for task in tasks} == {"completed"}
    gaps = [(b - a).total_seconds() for a, b in zip(times, times[3:], strict=False)]
    assert (len(times), all(59.9 < gap < 65 for gap in gaps)) == (12, True)
    assert attempts <= 3 + 9


def test_a_gather_keeps_within_a_limit_and_lets_other_needs_by(app, sandbox):
    app.resource("llm", concurrency=3)
    sandbox.open_breaker("crm", "1h")
    live, peaks = set(), []

    async def call(n):
        live.add(n)
        peaks.append(len(live))
        await asyncio.sleep(0)
        live.remove(n)
        return n

    @app.task
    async def agent():
        ctx = rtq.current()
        tools = [ctx.astep("tool", abs, n, needs="crm") for n in range(20)]
        models = [ctx.astep("model", call, n, needs="llm") for n in range(20)]
        return sum(await asyncio.gather(*tools, *models))

    task = agent.enqueue()
    sandbox.drain()
    assert (len(peaks), max(peaks), waits(task)) == (20, 3, [("breaker", "crm")])
    sandbox.drain(skip_waits=True)
    assert (task.result(), len(peaks), task.info().deferrals) == (380, 20, 0)


def test_a_step_inside_another_waits_in_place(app, sandbox, calls):
    app.resource("llm", rate="1/min")

    def outer():
        calls("outer")
        return [rtq.current().step("model", calls, n, needs="llm") for n in range(3)]

    @app.task
    def agent():
        return rtq.current().step("outer", outer)

    task, began = agent.enqueue(), sandbox.now
    assert (sandbox.drain(), task.result(), calls) == (1, [0, 1, 2], ["outer", 0, 1, 2])
    assert (sandbox.now - began).total_seconds() >= 120


@pytest.mark.parametrize("how", ["plain", "wrapped", "nested", "in a group"])
@pytest.mark.parametrize("needs", [["crm"], []])
def test_a_tools_429_stops_only_those_that_call_the_tool(app, sandbox, how, needs):
    app.resource("llm", trips_on=rtq.http_outage)
    app.resource("crm", trips_on=rtq.http_outage)

    def tool():
        rtq.current().step("crm", too_many_requests, needs=needs)

    @app.task(needs=["llm"])
    def agent(uses_crm):
        if uses_crm and how == "nested":
            rtq.current().step("turn", tool, needs="llm")
        try:
            return uses_crm and tool()
        except rtq.StepFailed as error:
            if how == "wrapped":
                raise RuntimeError("the tool failed") from error
            raise ExceptionGroup("tools", [error]) if how == "in a group" else error from None

    users = [agent.enqueue(True) for _ in range(2)]
    sandbox.drain()
    sandbox.advance("31s")
    sandbox.drain()
    assert states(app, "llm", "crm") == ["closed", "open" if needs else "closed"]
    for info in (user.info() for user in users):
        assert (info.state, info.failures, info.deferrals, info.needs) == ("pending", 0, 1, ["llm"])
    other = agent.enqueue(False)
    sandbox.drain()
    assert other.info().state == "completed"


def test_a_caught_outage_counts_once_and_a_later_success_heals(app, sandbox):
    app.resource("llm", trips_on=ConnectionError, threshold=2)
    is_down = True

    def model():
        return fail(ConnectionError()) if is_down else "fine"

    @app.task
    def agent():
        with contextlib.suppress(rtq.StepFailed):
            return rtq.current().step("model", model, needs="llm")
        return rtq.current().sleep(1)

    for state in "closed", "open":
        agent.enqueue()
        sandbox.drain(), sandbox.advance(2), sandbox.drain()
        assert states(app, "llm") == [state]
    task, is_down = agent.enqueue(), False
    sandbox.drain(skip_waits=True)
    assert (task.result(), states(app, "llm")) == ("fine", ["closed"])


def test_failures_count_against_the_steps_needs_and_a_narrow_name_first(app, sandbox):
    app.resource("tenant:*")

    @app.task(needs=["db"], max_failures=1)
    def agent():
        rtq.current().step("model", lambda: fail(KeyError()), needs=["llm", "tenant:acme"])

    tasks = [agent.enqueue() for _ in range(6)]
    sandbox.drain()
    assert states(app, "tenant:acme", "llm", "db") == ["open", "closed", "closed"]
    assert waits(tasks[-1]) == [("breaker", "tenant:acme")]


def test_a_probe_function_shows_that_a_steps_error_is_an_outage(app, sandbox):
    is_down = True

    def call():
        return fail(KeyError()) if is_down else "fine"

    app.resource("llm", probe=call)

    @app.task(max_failures=1)
    def agent():
        return rtq.current().step("model", call, needs="llm", max_failures=1)

    task = agent.enqueue()
    sandbox.drain()
    assert [attempt.outcome for attempt in task.info().attempts] == ["outage"]
    is_down = False
    sandbox.drain(skip_waits=True)
    assert task.result() == "fine"


def test_a_task_whose_step_alone_meets_outages_is_blamed(app, sandbox):
    app.resource("llm", trips_on=ConnectionError)

    @app.task(backoff="1s", max_backoff="1s")
    def agent(is_bad):
        rtq.current().step("model", lambda: is_bad and fail(ConnectionError()), needs="llm")

    bad = agent.enqueue(True)
    for _ in range(10):
        agent.enqueue(False)
        sandbox.drain(), sandbox.advance("2s")
    assert (bad.info().state, states(app, "llm")) == ("failed", ["closed"])


def test_used_inside_a_step_gives_back_what_it_did_not_use(app, sandbox):
    app.resource("tokens", rate="1000/min")

    @app.task
    def agent():
        ctx = rtq.current()
        for turn in range(5):
            ctx.step("model", lambda: ctx.used("tokens", 100), key=turn, needs={"tokens": 600})

    task = agent.enqueue()
    assert (sandbox.drain(), task.info().state) == (1, "completed")


def test_a_steps_own_timeout_is_a_failure_even_where_timeouts_are_outages(app, sandbox):
    app.resource("llm", trips_on=rtq.http_outage)

    @app.task
    async def agent():
        options = {"timeout": "10ms", "max_failures": 2, "backoff": 0}
        await rtq.current().astep("model", asyncio.sleep, 60, needs="llm", **options)

    task = agent.enqueue()
    assert (sandbox.drain(), task.info().state) == (1, "failed")
