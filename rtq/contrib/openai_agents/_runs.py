"""The runs of the Agents SDK in one attempt. A run lasts through its handoffs."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from agents import RunContextWrapper, Runner

from rtq._api.context import Context
from rtq._replay.branches import Branch, Place
from rtq.contrib._agent_calls import Caller
from rtq.contrib._agent_runs import PerAttempt, RunFinder, RunIdentity, take_run_id


@dataclass
class SdkRun:
    caller: Caller
    identity: RunIdentity
    turn: int = 0
    answered_turn: int = 0
    """The latest turn whose response came from a step."""

    def step(
        self,
        name: str,
        key: str,
        function: Callable[[], Coroutine[Any, Any, Any]],
        options: Mapping[str, Any],
        **more: Any,
    ) -> Awaitable[Any]:
        return self.caller.step(self.identity, name, key, function, options, **more)


run_in_turn: ContextVar[SdkRun] = ContextVar("rtq_agents_run")
"""The run whose turn has begun. The SDK tells a model nothing of its run."""


class SdkRuns(PerAttempt):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._runs = WeakKeyDictionary[RunContextWrapper[Any], SdkRun]()
        self._locks = WeakKeyDictionary[RunContextWrapper[Any], asyncio.Lock]()

    async def run_of(self, ctx: RunContextWrapper[Any], agent: str, input: Any) -> SdkRun:
        """Begins the run if need be. Its guardrails and its first turn come here at once."""
        async with self._locks.setdefault(ctx, asyncio.Lock()):
            if ctx not in self._runs:
                caller, place = Caller(is_async=True), self._where_started()
                finding = RunFinder.current().begin(agent, _prompt(input), take_run_id(), place)
                self._runs[ctx] = SdkRun(caller, await caller.run(finding))
        return self._runs[ctx]

    def _where_started(self) -> Place:
        """Leave out the SDK's own asyncio tasks, since a deploy may change their number."""
        places = self._journal.activity.tree.place().seen_from_above()
        return next(each for each in places if not _is_of_the_sdk(each.branch))


def _is_of_the_sdk(branch: Branch) -> bool:
    task = branch.task if branch.parent else None
    frame = getattr(task.get_coro(), "cr_frame", None) if task else None
    if frame is None or frame.f_code is Runner.run.__code__:  # The handler made that task.
        return False
    return str(frame.f_globals.get("__name__")).startswith("agents.")


def _prompt(input: Any) -> str:
    """The last item of the input, since a session puts its history before that."""
    if isinstance(input, str):
        return input
    return str(input[-1].get("content")) if input else ""
