"""Handoffs whose `on_handoff` callbacks are steps, so that a replay does not repeat them."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agents import Agent, Handoff, RunContextWrapper

from rtq._api import current
from rtq._attempts.endings import Fatal
from rtq.contrib._agent_calls import Caller, resolved
from rtq.contrib._agent_deps import DepsWatch
from rtq.contrib._agent_steps import AgentSteps, advising_on_waits
from rtq.contrib.openai_agents._runs import SdkRuns

MakeDurable = Callable[[Agent[Any]], Agent[Any]]


def durable_handoff(
    handoff: Handoff[Any, Any], source: str, steps: AgentSteps, make_durable: MakeDurable
) -> Handoff[Any, Any]:
    """`source` is the name of the agent that hands off."""
    if isinstance(handoff.on_invoke_handoff, _HandOver):
        return handoff
    own = copy.copy(handoff)
    own.on_invoke_handoff = hand_over = _HandOver(handoff, source, steps, make_durable)
    own.failure_error_function = handoff.failure_error_function and hand_over.message_for
    return own


@dataclass
class _HandOver:
    original: Handoff[Any, Any]
    source: str
    steps: AgentSteps
    make_durable: MakeDurable

    async def __call__(self, ctx: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
        if not current.find():
            target = await self.original.on_invoke_handoff(ctx, arguments)
        elif (target := _fixed_target(self.original)) and self.steps.is_step(
            self.original.tool_name
        ):
            await self._step(ctx, arguments, target)
        else:
            with DepsWatch.current().running_plain_tool():
                target = await self.original.on_invoke_handoff(ctx, arguments)
        return self.make_durable(target)

    async def _step(self, ctx: RunContextWrapper[Any], arguments: str, target: Agent[Any]) -> None:
        tool = self.original.tool_name
        as_no_step = f"pass tools={{{tool!r}: False}} to durable"

        async def call() -> None:
            with advising_on_waits(as_no_step):
                chosen = await self.original.on_invoke_handoff(ctx, arguments)
            if chosen is not target:
                raise Fatal(f"{tool} chose another agent, which a replay would not; {as_no_step}")

        run = await SdkRuns.current().run_of(ctx, self.source, ctx.turn_input)
        watched = DepsWatch.current().unchanging(ctx.context, "the run's context", as_no_step)
        name, key = f"{self.source}.{run.turn}.{tool}", f"{run.turn} handoff"
        await run.step(name, key, call, self.steps.for_handoff(tool), watched=watched)

    async def message_for(self, ctx: RunContextWrapper[Any], error: Exception) -> str:
        """What the model is told of a failure. An outage or a deferral is for rtq to act on."""
        formatter = self.original.failure_error_function
        if not formatter or (current.find() and Caller(is_async=True).must_get_through(error)):
            raise error
        return await resolved(formatter(ctx, error))


def _fixed_target(handoff: Handoff[Any, Any]) -> Any:
    """The agent that was given to `agents.handoff`. A `Handoff` that is built by hand has none: its
    function chooses the agent, and so must run in every replay.

    A replay needs the agent without running the callback, and no public attribute has it.
    """
    return handoff._agent_ref and handoff._agent_ref()
