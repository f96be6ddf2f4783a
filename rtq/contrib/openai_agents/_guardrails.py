"""Guardrails as steps, so that a replay gets the same verdicts, and pays for none of them again."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from agents import AgentHooks
from agents.tool_context import ToolContext

from rtq._api import current
from rtq._attempts.endings import Fatal
from rtq._codec.annotations import NoLongerFits
from rtq._core.errors import Unstorable
from rtq._replay.digests import digest
from rtq.contrib._agent_calls import resolved
from rtq.contrib._agent_values import Plain
from rtq.contrib.openai_agents._runs import SdkRun, SdkRuns, run_in_turn


def of_agent(guardrails: list[Any], side: str) -> list[Any]:
    async def check(guardrail: Any, key: str, ctx: Any, agent: Any, value: Any) -> Any:
        if not current.find():
            return await resolved(guardrail.guardrail_function(ctx, agent, value))
        run = await SdkRuns.current().run_of(ctx, agent.name, value)
        return await _verdict(guardrail, (ctx, agent, value), run, agent.name, key)

    return _checking_with(check, guardrails, side)


def of_tool(
    guardrails: list[Any] | None,
    side: str,
    run: SdkRun,
    step: str,
    key_of: Callable[[ToolContext[Any]], str],
) -> list[Any]:
    async def check(guardrail: Any, key: str, data: Any) -> Any:
        return await _verdict(guardrail, (data,), run, step, f"{key_of(data.context)} {key}")

    return _checking_with(check, guardrails or [], side)


def _checking_with(check: Callable[..., Any], guardrails: list[Any], side: str) -> list[Any]:
    """A guardrail is known by its name, and by its order among those with that name."""
    counts, copies = Counter[str](), []
    for each in guardrails:
        counts[name := each.get_name()] += 1
        function = partial(check, each, digest(side, name, counts[name]))
        copies.append(dataclasses.replace(each, guardrail_function=function, name=name))
    return copies


async def _verdict(guardrail: Any, args: tuple[Any, ...], run: SdkRun, owner: str, key: str) -> Any:
    async def call() -> Any:
        verdict = await resolved(guardrail.guardrail_function(*args))
        try:
            return Plain().dump(verdict)
        except Unstorable:
            return Plain().dump(dataclasses.replace(verdict, output_info=str(verdict.output_info)))

    stored = await run.step(f"{owner}.{guardrail.get_name()}", key, call, {"needs": []})
    try:
        return Plain().load(stored)
    except NoLongerFits as error:
        run.caller.hold(error)


class RequireSteps(AgentHooks[Any]):
    """The agent's own hooks, and a check that each response came from a step."""

    def __init__(self, own: AgentHooks[Any] | None) -> None:
        self.own = own
        self._hooks = own or AgentHooks()
        for name in dir(AgentHooks):
            if name.startswith("on_") and name != "on_llm_end":
                setattr(self, name, getattr(self._hooks, name))

    async def on_llm_end(self, *args: Any, **kwargs: Any) -> None:
        run = run_in_turn.get()
        if run.answered_turn != run.turn:
            raise Fatal(
                "RunConfig(model=...) replaces the agent's durable model, so its calls would be "
                "neither stored nor charged; use agent.clone(model=...) instead"
            )
        await self._hooks.on_llm_end(*args, **kwargs)
