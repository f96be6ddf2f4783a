"""`durable`, and the agent that it returns."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, Unpack, cast

from agents import (
    Agent,
    FunctionTool,
    Model,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    Tool,
)

from rtq._api import current
from rtq._core import units
from rtq._core.units import Amount
from rtq.contrib._agent_runs import agents_in_use
from rtq.contrib._agent_steps import AgentSteps, ModelOptions, ToolOptions
from rtq.contrib.openai_agents import _guardrails, _handoffs, _tools
from rtq.contrib.openai_agents._model import StepModel
from rtq.contrib.openai_agents._runs import SdkRuns, run_in_turn

A = TypeVar("A", bound=Agent[Any])


def durable(
    agent: A,
    *,
    cost: Callable[[ModelResponse], Amount] | Amount | None = None,
    tools: ToolOptions | None = None,
    tokens: str | None = None,
    stream: bool = False,
    **options: Unpack[ModelOptions],
) -> A:
    """A copy of the agent, whose model calls, tool calls, guardrails and `on_handoff` callbacks are
    steps inside a task. So are those of the agents that it hands off to. Outside a task, it runs as
    usual.

    The options of `ctx.step`, such as `needs` and `max_failures`, apply to each model call. A
    tool's go in `tools`, under its name or "*" for all. A tool with False there is not a step. It
    may wait, ask and spawn, and runs again at every replay.

    `cost` gives what a response counts against budgets; by default, its price in US dollars.
    `tokens` names a resource against whose rate the model's tokens count. With `stream`, the
    model's text goes to the task's stream as it comes.
    """
    if not isinstance(agent, Agent) or isinstance(agent, DurableAgent):
        raise units.refuse("agent", "an agents.Agent that is not durable yet", agent)
    team = _Team(AgentSteps(options, tools, cost, tokens, stream))
    if (names := _tool_names(agent, set())) is not None:
        team.steps.require_known_tools(names)
    return cast(A, team.member(agent))


def _tool_names(agent: Any, seen: set[int]) -> set[str] | None:
    """Those of the agent and its handoffs. None if an MCP server or a `Handoff` hides some."""
    if not isinstance(agent, Agent) or agent.mcp_servers:
        return None
    seen.add(id(agent))
    names = {each.name for each in agent.tools}
    for target in agent.handoffs:
        if (more := set() if id(target) in seen else _tool_names(target, seen)) is None:
            return None
        names |= more
    return names


class _Team:
    """An agent and those that it hands off to, which share its options."""

    def __init__(self, steps: AgentSteps) -> None:
        self.steps = steps
        self._members: dict[int, tuple[Agent[Any], Agent[Any]]] = {}
        """By the original's id. The original is kept too, so that its id is not reused."""

    def member(self, agent: Agent[Any]) -> Agent[Any]:
        if isinstance(agent, DurableAgent):
            return agent
        if id(agent) not in self._members:
            # The SDK applies a named model's default settings only while it sees the name.
            member = agent.clone(model_settings=dataclasses.replace(agent.model_settings))
            member.__class__ = type(
                type(agent).__name__, (DurableAgent, type(agent)), {"_team": self}
            )
            member.input_guardrails = _guardrails.of_agent(agent.input_guardrails, "input")
            member.output_guardrails = _guardrails.of_agent(agent.output_guardrails, "output")
            self._members[id(agent)] = agent, member
            agents_in_use[agent.name] = member
        return self._members[id(agent)][1]

    def handoff(self, target: Any, source: str) -> Any:
        if isinstance(target, Agent):
            return self.member(target)
        return _handoffs.durable_handoff(target, source, self.steps, self.member)


class DurableAgent(Agent[Any]):
    """Mixed into the agent's own class, so that `clone` gives a durable agent too."""

    _team: ClassVar[_Team]

    @property
    def model(self) -> str | Model | None:
        own: str | Model | None = vars(self)["model"]
        if not current.find():
            return own
        # The SDK shows an agent its `RunConfig` through no hook, but reads this attribute in a
        # function that has it. If a later release does not, `StepModel` refuses to look up a name.
        nearby = sys._getframe(1).f_locals.values()
        providers = (each.model_provider for each in nearby if isinstance(each, RunConfig))
        return StepModel(self.name, own, self._team.steps, next(providers, None))

    @model.setter
    def model(self, model: str | Model | None) -> None:
        vars(self)["model"] = model.own if isinstance(model, StepModel) else model

    @property
    def hooks(self) -> Any:
        own = vars(self)["hooks"]
        return _guardrails.RequireSteps(own) if current.find() else own

    @hooks.setter
    def hooks(self, hooks: Any) -> None:
        vars(self)["hooks"] = hooks.own if isinstance(hooks, _guardrails.RequireSteps) else hooks

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        """The SDK calls this as each turn begins, so it also sees MCP tools and later changes."""
        tools = await super().get_all_tools(run_context)
        if not current.find():
            return tools
        self.handoffs = [self._team.handoff(each, self.name) for each in self.handoffs]
        run = await SdkRuns.current().run_of(run_context, self.name, run_context.turn_input)
        run.turn += 1
        run_in_turn.set(run)
        return [_tools.durable_tool(each, run, self.name, self._team.steps) for each in tools]

    def as_tool(self, *args: Any, **kwargs: Any) -> FunctionTool:
        return _tools.mark_durable_agent(super().as_tool(*args, **kwargs))
