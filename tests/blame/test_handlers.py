"""The rules as handlers meet them, in the sandbox."""

import random
import sys

import pytest

import rtq
import rtq.testing
from tests.support.waiting import outcomes


class Upstream:
    def __init__(self):
        self.is_down, self.calls = True, 0

    def __call__(self):
        self.calls += 1
        if self.is_down:
            raise KeyError("down")


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["redis"], indirect=True)
@pytest.mark.parametrize("with_steps", [False, True])
def test_long_agents_survive_scattered_errors_while_others_complete(app, sandbox, with_steps):
    app.resource("llm", trips_on=ConnectionError)
    short = app.task(name="short", needs=["llm"])(lambda: None)

    @app.task(needs=["llm"])
    def agent(seed):
        ctx = rtq.current()
        # Its own, since jitter decides the order in which the agents run.
        chance = random.Random(f"{seed} {ctx.attempt}")

        def ask():
            if chance.random() < 0.05:
                short.enqueue()
                raise ConnectionError("529")

        for number in range(ctx.handoff.checkpoint or 0, 100):
            ctx.step("ask", ask) if with_steps else (ask(), ctx.checkpoint(number + 1))

    agents = [agent.enqueue(seed) for seed in range(6)]
    sandbox.drain(skip_waits=True)
    assert {(each.info().state, each.info().failures) for each in agents} == {("completed", 0)}


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True])
def test_an_unclassified_outage_kills_nothing_if_the_probe_function_sees_it(app, sandbox, is_async):
    upstream, pings = Upstream(), Upstream()

    async def aping():
        pings()

    app.resource("llm", probe=aping if is_async else pings)
    job = app.task(name="job", needs=["llm"], max_failures=1)(upstream)
    tasks = [job.enqueue() for _ in range(4)]
    sandbox.drain(skip_waits=True)
    sandbox.advance("10d")
    assert (sandbox.drain(), upstream.calls, app.breaker("llm").state) == (0, 5, "open")
    upstream.is_down = pings.is_down = False
    sandbox.advance("30s")
    assert sandbox.drain() == 4
    assert {outcome for task in tasks for outcome in outcomes(task)} == {"outage", "completed"}


def test_an_error_is_charged_if_the_function_passes_and_a_fatal_one_without_asking(app, sandbox):
    asked = []
    app.resource("repo:*", probe=lambda name: asked.append(name))

    @app.task(needs=["repo:a"], max_failures=1)
    def job(is_fatal):
        raise rtq.Fatal if is_fatal else KeyError

    tasks = job.enqueue(True), job.enqueue(False)
    sandbox.drain()
    assert ([outcomes(task) for task in tasks], asked) == ([["error"]] * 2, ["repo:a"])


@pytest.mark.parametrize("is_down", [False, True])
def test_the_function_decides_between_a_tenant_and_the_shared_resource(app, sandbox, is_down):
    ping = Upstream()
    ping.is_down = is_down
    app.resource("llm", trips_on=KeyError, probe=ping)
    job = app.task(name="job", needs=["llm", "tenant:a"])(Upstream())
    app.enqueue_many(job.prepare() for _ in range(5))
    sandbox.drain()
    opened = [name for name in ("llm", "tenant:a") if app.breaker(name).state == "open"]
    assert opened == ["llm" if is_down else "tenant:a"]


def test_handlers_that_fall_back_open_the_breaker_and_do_not_close_it(app, sandbox):
    @app.task(needs=["llm"])
    async def job(recovers):
        ctx = rtq.current()
        await ctx.aoutage("llm")
        await ctx.astep("fall back", str)
        if recovers:
            await ctx.ahealthy("llm")

    app.enqueue_many(job.prepare(False) for _ in range(6))
    assert (sandbox.drain(), app.breaker("llm").state) == (5, "open")
    sandbox.advance("31s")
    assert (sandbox.drain(), app.breaker("llm").state) == (1, "open")
    assert app.counts()["completed"] == 6


@pytest.mark.parametrize("ending", ["sleep", "defer"])
def test_a_replay_does_not_report_an_outage_again(app, sandbox, ending):
    @app.task
    def job():
        ctx = rtq.current()
        try:
            ctx.step("ask", Upstream())
        except rtq.StepFailed:
            ctx.outage("llm", retry_after="1m")
        ctx.step("fall back", str)
        if ending == "sleep":
            ctx.sleep("1h")
        elif ctx.attempt == 1:
            raise rtq.Defer("1h")

    task = job.enqueue()
    sandbox.drain()
    assert app.breaker("llm").state == "open"
    app.breaker("llm").reset()
    sandbox.drain(skip_waits=True)
    assert (task.info().state, task.info().needs) == ("completed", [])
    assert app.breaker("llm").state == "closed"


@pytest.mark.parametrize(
    "options",
    [
        {"probe": "ping"},
        {"probe": lambda a, b: None},
        {"probe": lambda: (yield)},
        {"probe_timeout": 0},
        {"stop_on_partition": "yes"},
        {"trips_on": [rtq.http_outage, int]},
    ],
)
def test_bad_options_are_refused(app, options):
    with pytest.raises(rtq.InvalidInput, match=next(iter(options))):
        app.resource("llm", **options)


def test_a_command_can_report_an_outage_and_go_on(app):
    report = ["attempt", "outage", "llm", "--now", "--retry-after", "1h"]
    with rtq.testing.Sandbox(app, allow_commands=True) as sandbox:
        task = app.command.enqueue([sys.executable, "-m", "rtq", *report])
        sandbox.drain()
        assert (outcomes(task), app.breaker("llm").state) == (["completed"], "open")
