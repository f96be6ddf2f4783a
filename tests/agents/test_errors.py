"""Providers' errors keep pydantic-ai's types, and reach the breaker."""

import asyncio

import pytest
from pydantic_ai import exceptions
from pydantic_ai.capabilities import ModelFallback, RetryOnModelErrors, SelectModel
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel

import rtq
from rtq._store import fleet
from rtq.contrib.pydantic_ai import Durable
from tests.agents.models import model_of
from tests.agents.provider import MODELS, Trouble
from tests.agents.test_steps import TWO_TOOLS, output
from tests.support.waiting import outcomes


@pytest.fixture
def guarded(app, sandbox):
    """Enqueue a run of an agent that needs a resource with a breaker, and drain."""
    app.resource("llm", trips_on=rtq.http_outage)

    def start(agent, prompt):
        @app.task(needs=["llm"], name="guarded")
        async def run():
            return await output(agent, prompt)

        task = run.enqueue()
        sandbox.drain()
        return task

    return start


@pytest.fixture(params=["FallbackModel", "ModelFallback"])
def falling_back(request, make_agent):
    first, second = map(model_of, MODELS)

    def make(**options):
        if request.param == "FallbackModel":
            return make_agent(FallbackModel(first, second), durable=Durable(**options))
        return make_agent(first, capabilities=[ModelFallback(second)], durable=Durable(**options))

    return make


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_an_outage_opens_the_breaker(app, sandbox, model, make_agent, provider, guarded, stream):
    provider.trouble = lambda request: request.turn == 2 and Trouble(429, retry_after=20)
    agent = make_agent(durable=Durable(stream=stream))
    task = guarded(agent, TWO_TOOLS)
    (breaker,) = sandbox._link.run(fleet.breakers(["llm"]))
    assert round((breaker.open_until - breaker.opened_at).total_seconds()) == 20
    provider.trouble = lambda request: None
    sandbox.drain(skip_waits=True)
    assert (task.result(timeout=0), outcomes(task)) == ("got 2,11", ["outage", "completed"])
    assert (provider.turns, agent.added) == ([1, 2, 2, 3], [1, 10])
    assert not any(step.error for step in task.steps())


def test_a_stream_that_breaks_off_is_an_outage(model, make_agent, provider, guarded):
    provider.trouble = lambda request: Trouble(200)
    task = guarded(make_agent(durable=Durable(stream=True)), "one two")
    assert (outcomes(task), task.steps()) == (["outage"], [])


def test_a_bad_request_is_a_failure(model, make_agent, provider, guarded):
    provider.trouble = lambda request: Trouble(400)
    (attempt,) = guarded(make_agent(), "hello").info().attempts
    assert attempt.outcome == "error"
    assert "status_code: 400" in attempt.error


@pytest.mark.parametrize(
    ("status", "kind"),
    [(429, exceptions.ModelRateLimitError), (404, exceptions.ModelHTTPError)],
)
def test_a_replay_catches_the_same_error(model, make_agent, replayed, provider, status, kind):
    provider.trouble = lambda request: Trouble(status, retry_after=7)
    agent = make_agent()

    async def catch():
        with pytest.raises(kind) as caught:
            await agent.run("hello")
        error = caught.value
        assert isinstance(error, exceptions.ModelHTTPError)
        assert "set-cookie" not in error.headers
        return error.status_code, error.retry_after, error.body, type(error), str(error)

    assert replayed(catch)[:2] == (status, 7)
    assert provider.turns == [1]


def test_a_replay_reports_no_outage_again(app, sandbox, make_agent, replayed, provider):
    provider.trouble = lambda request: Trouble(503)
    app.resource("llm", threshold=2)
    agent = make_agent()

    async def fall_back():
        try:
            await agent.run("hello")
        except exceptions.ModelAPIError:
            await rtq.current().aoutage("llm")
        await rtq.current().astep("instead", lambda: None)
        if rtq.current().attempt == 1:
            raise KeyError

    replayed(fall_back)
    assert (provider.turns, app.breaker("llm").state) == ([1], "closed")


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_a_fallback_is_replayed(falling_back, replayed, provider, stream):
    provider.trouble = lambda request: request.model == MODELS["openai"] and Trouble(503)
    agent = falling_back(stream=stream)
    assert replayed(lambda: output(agent, TWO_TOOLS)) == "got 2,11"
    assert [request.model for request in provider.requests] == [*MODELS.values()] * 3


def test_when_all_models_fail_each_is_tried_again(sandbox, falling_back, provider, guarded):
    provider.trouble = lambda request: Trouble(503)
    task = guarded(falling_back(), "hello")
    provider.reset()
    sandbox.drain(skip_waits=True)
    assert outcomes(task) == ["outage", "completed"]
    assert [request.model for request in provider.requests] == [MODELS["openai"]]


@pytest.mark.parametrize("status", [503, 200])
def test_a_replay_catches_what_a_fallback_raised(falling_back, replayed, provider, status):
    """Once a stream has given text, pydantic-ai does not fall back."""
    provider.trouble = lambda request: Trouble(status)
    agent = falling_back(stream=True)

    async def catch():
        try:
            await agent.run("one two")
        except exceptions.FallbackExceptionGroup as group:
            return [each.model_name for each in group.exceptions]
        except exceptions.ModelAPIError as error:
            return [error.model_name]

    asked = replayed(catch)
    assert asked == [request.model for request in provider.requests]
    assert len(asked) == (2 if status == 503 else 1)


def test_pydantic_ais_own_retry_waits_without_a_worker(sandbox, make_agent, provider, guarded):
    provider.trouble = lambda request: len(provider.requests) == 1 and Trouble(429, retry_after=20)
    task = guarded(make_agent(capabilities=[RetryOnModelErrors()]), "hello")
    assert outcomes(task) == ["suspended"]
    sandbox.drain(skip_waits=True)
    assert (task.result(timeout=0), provider.turns) == ("hello", [1, 1])


def test_an_outage_of_an_agent_in_a_tool(sandbox, make_agent, provider, guarded):
    outer, inner = make_agent(name="outer"), make_agent(name="inner")

    @outer.tool_plain
    async def delegate() -> str:
        return await output(inner, TWO_TOOLS)

    provider.trouble = lambda request: request.turn == 3 and Trouble(503)
    task = guarded(outer, "delegate{} | RESULTS")
    provider.trouble = lambda request: None
    sandbox.drain(skip_waits=True)
    assert (task.result(timeout=0), outcomes(task)) == ("got 2,11", ["outage", "completed"])
    assert (provider.turns, inner.added) == ([1, 1, 2, 3, 3, 2], [1, 10])


def test_a_tools_own_error_is_a_steps_failure(make_agent, replayed):
    agent = make_agent()
    agent.tool_plain(name="broken")(lambda: 1 / 0)

    async def catch():
        with pytest.raises(rtq.StepFailed) as caught:
            await agent.run("broken{}")
        return caught.value.name, caught.value.error

    assert replayed(catch) == ("a.1.broken", "ZeroDivisionError: division by zero")


@pytest.mark.parametrize("nested", [False, True])
def test_tools_that_fail_together_are_all_tried_again(sandbox, make_agent, guarded, nested):
    outer, inner, together = make_agent(name="outer"), make_agent(name="inner"), asyncio.Barrier(4)

    async def flaky() -> str:
        if rtq.current().attempt == 1:
            await together.wait()
            raise KeyError
        return "ok"

    async def delegate() -> str:
        return await output(inner, "flaky{} | RESULTS")

    inner.tool_plain(flaky)
    outer.tool_plain(name="work")(delegate if nested else flaky)
    task = guarded(outer, " & ".join(["work{}"] * 4) + " | RESULTS")
    sandbox.drain(skip_waits=True)
    assert (task.result(timeout=0), outcomes(task)) == ("ok,ok,ok,ok", ["error", "completed"])


def test_a_request_that_timed_out_times_out_in_a_replay_too(app, sandbox, make_agent):
    answers = []

    async def respond(messages, info):
        if len(messages) > 1:
            return ModelResponse([TextPart(f"got {messages[-1].parts[0].content}")])
        if not answers:
            await asyncio.Event().wait()
        return ModelResponse([ToolCallPart("add", {"a": 100})])

    def select(ctx):
        is_slow = ctx.run_step == 1
        return FunctionModel(respond, settings={"request_timeout": 0.01} if is_slow else None)

    agent = make_agent(capabilities=[SelectModel(select), ModelFallback(model_of("openai"))])

    @app.task
    async def run():
        answers.append(await output(agent, TWO_TOOLS))
        await rtq.current().asleep("1h")

    run.enqueue()
    sandbox.drain(skip_waits=True)
    assert answers == ["got 2"] * 3
