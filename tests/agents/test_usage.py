"""Budgets, token rates and the stream."""

import asyncio

import pytest
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.fallback import FallbackModel

import rtq
from rtq.contrib.pydantic_ai import Durable
from tests.agents.models import model_of
from tests.agents.provider import INPUT_TOKENS, MODELS, OUTPUT_TOKENS, Trouble
from tests.agents.test_steps import TWO_TOOLS, output

TOKENS = INPUT_TOKENS + OUTPUT_TOKENS


def emitted(task):
    return [entry.value for entry in task.stream() if entry.kind == "emit"]


@pytest.mark.parametrize("stream", [False, True])
def test_each_call_is_charged_once_in_dollars(model, make_agent, replayed, stream):
    agent = make_agent(durable=Durable(stream=stream))

    async def price():
        return float((await agent.run(TWO_TOOLS)).usage.cost)

    assert 0 < replayed(price) == pytest.approx(replayed.task.info().spent)


def test_an_unknown_price_is_warned_of(make_agent, replayed, caplog):
    agent = make_agent(model_of("openai", "home-made"))
    replayed(lambda: output(agent, TWO_TOOLS))
    assert replayed.task.info().spent == 0
    assert caplog.text.count("no price is known for the model 'home-made'") == 1


def test_a_budget_stops_the_agent_and_nothing_is_paid_twice(app, sandbox, make_agent, provider):
    agent = make_agent(durable=Durable(cost=lambda response: response.usage.total_tokens))

    @app.task(budget=1.5 * TOKENS)
    async def run():
        return await output(agent, TWO_TOOLS)

    task = run.enqueue()
    sandbox.drain()
    assert (task.info().reason, provider.turns, agent.added) == ("budget_exceeded", [1, 2], [1])
    task.retry(budget=10 * TOKENS)
    sandbox.drain()
    assert (task.result(timeout=0), task.info().spent) == ("got 2,11", 3 * TOKENS)
    assert provider.turns == [1, 2, 3]


def test_a_response_that_a_fallback_turns_down_is_charged(make_agent, replayed):
    def is_the_first(response: ModelResponse) -> bool:
        return response.model_name == MODELS["openai"]

    model = FallbackModel(*map(model_of, MODELS), fallback_on=is_the_first)
    agent = make_agent(model, durable=Durable(cost=lambda response: 1))
    replayed(lambda: output(agent, "hello"))
    assert replayed.task.info().spent == 2


@pytest.mark.parametrize(("spare", "fits"), [(100, True), (99, False)])
def test_tokens_count_once_against_a_rate(app, sandbox, make_agent, spare, fits):
    app.resource("tokens", rate=f"{4 * TOKENS + spare}/day")
    first, second = (make_agent(name=name, durable=Durable(tokens="tokens")) for name in "ab")

    @app.task(needs={"tokens": 50})
    async def run():
        await first.run(TWO_TOOLS)
        await rtq.current().asleep("1s")
        await second.run("hello")

    @app.task(needs={"tokens": 100})
    def other():
        pass

    task = run.enqueue()
    sandbox.drain()
    sandbox.advance("1s")
    sandbox.drain()
    waiting = other.enqueue()
    sandbox.drain()
    assert (task.info().state, waiting.info().state == "completed") == ("completed", fits)


def test_the_estimate_stands_if_the_provider_reports_no_usage(app, sandbox, make_agent, provider):
    app.resource("tokens", rate="100/day")
    agent, provider.reports_usage = make_agent(durable=Durable(tokens="tokens")), False

    @app.task(needs={"tokens": 100})
    async def run():
        await agent.run("hello")

    tasks = [run.enqueue(), run.enqueue()]
    sandbox.drain()
    assert [task.info().state for task in tasks] == ["completed", "ready"]


def test_a_bad_price_does_not_lose_the_response(app, sandbox, make_agent):
    agent = make_agent(durable=Durable(cost=lambda response: None))

    @app.task
    async def run():
        await agent.run("hello")

    task = run.enqueue()
    sandbox.drain()
    assert "cost must be a number" in task.info().error
    assert [step.name for step in task.steps()] == ["a.1.model"]


def test_text_is_streamed_once(model, make_agent, replayed):
    agent = make_agent(durable=Durable(stream=True))
    replayed(lambda: output(agent, TWO_TOOLS))
    assert emitted(replayed.task) == ["got ", "2,11"]
    assert len(replayed.task.steps()) == 6


def test_an_event_handler_hears_each_event_once(make_agent, replayed):
    heard = []

    async def handler(ctx, events):
        async for event in events:
            heard.append(event.event_kind)
            break

    agent = make_agent(durable=Durable(stream=True, event_stream_handler=handler))
    replayed(lambda: output(agent, 'add{"a": 1} & add{"a": 2} | got RESULTS'))
    assert (heard.count("function_tool_call"), heard.count("function_tool_result")) == (2, 2)
    assert emitted(replayed.task) == ["got ", "2,3"]


def test_run_stream_and_iter_are_replayed(model, make_agent, replayed, provider):
    agent = make_agent()

    async def both():
        async with agent.run_stream(TWO_TOOLS) as streamed:
            pieces = [piece async for piece in streamed.stream_text(delta=True)]
        async with agent.iter("hello") as run:
            nodes = [type(node).__name__ async for node in run]
        return "".join(pieces), nodes[-1]

    assert replayed(both) == ("got 2,11", "End")
    assert provider.turns == [1, 2, 3, 1]


def test_streaming_can_be_switched_under_a_waiting_task(make_agent, replayed, provider):
    model = FallbackModel(*map(model_of, MODELS))
    agents = [make_agent(model, durable=Durable(stream=stream)) for stream in (True, False)]
    assert replayed(lambda: output(agents[rtq.current().attempt - 1], TWO_TOOLS)) == "got 2,11"
    assert provider.turns == [1, 2, 3]


@pytest.mark.parametrize("stream", [False, True])
def test_an_unknown_price_is_an_error_under_a_budget_before_it_is_paid(
    app, sandbox, make_agent, provider, stream
):
    app.resource("llm", budget="5/day")
    model = FallbackModel(model_of("openai"), model_of("openai", "home-made"))
    agent = make_agent(model, durable=Durable(stream=stream))

    @app.task
    async def run():
        await agent.run("hello")

    tasks = [run.using(budget=5).enqueue(), run.using(needs=["llm"]).enqueue()]
    sandbox.drain()
    for info in (task.info() for task in tasks):
        assert (info.reason, info.spent, provider.requests) == ("fatal", 0, [])
        assert "no price is known for the model 'home-made'" in info.error


def test_a_stream_that_breaks_off_is_charged_what_it_used(
    app, sandbox, model, make_agent, provider
):
    agent = make_agent(durable=Durable(stream=True, cost=lambda it: it.usage.total_tokens))
    provider.trouble = lambda request: Trouble(200)

    @app.task(max_failures=1, budget=10**6)
    async def run():
        await agent.run("a" * 39 + " and sixteen more")

    task = run.enqueue()
    sandbox.drain()
    # Anthropic counts at the start. For OpenAI, the prompt and the first word are estimated.
    assert task.info().spent == (TOKENS if model.system == "anthropic" else 14 + 10)


@pytest.mark.parametrize("how", ["handler", "task"])
def test_a_stream_that_is_cancelled_is_charged_what_it_used(app, sandbox, make_agent, how):
    async def stop_after_a_word(ctx, events):
        await anext(aiter(events))
        if how == "handler":
            limits[0].reschedule(0)
        else:
            await asyncio.sleep(0.15)
            await task.acancel()
            await rtq.current().aspend(0)
        await asyncio.Event().wait()

    durable = Durable(event_stream_handler=stop_after_a_word, cost=lambda it: it.usage.total_tokens)
    agent, limits = make_agent(durable=durable), []

    @app.task(max_failures=1, budget=10**6)
    async def run():
        async with asyncio.timeout(None) as limit:
            limits.append(limit)
            await agent.run("a" * 39 + " and sixteen more")

    task = run.enqueue()
    sandbox.drain()
    assert (task.info().finished_at is not None, task.info().spent) == (True, 14 + 10)


def test_a_response_with_no_count_of_tokens_is_not_free(make_agent, replayed, provider):
    agent, provider.reports_usage = make_agent(), False
    replayed(lambda: output(agent, "hello"), budget=1)
    assert replayed.task.info().spent > 0
