"""An agent's model calls and tool calls are steps."""

import asyncio
import gc
import subprocess
import sys
import weakref

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel
from pydantic_ai import BinaryContent, FunctionToolset, InstrumentationSettings, ModelRetry
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart
from pydantic_ai.models.test import TestModel

import rtq
from rtq.contrib.pydantic_ai import Durable
from tests.agents.models import model_of
from tests.agents.provider import MODELS
from tests.values.stores import noise

TWO_TOOLS = 'add{"a": 1} | add{"a": 10} | got RESULTS'


async def output(agent, prompt, **options):
    return (await agent.run(prompt, **options)).output


def test_a_replay_repeats_no_call(model, make_agent, replayed, provider):
    agent = make_agent()
    assert replayed(lambda: output(agent, TWO_TOOLS)) == "got 2,11"
    assert (provider.turns, agent.added) == ([1, 2, 3], [1, 10])
    names = [step.name for step in replayed.task.steps()]
    assert names == ["a.1.model", "a.1.add", "a.2.model", "a.2.add", "a.3.model", "sleep"]


@pytest.mark.slow
@pytest.mark.parametrize("stored", range(1, 6))
def test_run_sync_resumes_after_any_step(app, sandbox, make_agent, provider, stored):
    agent = make_agent()

    @app.task
    def twice():
        return [agent.run_sync(TWO_TOOLS).output for _ in range(2)]

    task = twice.enqueue()
    sandbox.lose_worker(after_steps=stored)
    sandbox.drain(skip_waits=True)
    assert task.result(timeout=0) == ["got 2,11"] * 2
    assert (provider.turns, agent.added) == ([1, 2, 3] * 2, [1, 10] * 2)


def test_outside_a_task_it_is_an_ordinary_agent(model, make_agent, provider):
    agent = make_agent(durable=Durable(stream=True, tokens="tokens"))
    assert [asyncio.run(output(agent, TWO_TOOLS)) for _ in range(2)] == ["got 2,11"] * 2
    assert provider.turns == [1, 2, 3] * 2


def test_parallel_tools_overlap_and_keep_their_own_results(make_agent, replayed):
    agent, second_ran = make_agent(), asyncio.Event()

    @agent.tool_plain
    async def echo(word: str) -> str:
        await second_ran.wait() if word == "first" else second_ran.set()
        agent.added.append(word)
        return word

    prompt = 'echo{"word": "first"} & echo{"word": "second"} | RESULTS'
    assert replayed(lambda: output(agent, prompt)) == "first,second"
    assert agent.added == ["second", "first"]


def test_model_retry_and_structured_output(model, make_agent, replayed, provider):
    class Sum(BaseModel):
        total: int

    agent, refused = make_agent(output_type=Sum), []

    @agent.tool_plain
    def picky() -> str:
        refused.append(1)
        raise ModelRetry("use add")

    prompt = 'picky{} | final_result{"total": "many"} | final_result{"total": 3}'
    assert replayed(lambda: output(agent, prompt)) == Sum(total=3)
    assert (provider.turns, refused) == ([1, 2, 3], [1])


def test_concurrent_runs_are_found_in_any_order(make_agent, replayed, provider):
    agent = make_agent()

    async def several():
        order = [1, 2] if rtq.current().attempt == 1 else [2, 1]
        runs = {n: agent.run(f'add{{"a": {n}}} | RESULTS') for n in order}
        runs |= {-n: agent.run("the same", run_id=f"sample-{n}") for n in order}
        results = dict(zip(runs, await asyncio.gather(*runs.values()), strict=True))
        return {n: (each.output, each.response.timestamp) for n, each in results.items()}

    assert [text for text, _ in replayed(several).values()] == ["2", "3", "the same", "the same"]
    assert len(provider.requests) == 6


def test_concurrent_runs_that_look_alike_are_refused(app, sandbox, make_agent):
    agent = make_agent()

    @app.task
    async def alike():
        runs = (output(agent, "review it", deps=file) for file in "ab")
        await asyncio.gather(*runs, return_exceptions=True)

    task = alike.enqueue()
    assert sandbox.drain(skip_waits=True) == 1
    assert task.info().error.endswith("give each a run_id")


def test_a_branch_may_repeat_its_prompt(make_agent, replayed, provider):
    agent = make_agent()

    async def branch(word):
        return [await output(agent, word), await output(agent, word)]

    assert replayed(lambda: asyncio.gather(branch("x"), branch("y"))) == [["x", "x"], ["y", "y"]]
    assert len(provider.requests) == 4


def test_an_agent_in_a_tool_resumes_in_the_middle(app, sandbox, make_agent, provider):
    outer, inner = make_agent(name="outer"), make_agent(name="inner")

    @outer.tool_plain
    async def delegate() -> str:
        return await output(inner, TWO_TOOLS)

    @app.task
    async def nested():
        return await output(outer, "delegate{} & delegate{} | RESULTS")

    task = nested.enqueue()
    sandbox.lose_worker(after_steps=1)
    sandbox.drain(skip_waits=True)
    assert task.result(timeout=0) == "got 2,11,got 2,11"
    assert (len(provider.requests), sorted(inner.added)) == (8, [1, 1, 10, 10])
    assert sum(step.name.startswith("inner") for step in task.steps()) == 10


def test_a_long_history_is_not_stored(make_agent, replayed):
    agent = make_agent()
    history = [ModelRequest.user_text_prompt("x" * 2_000_000), ModelResponse([TextPart("yes")])]
    assert replayed(lambda: output(agent, TWO_TOOLS, message_history=history)) == "got 2,11"
    assert max(len(str(step.result)) for step in replayed.task.steps()) < 2000


def test_ids_last_and_instructions_may_change(make_agent, replayed, provider):
    agent = make_agent()

    async def converse():
        first = await agent.run("hello", instructions=f"Attempt {rtq.current().attempt}")
        second = await agent.run("hello", message_history=first.all_messages())
        return first.run_id, second.run_id, second.conversation_id

    assert len(set(replayed(converse))) == 3
    assert len(provider.requests) == 2


def test_any_model_object_will_do(make_agent, replayed, provider):
    agent = make_agent()

    async def with_others():
        with agent.override(model=TestModel(call_tools=[], custom_output_text="a test")):
            faked = await output(agent, "hello")
        return faked, await output(agent, "hello", model=model_of("anthropic"))

    assert replayed(with_others) == ("a test", "hello")
    assert [request.model for request in provider.requests] == [MODELS["anthropic"]]


def test_nothing_of_an_attempt_is_kept(make_agent, replayed):
    agent, left = make_agent(), []

    async def run():
        model = TestModel()
        left.extend(map(weakref.ref, [rtq.current(), model]))
        return await output(agent, "hello", model=model)

    replayed(run)
    gc.collect()
    assert [each() for each in left] == [None] * 6


def test_a_retry_from_a_turn_asks_again_from_there(app, sandbox, make_agent, provider):
    agent = make_agent()

    @app.task
    async def never_content():
        raise rtq.Fatal(await output(agent, TWO_TOOLS))

    task = never_content.enqueue()
    sandbox.drain()
    task.retry(from_step="a.2.model")
    sandbox.drain()
    assert (provider.turns, agent.added) == ([1, 2, 3, 2, 3], [1, 10, 10])


@pytest.mark.parametrize(
    ("result", "words"), [(object(), "cannot be stored"), ("x" * 2**25, "too large")], ids=type
)
def test_a_result_that_cannot_be_stored_fails_at_once(app, sandbox, make_agent, result, words):
    agent = make_agent()
    agent.tool_plain(name="odd")(lambda: result)

    @app.task
    async def run():
        await agent.run("odd{} | done")

    task = run.enqueue()
    assert sandbox.drain(skip_waits=True) == 1
    assert words in task.info().error


def test_a_tool_may_return_an_image(make_agent, replayed):
    agent, image = make_agent(), BinaryContent(noise(900_000), media_type="image/png")
    agent.tool_plain(name="draw")(lambda: image)
    assert "draw" in replayed(lambda: output(agent, "draw{} | done"))
    assert max(len(str(step.result)) for step in replayed.task.steps()) > 900_000


def test_tools_that_would_be_no_steps_by_mistake_are_refused(app, sandbox, make_agent):
    agent = make_agent()
    agent.tool_plain(name="odd", metadata={"rtq": "no"})(lambda: 1)

    @app.task(max_failures=1)
    async def run(late):
        await agent.run("odd{}", toolsets=[FunctionToolset([lambda: 1], id="late")] * late)

    tasks = [run.enqueue(0), run.enqueue(1)]
    sandbox.drain()
    assert "must be True or False" in tasks[0].info().error
    assert "runtime" in tasks[1].info().error


def test_a_replayed_call_is_not_traced_again(make_agent, replayed):
    tracing, spans = TracerProvider(), InMemorySpanExporter()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    settings = InstrumentationSettings(tracer_provider=tracing)
    agent = make_agent(capabilities=[Instrumentation(settings=settings)])
    replayed(lambda: output(agent, TWO_TOOLS))
    kinds = [span.name.split()[0] for span in spans.get_finished_spans()]
    assert (kinds.count("chat"), kinds.count("execute_tool")) == (3, 2)


@pytest.mark.parametrize("options", [{"cost": "free"}, {"tokens": "two words"}, {"stream": "yes"}])
def test_bad_options_are_refused(options):
    with pytest.raises(rtq.InvalidInput, match=next(iter(options))):
        Durable(**options)


def test_a_missing_extra_names_its_install_command():
    code = "import sys; sys.modules['pydantic_ai'] = None; import rtq.contrib.pydantic_ai"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "rtq[pydantic-ai]: pip install 'pydantic-ai-slim" in ended.stderr
