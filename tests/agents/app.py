"""Agents for real workers. The first call of a tool at each place hangs, until it is killed."""

import asyncio

from pydantic_ai import Agent

import rtq
from rtq.contrib.pydantic_ai import Durable
from tests.agents.models import model_of
from tests.support.tools import hang, note, quick

app = rtq.App()


async def inner_hang() -> str:
    await asyncio.sleep(1000 * note("inner_hang"))
    return "inner_hang"


def agent_on(sdk):
    def make(name, *tools):
        durable = Durable(stream=sdk == "anthropic", cost=lambda response: 1)
        return Agent(model_of(sdk), name=name, tools=tools, capabilities=[durable])

    async def delegate() -> str:
        return (await make("inner", inner_hang).run("inner_hang{} | RESULTS")).output

    return make("outer", quick, hang, delegate)


@app.task
async def on_the_loop(sdk, prompt):
    return (await agent_on(sdk).run(prompt)).output


@app.task
def in_a_process(sdk, prompt):
    return agent_on(sdk).run_sync(prompt).output
