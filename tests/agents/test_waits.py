"""A tool that is no step may wait, ask and spawn."""

import asyncio

import pytest
from pydantic_ai import DeferredToolResults
from pydantic_ai.capabilities import HandleDeferredToolCalls

import rtq
from tests.support.waiting import outcomes

NO_STEP = {"rtq": False}


@pytest.fixture(params=["async", "def"])
def start(request, app, sandbox):
    """Enqueue a run of an agent, in either kind of handler, and drain."""

    def start(agent, prompt):
        async def on_the_loop():
            return (await agent.run(prompt)).output

        def in_a_process():
            return agent.run_sync(prompt).output

        function = on_the_loop if request.param == "async" else in_a_process
        task = app.task(name="agent")(function).enqueue()
        sandbox.drain()
        return task

    return start


@pytest.mark.parametrize("tool", ["ask_async", "ask_in_a_thread"])
def test_a_tool_asks_a_person(sandbox, make_agent, provider, start, tool):
    agent = make_agent()

    @agent.tool_plain(metadata=NO_STEP)
    async def ask_async() -> str:
        return (await rtq.current().aask("Go on?")).note

    @agent.tool_plain(metadata=NO_STEP)
    def ask_in_a_thread() -> str:
        return rtq.current().ask("Go on?").note

    task = start(agent, f'add{{"a": 1}} | {tool}{{}} | RESULTS')
    assert (task.info().state, outcomes(task)) == ("pending", ["suspended"])
    task.approve(note="yes")
    sandbox.drain()
    assert task.result(timeout=0) == "2,yes"
    assert (provider.turns, agent.added) == ([1, 2, 3], [1])


def test_parallel_tools_spawn_and_a_step_beside_them_is_finished(app, make_agent, provider, start):
    agent = make_agent()

    @app.task
    def shout(word):
        return word.upper()

    @agent.tool_plain(metadata=NO_STEP)
    async def delegate(word: str) -> str:
        return await (await rtq.current().aspawn(shout.prepare(word))).aresult()

    @agent.tool_plain
    async def slow() -> str:
        agent.added.append("slow")
        await asyncio.sleep(0.05)
        return "slow"

    task = start(agent, 'delegate{"word": "a"} & slow{} & delegate{"word": "b"} | RESULTS')
    assert task.result(timeout=0) == "A,slow,B"
    assert (provider.turns, agent.added, len(list(app.list()))) == ([1, 2], ["slow"], 3)
    assert set(outcomes(task)) == {"suspended", "completed"}


def test_a_person_approves_a_tool_that_is_a_step(sandbox, make_agent, start):
    async def ask(ctx, requests):
        answers = {
            call.tool_call_id: bool(await rtq.current().aask(f"Run {call.tool_name}?"))
            for call in requests.approvals
        }
        return DeferredToolResults(approvals=answers)

    agent = make_agent(capabilities=[HandleDeferredToolCalls(handler=ask)])
    agent.tool_plain(name="publish", requires_approval=True)(lambda: "published")
    task = start(agent, "publish{} | RESULTS")
    task.approve()
    sandbox.drain()
    assert task.result(timeout=0) == "published"
    assert [step.name for step in task.steps()][1:3] == ["Run publish?", "a.1.publish"]


def test_a_wait_that_times_out_in_a_tool_fails_the_task(sandbox, make_agent, start):
    agent = make_agent()

    @agent.tool_plain(metadata=NO_STEP)
    async def listen() -> None:
        await rtq.current().areceive("word", timeout="1h")

    task = start(agent, "listen{} | done")
    sandbox.drain(skip_waits=True)
    assert (task.info().reason, outcomes(task)) == ("fatal", ["suspended", "error"])


def test_a_tool_that_is_a_step_is_told_how_to_wait(sandbox, make_agent, start):
    agent = make_agent()

    @agent.tool_plain
    async def confirm() -> bool:
        return bool(await rtq.current().aask("Go on?"))

    task = start(agent, "confirm{} | done")
    assert 'metadata={"rtq": False}' in task.info().attempts[0].error


def test_a_tool_defers_its_task(sandbox, make_agent, provider, start):
    agent = make_agent()

    @agent.tool_plain
    def poll() -> str:
        if rtq.current().attempt == 1:
            raise rtq.Defer("1h")
        return "ready"

    task = start(agent, "poll{} | RESULTS")
    sandbox.drain(skip_waits=True)
    assert (task.result(timeout=0), outcomes(task)) == ("ready", ["deferred", "completed"])
    assert provider.turns == [1, 2]
