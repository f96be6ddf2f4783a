"""Agents for real workers. The first call of a tool at each place hangs, until it is killed."""

import asyncio
import os
import time
from pathlib import Path

from pydantic_ai import Agent

import rtq
from rtq.contrib.pydantic_ai import Durable
from tests.agents.models import model_of

app = rtq.App()


def note(place):
    """Returns whether this is the first call."""
    ledger, line = Path(os.environ["LEDGER"]), f"tool {rtq.current().id} {place}\n"
    is_first = not ledger.exists() or line not in ledger.read_text()
    with ledger.open("a") as file:
        file.write(line)
    return is_first


def quick() -> str:
    note("quick")
    return "quick"


def hang() -> str:
    time.sleep(1000 * note("hang"))
    return "hang"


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
