"""Agents for real workers."""

import agents
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

import rtq
from rtq.contrib import langgraph, openai_agents
from tests.support.tools import hang, quick

app = rtq.App()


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
