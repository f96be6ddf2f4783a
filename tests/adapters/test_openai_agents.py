import asyncio
import functools
import gc
import os
import sys
from dataclasses import dataclass

import agents
import pytest
from agents import Agent, GuardrailFunctionOutput, RunConfig, Runner, function_tool
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI
from openai.types.responses import ResponseOutputMessage
from openai.types.responses.response_output_item import McpApprovalRequest

import rtq
from rtq.contrib.openai_agents import durable, durable_session, run_id
from tests.adapters.common import PRICE, emitted, fail_once, names
from tests.agents.provider import Trouble
from tests.support.waiting import outcomes

pytestmark = pytest.mark.slow


@functools.cache
def model_of(kind=agents.OpenAIResponsesModel, name="gpt-4o"):
    return kind(name, AsyncOpenAI(base_url=os.environ["OPENAI_BASE_URL"], max_retries=0))


@pytest.fixture
def done():
    return []


@pytest.fixture
def make(done):
    """A plain agent, whose tools note their calls in `done`."""

    @function_tool
    def add(a: int) -> int:
        done.append(a)
        return a + 1

    @function_tool(needs_approval=True)
    async def refund(order: int) -> str:
        done.append(f"refund {order}")
        return "refunded"

    def make(*tools, name="a", **fields):
        return Agent(name=name, tools=[add, refund, *tools], **{"model": model_of()} | fields)

    return make


def running(agent, prompt, **options):
    async def handler():
        return (await Runner.run(agent, prompt, **options)).final_output

    return handler


def streaming(agent, prompt, **options):
    async def handler():
        result = Runner.run_streamed(agent, prompt, **options)
        events = [e.data async for e in result.stream_events() if e.type == "raw_response_event"]
        return "".join(each.delta for each in events if each.type == "response.output_text.delta")

    return handler


def blocking(agent, prompt, **options):
    return lambda: Runner.run_sync(agent, prompt, **options).final_output


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("way", [running, streaming, blocking])
@pytest.mark.parametrize("api", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_nothing_stored_is_repeated(app, start, answer, make, done, provider, api, way, stream):
    app.resource("llm", trips_on=rtq.http_outage)
    fail_once(provider, turn=2)
    agent = durable(make(model=model_of(api)), needs=["llm"], stream=stream)
    task = start(way(agent, 'add{"a":1} & add{"a":1} | refund{"order":7} & add{"a":3} | RESULTS'))
    assert answer(task) == {"order": 7}
    assert task.result(timeout=0) == "2,2,refunded,4"
    assert (provider.turns, done) == ([1, 2, 2, 3], [1, 1, 3, "refund 7"])
    assert outcomes(task) == ["outage", "suspended", "completed"]
    assert task.info().spent == pytest.approx(3 * PRICE)
    assert emitted(task) == ["2,2,refunded,4"] * stream
    assert names(task)[:2] == ["a.1.model", "a.1.add"]


def test_it_works_as_usual_outside_a_task(make):
    agent = durable(make(model="gpt-4o"), needs=["llm"])
    assert agent.model == "gpt-4o"
    result = asyncio.run(Runner.run(agent, 'add{"a":1} | refund{"order":7}'))
    assert [each.tool_name for each in result.interruptions] == ["refund"]


def test_a_deploy_may_change_the_prompt_model_and_name(
    start, answer, sandbox, make, done, provider
):
    script = 'add{"a":1} | refund{"order":7} | RESULTS'
    code = {"agent": durable(make(name="old")), "first": "hello", "second": script}

    async def handler():
        first = await Runner.run(code["agent"], code["first"])
        return first.final_output, (await Runner.run(code["agent"], code["second"])).final_output

    task = start(handler)
    edited = make(
        function_tool(lambda: 1, name_override="new"),
        name="b",
        instructions="Be brief.",
        model=model_of(name="gpt-4o-mini"),
    )
    code.update(agent=durable(edited), first="hi", second=script + "!")
    gc.collect()  # A new worker would not have the old agent.
    sandbox.deploy("edited")
    answer(task)
    assert task.result(timeout=0) == ["hello", "2,refunded!"]
    assert (provider.turns, done) == ([1, 1, 2, 3], [1, "refund 7"])


def test_a_rejection_reaches_the_model_and_outlasts_its_rule(start, answer, sandbox, make, done):
    limit = [100]

    async def is_large(ctx, arguments, id):
        return arguments["amount"] > limit[0]

    @function_tool(needs_approval=is_large)
    def pay(amount: int) -> str:
        done.append(amount)
        return "paid"

    script = 'pay{"amount":5} & pay{"amount":500} & pay{"amount":"6"} | RESULTS'
    task = start(running(durable(make(pay)), script))
    limit[0] = 1000
    assert answer(task, False, "too much") == {"amount": 500}
    assert answer(task) == {"amount": "6"}
    assert task.result(timeout=0) == "paid,A person rejected this call: too much,paid"
    assert done == [5, 6]


@pytest.mark.parametrize("wrap", [lambda agent: agent, agents.handoff])
def test_handoffs_are_durable_even_in_a_circle(start, answer, make, done, provider, wrap):
    first, second = make(), make(name="b")
    first.handoffs, second.handoffs = [wrap(second)], [wrap(first)]
    script = 'transfer_to_b{} | add{"a":1} | transfer_to_a{} | refund{"order":7} | done'
    task = start(running(durable(first), script))
    answer(task)
    assert (task.result(timeout=0), provider.turns) == ("done", [1, 2, 3, 4, 5])
    assert "b.2.add" in names(task)
    assert done == [1, "refund 7"]


HANDING_OVER = 'transfer_to_b{} | refund{"order":7} | done'


def test_on_handoff_runs_once(start, answer, make, done):
    handoff = agents.handoff(make(name="b"), on_handoff=lambda ctx: done.append("told"))
    task = start(running(durable(make(handoffs=[handoff])), HANDING_OVER))
    answer(task)
    assert (task.result(timeout=0), done) == ("done", ["told", "refund 7"])


def test_steps_and_questions_show_no_key_but_the_handlers_own(start, make):
    async def handler():
        await rtq.current().astep("own", lambda: None, key="a/b")
        with run_id(7):
            await Runner.run(durable(make()), 'refund{"order":7}')

    shown = [(each.kind, each.key) for each in start(handler).steps()]
    assert shown == [("step", "a/b"), ("step", None), ("ask", None)]


def test_on_handoff_may_change_the_context_only_if_it_is_no_step(start, answer, make):
    handoff = agents.handoff(make(name="b"), on_handoff=lambda ctx: ctx.context.append("b"))

    def handing_over(**options):
        async def handler():
            agent, desks = durable(make(handoffs=[handoff]), **options), []
            await Runner.run(agent, HANDING_OVER, context=desks)
            return desks

        return start(handler)

    assert "tools={'transfer_to_b': False}" in handing_over().info().error
    answer(task := handing_over(tools={"transfer_to_b": False}))
    assert task.result(timeout=0) == ["b"]


@pytest.mark.parametrize(("error", "tries"), [(ValueError(), 1), (rtq.Defer("1s"), 2)])
def test_a_handoffs_formatter_gets_its_failures_only(start, answer, make, done, error, tries):
    def tell(ctx):
        done.append("told")
        if len(done) == 1:
            raise error

    handoff = agents.handoff(
        make(name="b"), on_handoff=tell, failure_error_function=lambda ctx, error: "no"
    )
    task = start(running(durable(make(handoffs=[handoff])), HANDING_OVER))
    answer(task)
    assert (task.result(timeout=0), done) == ("done", ["told"] * tries + ["refund 7"])


def test_a_durable_agent_as_a_tool_may_ask_and_meet_an_outage(
    app, start, answer, make, done, provider
):
    app.resource("llm", trips_on=rtq.http_outage)
    inner = durable(make(name="inner"), needs=["llm"])
    script = 'refund{"order":7} | RESULTS'
    tool = inner.as_tool("clerk", "", input_builder=lambda options: script)
    fail_once(provider, turn=2)
    task = start(running(durable(make(tool)), 'clerk{"input":"x"} & clerk{"input":"x"} | RESULTS'))
    answer(task)
    answer(task)
    assert task.result(timeout=0) == "refunded,refunded"
    assert (len(provider.requests), done) == (7, ["refund 7"] * 2)
    assert task.info().spent == pytest.approx(6 * PRICE)


def test_a_plain_agent_as_a_tool_is_one_step(start, make, provider):
    def calling(script):
        tool = make(name="inner").as_tool("clerk", "", input_builder=lambda options: script)
        return running(durable(make(tool)), 'clerk{"input":"x"} | RESULTS')

    assert start(calling("hello")).result(timeout=0) == "hello"
    assert len(provider.requests) == 3
    assert "a budget cannot cap" in start(calling("hello"), budget=1).info().error
    assert "durable(agent).as_tool" in start(calling('refund{"order":7}')).info().error


def test_guardrails_are_steps(start, answer, make, done):
    def check(ctx, agent, value):
        done.append("checked")
        return GuardrailFunctionOutput({"why": "rude"}, "rude" in str(value))

    guardrails = {
        "input_guardrails": [agents.InputGuardrail(check)],
        "output_guardrails": [agents.OutputGuardrail(check)],
    }
    agent = durable(make(**guardrails))

    async def handler():
        try:
            await Runner.run(agent, "rude")
        except agents.InputGuardrailTripwireTriggered as error:
            why = error.guardrail_result.output.output_info
        return why, (await Runner.run(agent, 'refund{"order":7} | done')).final_output

    answer(task := start(handler))
    assert task.result(timeout=0) == [{"why": "rude"}, "done"]
    assert done == ["checked", "checked", "refund 7", "checked"]


def test_a_tools_error_goes_to_the_model_and_not_its_breaker(app, start, answer, make, done):
    app.resource("llm", trips_on=lambda error: True)

    @function_tool(failure_error_function=lambda ctx, error: f"sorry: {error!r}")
    def flaky() -> str:
        done.append("try")
        raise KeyError("no")

    @function_tool
    async def slow() -> str:
        await asyncio.sleep(100)

    tools = {"flaky": {"max_failures": 2, "backoff": 0}, "slow": {"timeout": 0.01}}
    agent = durable(make(flaky, slow), needs=["llm"], tools=tools)
    answer(task := start(running(agent, 'flaky{} | slow{} | refund{"order":7} | RESULTS')))
    assert task.result(timeout=0).startswith("sorry: KeyError('no'),An error occurred")
    assert (done, outcomes(task)) == (["try", "try", "refund 7"], ["suspended", "completed"])


@pytest.mark.parametrize("options", [{}, False])
@pytest.mark.parametrize(
    ("error", "outcome"),
    [(lambda: rtq.Outage("crm"), "outage"), (lambda: rtq.Defer(1), "deferred")],
)
def test_rtqs_endings_get_through_a_tool(start, make, done, provider, options, error, outcome):
    @function_tool
    async def crm() -> str:
        done.append("try")
        if len(done) == 1:
            raise error()
        return "found"

    task = start(running(durable(make(crm), tools={"crm": options}), "crm{} | RESULTS"))
    assert (task.result(timeout=0), outcomes(task)) == ("found", [outcome, "completed"])
    assert provider.turns == [1, 2]


def test_only_a_tool_that_is_no_step_may_wait(start, make):
    @function_tool(failure_error_function=None)
    async def nap() -> str:
        await rtq.current().asleep("1h")
        return "rested"

    task = start(running(durable(make(nap), tools={"nap": False}), "nap{} | RESULTS"))
    assert task.result(timeout=0) == "rested"
    assert "tools={'nap': False}" in start(running(durable(make(nap)), "nap{}")).info().error


@dataclass
class Booking:
    seat: int


def test_a_tools_result_is_rebuilt_charged_and_undone(app, start, sandbox, make, done):
    @app.task
    def unbook(booking: Booking):
        done.append(booking)

    @function_tool
    def book() -> Booking:
        return Booking(4)

    tools = {"book": {"undo": unbook, "cost": lambda booking: booking["seat"]}}
    task = start(running(durable(make(book), cost=1, tools=tools), 'book{} | refund{"order":7}'))
    task.cancel()
    sandbox.drain()
    assert (done, task.info().spent) == ([Booking(4)], 6)
    assert start(running(durable(make(book)), "book{} | RESULTS")).result(0) == "Booking(seat=4)"


def test_structured_output(start, make):
    async def handler():
        return (
            await Runner.run(durable(make(output_type=Booking)), '{"response":{"seat":4}}')
        ).final_output.seat

    assert start(handler).result(timeout=0) == 4


def test_sessions(start, answer, make):
    def chatting(session):
        async def handler():
            for prompt in ("hello", "hello", 'refund{"order":7} | done'):
                await Runner.run(durable(make()), prompt, session=session)

        return handler

    session = agents.SQLiteSession("chat")
    answer(task := start(chatting(durable_session(session))))
    task.result(timeout=0)
    assert len(asyncio.run(session.get_items())) == 8
    answer(task := start(chatting(agents.SQLiteSession("plain"))))
    assert "durable_session" in task.info().error


def test_concurrent_runs_with_one_prompt_need_ids(start, make, provider):
    agent = durable(make())

    async def one(row):
        with run_id(row):
            return (await Runner.run(agent, "hello")).final_output

    async def apart():
        return await asyncio.gather(one(1), one(2))

    async def alike():
        await asyncio.gather(Runner.run(agent, "hello"), Runner.run(agent, "hello"))

    assert (start(apart).result(timeout=0), len(provider.requests)) == (["hello"] * 2, 2)
    assert "give each a run_id" in start(alike).info().error


def test_prices(start, make, provider):
    unknown = make(model=model_of(name="mine"))
    assert "no price is known" in start(running(durable(unknown), "hi"), budget=1).info().error
    assert not provider.requests
    priced = durable(unknown, cost=lambda response: response.usage.total_tokens)
    assert start(running(priced, "hi"), budget=5000).info().spent == 1100
    provider.trouble = lambda request: Trouble(200)
    task = start(running(durable(make(), stream=True), "one two"), max_failures=1)
    assert 0 < task.info().spent < PRICE


def test_a_model_by_name(start, make, provider):
    assert start(running(durable(make(model="gpt-4o-mini")), "hi")).info().spent == 0.00021
    assert [each.model for each in provider.requests] == ["gpt-4o-mini"]


@pytest.mark.parametrize("way", [running, streaming, blocking])
def test_a_name_is_looked_up_by_the_runs_own_provider(start, make, provider, way):
    class Private(agents.ModelProvider):
        def get_model(self, name):
            return model_of(name=f"private-{name}")

    agent = durable(make(model="first", handoffs=[make(name="b", model="second")]), cost=1)
    task = start(way(agent, "transfer_to_b{} | hi", run_config=RunConfig(model_provider=Private())))
    assert (task.result(timeout=0), task.info().spent) == ("hi", 2)
    assert [each.model for each in provider.requests] == ["private-first", "private-second"]


def test_what_cannot_be_durable_is_refused(start, make):
    task = start(running(durable(make()), "hi", run_config=RunConfig(model=model_of())))
    assert "agent.clone(model=...)" in task.info().error
    task = start(running(durable(make(agents.LocalShellTool(lambda request: ""))), "hi"))
    assert "LocalShellTool cannot be stored" in task.info().error
    assert start(running(durable(make(agents.WebSearchTool())), "hi")).result(timeout=0) == "hi"
    with pytest.raises(rtq.InvalidInput, match="'refnud', which is no tool"):
        durable(make(), tools={"refnud": {"once": True}})
    with pytest.raises(rtq.InvalidInput, match="no option 'retries'"):
        durable(make(), tools={"add": {"retries": 3}})


MCP_SERVER = """
import sys
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")

@server.tool()
def order(item: str) -> str:
    print(item, file=open(sys.argv[1], "a"), flush=True)
    return "ordered"

server.run()
"""


def test_mcp_tools_are_steps_and_may_need_approval(start, answer, make, tmp_path):
    program = {"command": sys.executable, "args": ["-c", MCP_SERVER, str(tmp_path / "orders")]}

    async def handler():
        options = {"require_approval": "always", "client_session_timeout_seconds": 90}
        async with MCPServerStdio(program, **options) as server:
            agent = durable(make(mcp_servers=[server]))
            return (await Runner.run(agent, 'order{"item":"tea"} | RESULTS')).final_output

    assert answer(task := start(handler)) == {"item": "tea"}
    assert task.result(timeout=0) == "ordered"
    assert (tmp_path / "orders").read_text() == "tea\n"


def test_a_hosted_mcp_tool_asks(start, answer, make):
    class Asking(agents.Model):
        stream_response = None

        async def get_response(self, input, **request):
            if input[-1].get("type") == "mcp_approval_response":
                text = {"type": "output_text", "text": input[-1]["reason"], "annotations": []}
                item = ResponseOutputMessage(
                    id="m", type="message", role="assistant", status="completed", content=[text]
                )
            else:
                item = McpApprovalRequest(
                    id="r",
                    type="mcp_approval_request",
                    name="drop",
                    arguments="{}",
                    server_label="db",
                )
            return agents.ModelResponse([item], agents.Usage(), None)

    hosted = agents.HostedMCPTool(
        {"type": "mcp", "server_label": "db", "require_approval": "always"}
    )
    task = start(running(durable(make(hosted, model=Asking())), "hi"))
    answer(task, False, "no")
    assert task.result(timeout=0) == "A person rejected this call: no"


@pytest.mark.parametrize("way", [running, streaming, blocking])
def test_a_long_backoff_suspends_the_task(start, make, provider, way):
    fail_once(provider, turn=2)
    agent = durable(make(), max_failures=2, backoff="1h")
    task = start(way(agent, 'add{"a":1} | RESULTS'))
    assert (task.result(timeout=0), outcomes(task)) == ("2", ["suspended", "completed"])
    assert provider.turns == [1, 2, 2]


def test_runs_on_a_handlers_own_loop(start, answer, make, provider):
    agent = durable(make())

    async def both():
        runs = (Runner.run(agent, f'refund{{"order":{n}}} | {n}') for n in (1, 2))
        return [each.final_output for each in await asyncio.gather(*runs)]

    task = start(lambda: [asyncio.run(running(agent, "hi")()), *asyncio.run(both())])
    answer(task)
    answer(task)
    assert (task.result(timeout=0), len(provider.requests)) == (["hi", "1", "2"], 5)


def test_a_tools_guardrail_and_timeout_are_stored(start, answer, make, done):
    @agents.tool_input_guardrail
    def forbid(data):
        done.append("checked")
        return agents.ToolGuardrailFunctionOutput.reject_content("forbidden")

    @function_tool(timeout=0.01, timeout_error_function=lambda ctx, error: "late")
    async def slow() -> str:
        done.append("slow")
        await asyncio.sleep(100)

    drop = function_tool(lambda: "dropped", name_override="drop", tool_input_guardrails=[forbid])
    agent = durable(make(drop, slow))
    answer(task := start(running(agent, 'drop{} | slow{} | refund{"order":7} | RESULTS')))
    assert task.result(timeout=0) == "forbidden,late,refunded"
    assert done == ["checked", "slow", "refund 7"]


def test_an_error_that_the_sdk_would_raise_reaches_the_handler(start, make):
    async def fail(ctx, arguments):
        raise KeyError("no")

    agent = durable(make(agents.FunctionTool("fail", "", {}, fail, strict_json_schema=False)))

    async def handler():
        try:
            await Runner.run(agent, "fail{}")
        except rtq.StepFailed as failed:
            return failed.is_a(KeyError)

    assert start(handler).result(timeout=0)
    task = start(running(agent, "fail{}"))
    assert (outcomes(task), task.info().error) == (["error"] * 3, "KeyError: 'no'")


def test_tokens_count_against_a_rate(app, start, make):
    app.resource("tokens", rate="1200/min")
    agent = durable(make(), needs={"tokens": 1}, tokens="tokens")
    task = start(running(agent, 'add{"a":1} | add{"a":2} | done'))
    assert (task.result(timeout=0), outcomes(task)[0]) == ("done", "suspended")


def test_only_a_tool_that_is_no_step_may_change_the_context(start, make):
    @function_tool
    def sit(ctx: agents.RunContextWrapper[Booking]) -> str:
        ctx.context.seat += 1
        return str(ctx.context.seat)

    def sitting(**options):
        agent = durable(make(sit), **options)
        return lambda: Runner.run_sync(agent, "sit{} | RESULTS", context=Booking(1)).final_output

    assert "changed the run's context" in start(sitting()).info().error
    assert start(sitting(tools={"sit": False})).result(timeout=0) == "2"
