"""`Durable` passes a step's options to model calls and to each tool."""

import time

import pytest
from pydantic_ai import ModelRetry, ToolReturn

import rtq
from rtq._store import fleet
from rtq.contrib.pydantic_ai import Durable
from tests.agents.provider import INPUT_TOKENS, OUTPUT_TOKENS, Trouble
from tests.agents.test_steps import TWO_TOOLS, output
from tests.durable.conftest import Calls
from tests.support.waiting import outcomes

pytestmark = pytest.mark.slow


@pytest.fixture
def run(app, sandbox):
    def run(agent, prompt, *, skip_waits=True, **options):
        @app.task(name="run", **options)
        async def handler():
            return await output(agent, prompt)

        task = handler.enqueue()
        sandbox.drain(skip_waits=skip_waits)
        return task

    return run


@pytest.fixture
def calls():
    return Calls()


def test_a_model_call_and_each_tool_have_their_own_tries(make_agent, provider, run, calls):
    provider.trouble = lambda _: len(provider.turns) == 1 and Trouble(500)
    agent = make_agent(durable=Durable(max_failures=2, tools={"*": {"max_failures": 2}}))

    @agent.tool_plain
    def usual():
        return 1 // (calls.count(calls("usual")) > 1)

    @agent.tool_plain(metadata={"rtq": {"max_failures": 3, "backoff": 0}})
    def flaky():
        return 2 // (calls.count(calls("flaky")) > 2)

    task = run(agent, "usual{} | flaky{} | RESULTS")
    assert (task.result(timeout=0), outcomes(task)) == ("1,2", ["completed"])
    assert provider.turns == [1, 1, 2, 3]


@pytest.mark.parametrize("needs", [{}, {"needs": "crm"}])
def test_a_tools_error_never_reaches_the_models_breaker(app, sandbox, make_agent, run, needs):
    for name in ("llm", "crm"):
        app.resource(name, trips_on=ConnectionError, threshold=1)
    agent = make_agent(durable=Durable(needs=["llm"], tools={"look_up": needs}))

    @agent.tool_plain
    def look_up():
        raise ConnectionError

    task = run(agent, "look_up{}", skip_waits=False, needs=["llm"])
    assert outcomes(task)[0] == "outage"
    tripped = [
        each.name for each in sandbox._link.run(fleet.breakers(["llm", "crm"])) if each.cause
    ]
    assert tripped == list(needs.values())


def test_a_rate_counts_each_model_call_at_its_real_size(app, sandbox, make_agent, run):
    tokens = INPUT_TOKENS + OUTPUT_TOKENS
    app.resource("tokens", rate=f"{10 * tokens}/h")
    agent = make_agent(durable=Durable(needs={"tokens": 7 * tokens}, tokens="tokens", cost=2))
    task = run(agent, TWO_TOOLS, skip_waits=False)
    assert (outcomes(task), task.info().spent) == (["completed"], 6)


def test_an_undo_and_a_cost_get_what_the_tool_returned(app, make_agent, run, calls):
    @app.task
    def release(booking: dict):
        calls(booking)

    options = {"undo": release, "cost": lambda booking: booking["seats"]}
    agent = make_agent(durable=Durable(cost=0, tools={"book": options}))

    @agent.tool_plain
    def book(seats: int):
        if not seats:
            raise ModelRetry("book at least one")
        return ToolReturn({"seats": seats}) if seats == 2 else {"seats": seats}

    @agent.tool_plain
    def pay():
        raise rtq.Fatal("declined")

    task = run(agent, 'book{"seats": 0} | book{"seats": 1} | book{"seats": 2} | pay{}')
    assert (task.info().state, task.info().spent) == ("failed", 3)
    assert calls == [{"seats": 2}, {"seats": 1}]


def test_a_sync_tool_that_times_out_ends_before_its_next_try(make_agent, run, calls):
    agent = make_agent(durable=Durable(tools={"slow": {"timeout": 0.2, "max_failures": 9}}))

    @agent.tool_plain
    def slow():
        time.sleep(0.5 * (calls.count(calls("start")) == 1))
        return calls("stop")

    assert run(agent, "slow{} | RESULTS").result(timeout=0) == "stop"
    assert calls[:4] == ["start", "stop"] * 2


def test_a_tool_that_is_tried_again_does_not_pay_again_for_its_agent(make_agent, run, calls):
    inner = make_agent(name="inner")
    agent = make_agent(durable=Durable(tools={"delegate": {"max_failures": 3, "backoff": 0}}))

    @agent.tool_plain
    async def delegate():
        said = await output(inner, TWO_TOOLS)
        return said * (1 // (len(calls) == 2 or bool(calls())))

    task = run(agent, "delegate{} | RESULTS")
    assert (task.result(timeout=0), outcomes(task)) == ("got 2,11", ["completed"])
    assert (len(calls), len(inner.added)) == (2, 2)


def test_a_bad_option_is_refused_at_import():
    with pytest.raises(rtq.InvalidInput, match=r"the tool 'book'.*max_failures"):
        Durable(tools={"book": {"retries": 3}})
    with pytest.raises(rtq.InvalidInput, match=r"the model.*timeout"):
        Durable(timeout="soon")


@pytest.mark.parametrize(("once", "spent", "undone"), [(False, 13, 6), (True, 10, 5)])
def test_parallel_tools_with_every_option_and_steps_inside(
    app, make_agent, run, calls, once, spent, undone
):
    app.resource("*", concurrency=1, budget="100/day")
    released = []

    @app.task
    def release(booking):
        released.append(booking)

    tries = {"max_failures": 3, "backoff": 0, "timeout": 60}
    book_options = tries | {"needs": "crm", "cost": 2, "undo": release, "once": once}
    agent = make_agent(durable=Durable(needs="llm", cost=1, tools={"book": book_options}, **tries))

    @agent.tool_plain
    def book(n: int):
        rtq.current().step("hold", int, -n, cost=1, needs="llm", undo=release)
        assert calls(n) != 3 or calls.count(3) > 1
        return n

    @agent.tool_plain
    def pay():
        raise rtq.Fatal("declined")

    task = run(agent, 'book{"n": 1} & book{"n": 2} & book{"n": 3} | pay{}', budget=50)
    assert (outcomes(task), task.info().spent) == (["error"], spent)
    assert (len(released), len(set(released))) == (undone, undone)
    assert all(released.index(n) < released.index(-n) for n in released if n > 0)
    assert sum(row.spent for row in app.usage(resource="crm")) == spent - 2 + once
