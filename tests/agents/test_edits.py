"""A deploy edits an agent while its runs wait."""

import asyncio
import gc
from dataclasses import dataclass, field

import pytest
from pydantic_ai import RunContext

import rtq
from rtq._replay import divergence
from tests.agents.models import model_of
from tests.agents.provider import INPUT_TOKENS

SCRIPT = 'add{"a": 1} | add{"a": 2} | RESULTS'


@pytest.fixture
def deploy(app, sandbox):
    """Call it with each version of a handler's body. After the first, the run is approved."""
    versions, tasks = [], []

    @app.task
    async def handler():
        result = await versions[-1]()
        await rtq.current().aask("Go on?", key=1)
        return result

    def deploy(body):
        versions.append(body)
        sandbox.deploy(f"build{len(versions)}")
        tasks[0].approve() if tasks else tasks.append(handler.enqueue())
        sandbox.drain()
        return tasks[0]

    return deploy


async def output(agent, prompt, **options):
    return (await agent.run(prompt, **options)).output


@pytest.mark.slow
@pytest.mark.parametrize("edit", ["prompt", "name", "model", "name and prompt", "run_id"])
def test_nothing_is_paid_for_twice(deploy, make_agent, provider, edit):
    agents = [make_agent()]
    deploy(lambda: output(agents[0], SCRIPT))
    model = model_of("anthropic") if edit == "model" else None
    agents[0] = make_agent(model, name="b" if "name" in edit else "a")
    gc.collect()
    options = {"run_id": "order-7"} if edit == "run_id" else {}
    task = deploy(lambda: output(agents[0], SCRIPT + "!" * ("prompt" in edit), **options))
    assert (task.result(timeout=0), provider.turns, agents[0].added) == ("2,3", [1, 2, 3], [])


def test_concurrent_runs_keep_their_own_answers(deploy, make_agent, provider):
    agent = make_agent()

    def version(suffix):
        return lambda: asyncio.gather(*(output(agent, f"{n}{suffix}") for n in range(3)))

    deploy(version(""))
    assert (deploy(version("!")).result(timeout=0), len(provider.requests)) == (["0", "1", "2"], 3)


def test_a_run_id_keeps_a_row_from_getting_anothers_answer(deploy, make_agent):
    agent = make_agent()
    deploy(lambda: output(agent, "row 1", run_id="1"))
    assert deploy(lambda: output(agent, "row 2", run_id="2")).result(timeout=0) == "row 2"


@pytest.mark.parametrize("inserted", ["the same agent", "another agent"])
def test_an_inserted_run_holds_the_task(deploy, make_agent, provider, monkeypatch, inserted):
    monkeypatch.setattr(divergence, "QUIET_SECONDS", 0.2)
    agent, other = make_agent(), make_agent(name="b")

    async def edited():
        first = await output(agent if inserted == "the same agent" else other, "new")
        return [first, await output(agent, "old")]

    deploy(lambda: output(agent, "old"))
    assert (deploy(edited).info().hold is not None, len(provider.requests)) == (True, 1)


@dataclass
class Deps:
    basket: list = field(default_factory=list)
    client: object = field(default_factory=asyncio.Lock)


@pytest.mark.parametrize("is_a_step", [True, False])
def test_a_change_to_deps_is_refused_or_kept(deploy, make_agent, is_a_step):
    agent = make_agent(deps_type=Deps)

    @agent.tool(metadata={"rtq": is_a_step})
    async def pick(ctx: RunContext[Deps]) -> str:
        await asyncio.sleep(0.01)
        ctx.deps.basket.append("tea")
        return "picked"

    @agent.tool
    async def look(ctx: RunContext[Deps]) -> str:
        async with ctx.deps.client:
            return await asyncio.sleep(0.03, "looked")

    async def shop():
        await agent.run("pick{} & look{} | done", deps=(deps := Deps()))
        return deps.basket

    info = deploy(shop).info()
    if is_a_step:
        assert (info.reason, "changed ctx.deps" in info.error) == ("fatal", True)
    else:
        assert deploy(shop).result(timeout=0) == ["tea"]


def test_usage_counts_what_tools_delegated_in_a_replay_too(make_agent, replayed):
    agent, helper = make_agent(), make_agent(name="helper")

    @agent.tool
    async def delegate(ctx: RunContext, word: str) -> str:
        return await output(helper, word, usage=ctx.usage)

    async def run():
        usage = (await agent.run('delegate{"word": "a"} & delegate{"word": "b"} | done')).usage
        return [usage.requests, usage.input_tokens]

    assert replayed(run) == [4, 4 * INPUT_TOKENS]
