"""Agents for real workers. The first call of `hang` in a task lasts until its worker is killed."""

import os
import time
from pathlib import Path

import agents
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

import rtq
from rtq.contrib import langgraph, openai_agents

app = rtq.App()


def note(tool):
    """Returns whether this is the first call."""
    ledger, line = Path(os.environ["LEDGER"]), f"tool {rtq.current().id} {tool}\n"
    is_first = not ledger.exists() or line not in ledger.read_text()
    with ledger.open("a") as file:
        file.write(line)
    return is_first


def quick() -> str:
    """Return at once."""
    note("quick")
    return "quick"


def hang() -> str:
    """Hang the first time."""
    time.sleep(1000 * note("hang"))
    return "hang"


tools = [agents.function_tool(quick), agents.function_tool(hang)]
agent = openai_agents.durable(agents.Agent(name="a", model="gpt-4o", tools=tools), cost=1)
graph = langgraph.durable(create_agent(ChatOpenAI(model="gpt-4o"), [quick, hang]), cost=1)


@app.task
async def run_agent(prompt):
    return (await agents.Runner.run(agent, prompt)).final_output


@app.task
async def run_graph(prompt):
    return (await graph.ainvoke({"messages": [("user", prompt)]}))["messages"][-1].text


@app.task
def run_graph_in_threads(prompt):
    return graph.invoke({"messages": [("user", prompt)]})["messages"][-1].text
