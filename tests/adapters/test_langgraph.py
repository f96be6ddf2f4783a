import asyncio
import functools
import operator
import os
from typing import Annotated, Any, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import RemoveMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

import rtq
from rtq.contrib._agent_calls import Caller
from rtq.contrib.langgraph import durable, run_id
from tests.adapters.common import PRICE, emitted, fail_once, names
from tests.support.waiting import outcomes

pytestmark = pytest.mark.slow


@functools.cache
def model_of(name="gpt-4o"):
    return ChatOpenAI(model=name, base_url=os.environ["OPENAI_BASE_URL"], max_retries=0)


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    value: Annotated[Any, lambda old, new: new]


def chain(*nodes, state=Log, **options):
    builder = StateGraph(state).add_sequence(nodes)
    return builder.set_entry_point(next(iter(builder.nodes))).compile(**options)


def ask(state):
    return {"log": [interrupt("Go on?")["approved"]]}


def invoking(graph, input, pick, **options):
    return lambda: pick(graph.invoke(input, **options))


def awaiting(graph, input, pick, **options):
    async def handler():
        return pick(await graph.ainvoke(input, **options))

    return handler


def streaming(graph, input, pick, **options):
    async def handler():
        chunks = [
            e async for e in graph.astream(input, stream_mode=["messages", "values"], **options)
        ]
        return pick([chunk for mode, chunk in chunks if mode == "values"][-1])

    return handler


@pytest.fixture(params=[invoking, awaiting])
def way(request):
    return request.param


@pytest.fixture
def done():
    return []


@pytest.fixture
def tools(done):
    @tool
    def add(a: int) -> int:
        """Add one."""
        done.append(a)
        return a + 1

    @tool
    def refund(order: int) -> str:
        """Refund an order."""
        if not (answer := interrupt({"order": order}))["approved"]:
            return answer["note"]
        done.append(f"refund {order}")
        return "refunded"

    return [add, refund]


def said(prompt):
    return {"messages": [("user", prompt)]}


def last(state):
    return state["messages"][-1].text


def log(state):
    return state["log"]


def by_hand(tools, **options):
    def agent(state):
        return {"messages": model_of().bind_tools(tools).invoke(state["messages"])}

    builder = StateGraph(MessagesState).add_node(agent).add_node(ToolNode(tools, **options))
    builder.add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    return builder.set_entry_point("agent").compile()


def prebuilt(tools):
    return create_agent(model_of(), tools)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("way", [invoking, awaiting, streaming])
@pytest.mark.parametrize("build", [by_hand, prebuilt])
def test_nothing_stored_is_repeated(app, start, answer, tools, done, provider, build, way, stream):
    app.resource("llm", trips_on=rtq.http_outage)
    fail_once(provider, turn=2)
    graph = durable(build(tools), needs=["llm"], stream=stream)
    script = 'add{"a":1} & add{"a":1} | add{"a":3} & refund{"order":7} | so RESULTS'
    task = start(way(graph, said(script), last))
    assert answer(task) == {"order": 7}
    assert task.result(timeout=0) == "so 2,2,4,refunded"
    assert (provider.turns, sorted(done, key=str)) == ([1, 2, 2, 3], [1, 1, 3, "refund 7"])
    assert outcomes(task) == ["outage", "suspended", "completed"]
    assert task.info().spent == pytest.approx(3 * PRICE)
    assert emitted(task) == ["so ", "2,2,4,refunded"] * stream


def test_it_works_as_usual_outside_a_task():
    graph, config = durable(chain(ask, checkpointer=InMemorySaver())), {"thread_id": "1"}
    assert graph.invoke({}, config)["__interrupt__"][0].value == "Go on?"
    assert asyncio.run(graph.ainvoke(Command(resume={"approved": 3}), config)) == {"log": [3]}


def test_a_deploy_may_change_the_prompt_model_and_name(
    start, answer, sandbox, tools, done, provider
):
    code = {"graph": durable(prebuilt(tools)), "script": 'add{"a":1} | refund{"order":7} | RESULTS'}
    task = start(lambda: [last(code["graph"].invoke(said(e))) for e in ("hi", code["script"])])
    edited = create_agent(model_of("gpt-4o-mini"), tools, system_prompt="Be brief.", name="new")
    code.update(graph=durable(edited), script=code["script"] + "!")
    sandbox.deploy("edited")
    answer(task)
    assert task.result(timeout=0) == ["hi", "2,refunded!"]
    assert (provider.turns, done) == ([1, 1, 2, 3], [1, "refund 7"])


@pytest.mark.parametrize(("edit", "choice"), [(["paid"], "reuse"), (["audit", "pay"], "as_new")])
def test_a_renamed_or_inserted_node_holds_the_task(start, answer, sandbox, done, way, edit, choice):
    def build(names):
        return durable(chain(*[(name, lambda _, n=name: done.append(n)) for name in names], ask))

    graph = build(["pay"])
    task = start(way(graph, {}, log))
    vars(graph).update(vars(build(edit)))
    sandbox.deploy("edited")
    answer(task)
    assert (task.info().waiting_on[0].kind, done) == ("fix", ["pay"])
    task.retry(**{choice: True})
    sandbox.drain()
    assert (task.result(timeout=0), done) == ([True], ["pay", *edit[:-1]])


@pytest.mark.parametrize("build", [by_hand, prebuilt])
def test_each_of_several_interrupts_gets_its_own_answer(start, answer, tools, done, way, build):
    script = 'refund{"order":1} & refund{"order":2} & refund{"order":3} | RESULTS'
    task = start(way(durable(build(tools)), said(script), last))
    for _ in range(3):
        order = task.info().waiting_on[0].about["order"]
        answer(task, order == 2, f"not {order}")
    assert (task.result(timeout=0), done) == ("not 1,refunded,not 3", ["refund 2"])


def test_a_step_before_an_interrupt_runs_once(start, answer, done, way):
    def node(state):
        rtq.current().step("refund", done.append, "refund")
        first = interrupt("First?")
        rtq.current().step("mail", done.append, "mail")
        return {"log": [first, interrupt("Second?")]}

    task = start(way(durable(chain(node)), {}, log))
    assert task.info().waiting_on[0].text == "First?"
    answer(task, True, "yes")
    answer(task, False)
    assert task.result(0) == [{"approved": True, "note": "yes"}, {"approved": False, "note": None}]
    assert done == ["refund", "mail"]


def test_a_call_that_an_interrupt_would_repeat_is_refused(start, tools, done, way):
    def error_of(function):
        return (
            start(way(durable(chain(("node", lambda s: (function(s), ask(s))))), {}, log))
            .info()
            .error
        )

    assert "it calls the tool 'add'" in error_of(lambda state: tools[0].invoke({"a": 1}))
    assert "it calls a model" in error_of(lambda state: model_of().invoke("hi"))
    assert "make that graph durable" in error_of(chain(ask).invoke)
    assert done == [1]


def test_the_human_in_the_loop_middleware(start, answer, tools, done):
    middleware = [HumanInTheLoopMiddleware({"add": True})]
    graph = durable(create_agent(model_of(), tools, middleware=middleware))
    task = start(invoking(graph, said('add{"a":1} | add{"a":2} | RESULTS'), last))
    answer(task)
    answer(task, False, "enough")
    assert "enough" in task.result(timeout=0)
    assert done == [1]


def test_a_fan_out_to_subgraphs(start, answer, done, way):
    def work(state):
        done.append(state["value"])
        return {"log": [state["value"]]}

    def route(state):
        done.append("route")
        return [Send("item", {"value": each}) for each in state["value"]]

    builder = StateGraph(Log).add_node("item", chain(work, ask))
    graph = durable(builder.add_conditional_edges(START, route).compile())
    task = start(way(graph, {"value": list("aab")}, log))
    for _ in range(3):
        answer(task)
    assert task.result(timeout=0) == ["a", True, "a", True, "b", True]
    assert sorted(done) == ["a", "a", "b", "route"]
    assert "item/work" in names(task)


def test_a_durable_graph_inside_a_node(start, answer, done, way):
    inner = durable(chain(("pay", lambda state: done.append("pay")), ask, ("again", ask)))
    task = start(way(durable(chain(("outer", lambda state: inner.invoke({})))), {}, log))
    answer(task)
    answer(task, False)
    assert (task.result(timeout=0), done) == ([True, False], ["pay"])


def test_a_subgraph_may_command_its_parent(start, answer, way):
    def leave(state):
        return Command(graph=Command.PARENT, goto="ask", update={"log": ["left"]})

    builder = StateGraph(Log).add_node("inner", chain(leave)).add_node(ask)
    answer(task := start(way(durable(builder.set_entry_point("inner").compile()), {}, log)))
    assert task.result(timeout=0) == ["left", True]


def test_a_graphs_own_checkpointer_carries_a_thread(start, answer, tools, provider, way):
    graph = durable(create_agent(model_of(), tools, checkpointer=InMemorySaver()))
    config = {"configurable": {"thread_id": "chat"}}

    def count(state):
        return len(state["messages"])

    for expected in (4, 8):
        answer(task := start(way(graph, said('refund{"order":7} | ok'), count, config=config)))
        assert task.result(timeout=0) == count(graph.get_state(config).values) == expected
    task = start(
        lambda: [count(graph.invoke(said(e), config)) for e in ("a", 'refund{"order":7} | ok')]
    )
    answer(task)
    assert (task.result(timeout=0), count(graph.get_state(config).values)) == ([10, 14], 14)
    assert len(provider.requests) == 7


def test_messages_keep_their_ids(start, answer):
    def trim(state):
        return {"messages": [RemoveMessage(each.id) for each in state["messages"][:2]]}

    nodes = [
        ("say", lambda s: said("b")),
        ("more", lambda s: said("c")),
        trim,
        ("ask", lambda s: interrupt(1) and None),
    ]
    graph = durable(chain(*nodes, state=MessagesState))
    answer(task := start(invoking(graph, said("a"), lambda s: [e.text for e in s["messages"]])))
    assert task.result(timeout=0) == ["c"]


@pytest.mark.parametrize("in_place", [False, True])
def test_storage_grows_with_what_a_run_adds(start, sandbox, in_place):
    def grow(state):
        line = os.urandom(200).hex()
        state["value"].append(line) if in_place else state.update(value=[*state["value"], line])
        return state

    def size(turns):
        builder = (
            StateGraph(TypedDict("Lines", {"value": list})).add_node(grow).set_entry_point("grow")
        )
        builder.add_conditional_edges("grow", lambda s: "grow" if len(s["value"]) < turns else END)
        task = start(lambda: len(durable(builder.compile()).invoke({"value": []})["value"]))
        assert task.result(timeout=0) == turns
        return sum(len(str(each.result)) for each in task.steps())

    assert size(80) < 4.2 * size(20)


def test_a_change_in_place_that_is_not_returned_is_refused(start):
    graph = durable(chain(("node", lambda state: state["value"].append(1))))
    assert "'value' in place" in start(lambda: graph.invoke({"value": []})).info().error
    deep = durable(chain(("node", lambda state: state["value"][0].update(done=1) or {"log": [1]})))
    assert "'value' in place" in start(lambda: deep.invoke({"value": [{}]})).info().error


def test_a_rejection_is_false(start, answer, way):
    def review(state):
        first, second = interrupt("One?"), interrupt("Two?")
        return {"log": [bool(first), bool(second)], "value": first}

    graph = durable(chain(review, ("pay", lambda state: {"log": [bool(state["value"])]})))
    task = start(way(graph, {}, log))
    answer(task, False)
    answer(task, False)
    assert task.result(timeout=0) == [False] * 3


def test_a_tool_node_handles_errors_by_type(app, start, answer, tools, done, way):
    app.resource("llm", trips_on=lambda error: True)

    @tool
    def flaky() -> str:
        """Fail."""
        done.append("try")
        raise KeyError("no")

    def sorry(error: KeyError):
        return f"sorry: {error!r}"

    options = {"flaky": {"max_failures": 2, "backoff": 0}}
    graph = durable(
        by_hand([*tools, flaky], handle_tool_errors=sorry), needs=["llm"], tools=options
    )
    answer(task := start(way(graph, said('flaky{} | refund{"order":7} | RESULTS'), last)))
    assert task.result(timeout=0) == "sorry: KeyError('no'),refunded"
    assert (done, outcomes(task)) == (["try", "try", "refund 7"], ["suspended", "completed"])
    answer(
        task := start(
            way(durable(prebuilt(tools)), said('add{"a":"x"} | refund{"order":7} | RESULTS'), last)
        )
    )
    assert "a: Input should be a valid integer" in task.result(timeout=0)


@pytest.mark.parametrize("options", [{}, False])
@pytest.mark.parametrize(
    ("error", "outcome"),
    [(lambda: rtq.Outage("crm"), "outage"), (lambda: rtq.Defer(1), "deferred")],
)
def test_rtqs_endings_get_through_handlers_of_errors(start, done, way, options, error, outcome):
    def crm(query: str = "") -> str:
        """Look a customer up."""
        done.append("try")
        if len(done) == 1:
            raise error()
        return "found"

    graph = durable(by_hand([crm], handle_tool_errors=True), tools={"crm": options})
    task = start(way(graph, said("crm{} | RESULTS"), last))
    assert (task.result(timeout=0), outcomes(task)) == ("found", [outcome, "completed"])
    done.clear()
    builder = StateGraph(Log).set_entry_point("node")
    builder.add_node(
        "node",
        lambda s: {"log": [crm()]},
        retry_policy=RetryPolicy(),
        error_handler=lambda s: {"log": ["handled"]},
    )
    task = start(way(durable(builder.compile(), nodes={"node": options}), {}, log))
    assert (task.result(timeout=0), outcomes(task)) == (["found"], [outcome, "completed"])


def test_a_retry_policy_sees_the_error(start, answer, done, way):
    def node(state):
        done.append("try")
        if len(done) == 1:
            raise KeyError

    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=KeyError)
    builder = StateGraph(Log).add_node(node, retry_policy=policy).add_node(ask)
    graph = durable(builder.set_entry_point("node").add_edge("node", "ask").compile())
    answer(task := start(way(graph, {}, log)))
    assert (outcomes(task), done) == (["suspended", "completed"], ["try", "try"])


def test_a_failed_node_runs_again_and_its_siblings_do_not(start, done, way):
    def node(name):
        def run(state):
            done.append(name)
            if done.count("b") == 1 and name == "b":
                raise KeyError
            return {"log": [name]}

        return run

    builder = StateGraph(Log)
    for name in "abcd":
        builder.add_node(name, node(name)).add_edge(START, name)
    task = start(way(durable(builder.compile()), {}, log))
    assert (task.result(timeout=0), sorted(done)) == (list("abcd"), list("abbcd"))


def test_only_a_node_that_is_no_step_may_wait(start):
    async def rest(state):
        await rtq.current().asleep("1h")
        return {"log": ["rested"]}

    assert start(awaiting(durable(chain(rest), nodes={"rest": False}), {}, log)).result(0) == [
        "rested"
    ]
    assert "nodes={'rest': False}" in start(awaiting(durable(chain(rest)), {}, log)).info().error


class Seat(BaseModel):
    number: int


def test_structured_output_is_rebuilt(start):
    graph = durable(create_agent(model_of(), response_format=ToolStrategy(Seat)))
    task = start(
        invoking(graph, said('Seat{"number":4}'), lambda s: s["structured_response"].number)
    )
    assert task.result(timeout=0) == 4


def test_a_class_that_no_longer_fits_holds_the_task(start, answer, sandbox, monkeypatch):
    task = start(
        invoking(durable(chain(("seat", lambda s: {"value": Seat(number=4)}), ask)), {}, log)
    )
    monkeypatch.delitem(Seat.model_fields, "number")
    sandbox.deploy("edited")
    answer(task)
    assert task.info().waiting_on[0].kind == "fix"


def test_a_tool_is_charged_and_undone(app, start, sandbox, tools, done):
    @app.task
    def subtract(result: int):
        done.append(f"undo {result}")

    options = {"add": {"undo": subtract, "cost": lambda result: result}}
    graph = durable(prebuilt(tools), cost=1, tools=options)
    task = start(invoking(graph, said('add{"a":3} | refund{"order":7}'), last))
    task.cancel()
    sandbox.drain()
    assert (done, task.info().spent) == ([3, "undo 4"], 6)


def test_prices(start, provider, way):
    unknown = create_agent(model_of("mine"))
    assert (
        "no price is known" in start(way(durable(unknown), said("hi"), last), budget=1).info().error
    )
    assert not provider.requests
    priced = durable(unknown, cost=lambda message: message.usage_metadata["total_tokens"])
    assert start(way(priced, said("hi"), last), budget=5000).info().spent == 1100
    graph = chain(("parse", lambda state: int(model_of().invoke("hi").text)))
    assert start(way(durable(graph), {}, log), max_failures=1).info().spent == PRICE


def test_what_cannot_be_durable_is_refused(start):
    graph = chain(("write", lambda state: {"log": [model_of().invoke("hi").text]}))
    assert "model_nodes" in start(invoking(durable(graph, needs=["llm"]), {}, log)).info().error
    listed = durable(graph, needs=["llm"], model_nodes=["write"])
    assert start(invoking(listed, {}, log)).result(timeout=0) == ["hi"]
    opaque = durable(chain(("node", lambda state: {"value": object()})))
    assert "type object cannot be stored" in start(invoking(opaque, {}, log)).info().error
    for wrong, options, words in [
        (graph, {"nodes": {"wirte": {}}}, "no node 'wirte'"),
        (graph, {"tools": {"refnud": {"once": True}}}, "'refnud', which is no tool"),
        (chain(ask, interrupt_before=["ask"]), {}, "breakpoints"),
        (entrypoint()(lambda input: input), {}, "a compiled StateGraph"),
    ]:
        with pytest.raises(rtq.InvalidInput, match=words):
            durable(wrong, **options)


def test_the_error_of_a_tool_that_a_model_node_calls_spares_the_breaker(app, start, way):
    app.resource("llm", trips_on=lambda error: True)

    @tool
    def crm() -> str:
        """Fail."""
        raise ConnectionError

    graph = durable(chain(("agent", lambda state: crm.invoke({}))), needs=["llm"])
    assert outcomes(start(way(graph, {}, log))) == ["error"] * 3
    graph = durable(chain(("agent", lambda state: crm.func())), needs=["llm"])
    assert outcomes(start(way(graph, {}, log), max_deferrals=1))[0] == "outage"


def test_concurrent_runs_keep_their_own_results(start, answer):
    async def echo(state):
        await asyncio.sleep(0.02 * (state["value"] == "a"))
        return {"log": [state["value"]]}

    graph = durable(chain(echo, ask))

    async def row(id):
        with run_id(id):
            return await graph.ainvoke({"value": "c"})

    async def both(state):
        runs = graph.ainvoke({"value": "a"}), graph.ainvoke({"value": "b"}), row(1), row(2)
        return {"log": [each["log"][0] for each in await asyncio.gather(*runs)]}

    task = start(awaiting(durable(chain(both)), {}, log))
    for _ in range(4):
        answer(task)
    assert task.result(timeout=0) == list("abcc")


def test_a_step_is_kept_when_the_answer_comes_in_the_same_attempt(start, done, monkeypatch):
    async def at_once(caller, question, about, key):
        return rtq.Answer(approved=True, note=None)

    def node(state):
        rtq.current().step("refund", done.append, "refund")
        return ask(state)

    monkeypatch.setattr(Caller, "ask", at_once)
    assert start(invoking(durable(chain(node)), {}, log)).result(timeout=0) == [True]
    assert done == ["refund"]


def test_events_and_tokens(app, start, tools):
    app.resource("tokens", rate="1200/min")
    graph = durable(prebuilt(tools), needs={"tokens": 1}, tokens="tokens")

    async def handler():
        events = graph.astream_events(said('add{"a":1} | add{"a":2} | done'))
        return [each["event"] async for each in events][-1]

    task = start(handler)
    assert (task.result(timeout=0), outcomes(task)[0]) == ("on_chain_end", "suspended")


def test_an_outage_holds_no_run_whose_nodes_take_turns(start, done, way):
    def node(name):
        def run(state):
            done.append(name)
            if done == ["a"]:
                raise rtq.Outage("crm")
            return {"log": [name]}

        return run

    builder = StateGraph(Log)
    for name in "ab":
        builder.add_node(name, node(name)).add_edge(START, name)
    task = start(way(durable(builder.compile()), {}, log, config={"max_concurrency": 1}))
    assert (outcomes(task), done) == (["outage", "completed"], list("aba"))


class Seats(BaseModel):
    messages: Annotated[list, add_messages] = []
    seats: list[Seat] = []


def test_state_may_be_a_model(start, answer, way):
    def add(state):
        return state.model_copy(update={"seats": [*state.seats, Seat(number=len(state.seats))]})

    nodes = [*((name, add) for name in "abcd"), ("ask", lambda state: interrupt(state) and None)]
    graph = durable(chain(*nodes, state=Seats))
    task = start(
        way(graph, Seats(**said("hi")), lambda s: [len(s["messages"]), s["seats"][3].number])
    )
    assert answer(task)["seats"][3] == {"number": 3}
    assert task.result(timeout=0) == [1, 3]


def test_a_long_backoff_suspends_the_task(start, done, way):
    def flaky(query: str = "") -> str:
        """Fail once."""
        done.append("try")
        return str(1 / (len(done) - 1))

    options = {"flaky": {"max_failures": 2, "backoff": "1h"}}
    graph = durable(by_hand([flaky], handle_tool_errors=True), tools=options)
    task = start(way(graph, said("flaky{} | RESULTS"), last))
    assert (task.result(timeout=0), outcomes(task)) == ("1.0", ["suspended", "completed"])


def test_a_budget_caps_a_fan_out(start, provider, way):
    builder = StateGraph(Log).add_node(
        "model", lambda state: {"log": [model_of().invoke("hi").text]}
    )
    builder.add_conditional_edges(START, lambda state: [Send("model", {})] * 12)
    task = start(way(durable(builder.compile(), cost=1), {}, log), budget=5)
    assert (task.info().reason, len(provider.requests)) == ("budget_exceeded", 5)
    task.retry(budget=13)
    assert start(lambda: None)
    assert (task.result(timeout=0), len(provider.requests)) == (["hi"] * 12, 12)


def test_a_plain_node_that_is_stopped_costs_nothing(app, sandbox):
    async def hang(state):
        has_begun.set()
        await asyncio.sleep(100)

    has_begun = asyncio.Event()

    @app.task(budget=1)
    async def handler():
        run = asyncio.create_task(durable(chain(hang)).ainvoke({}))
        await has_begun.wait()
        run.cancel()
        await asyncio.wait([run])
        raise rtq.Fatal

    task = handler.enqueue()
    sandbox.drain()
    assert (task.info().state, task.info().spent) == ("failed", 0)
