"""Steps and questions for an adapter, written once for sync and async callers.

An adapter's logic is in coroutines, which do all their waiting through a `Caller`. A sync caller
never awaits anything, so `run_sync` can finish such a coroutine with no event loop.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, NoReturn, TypeVar, cast

from rtq._api.current_context import current
from rtq._codec.annotations import NoLongerFits
from rtq._core import units
from rtq._core.errors import StepInDoubt
from rtq._core.text import clip, printable
from rtq._models.tasks import Answer
from rtq._replay import steps, waits
from rtq._replay.activity import Flow
from rtq._replay.divergence import hold_for_misfit
from rtq._replay.failures import failure_of
from rtq._replay.step_undo import OwnResult
from rtq.contrib._agent_runs import RunFinder, RunIdentity
from rtq.contrib._agent_steps import AgentSteps

T = TypeVar("T")


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    raise AssertionError("a sync caller has awaited something")


async def resolved(value: Awaitable[T] | T) -> T:
    return await value if inspect.isawaitable(value) else value


class Caller:
    def __init__(self, *, is_async: bool) -> None:
        self.is_async, self.context = is_async, current()
        self.journal = self.context._journal

    async def run(self, flow: Flow[T]) -> T:
        activity = self.journal.activity
        return await activity.arun(flow) if self.is_async else activity.run(flow)

    async def call(self, owner: object, method: str, *args: Any, **kwargs: Any) -> Any:
        """Call a method, or its async twin, whose name begins with `a`."""
        if self.is_async:
            return await getattr(owner, f"a{method}")(*args, **kwargs)
        return getattr(owner, method)(*args, **kwargs)

    async def step(
        self,
        run: RunIdentity,
        name: str,
        key: str,
        function: Callable[[], Coroutine[Any, Any, Any]],
        options: Mapping[str, Any],
        *,
        found_as: str = "",
        watched: steps.Unchanging | None = None,
        own_result: OwnResult | None = None,
    ) -> Any:
        """A step of the run. A replay finds it by `key` and `found_as`, so `name` may change."""

        def call(*identity: object) -> Any:
            return function() if self.is_async else run_sync(function())

        if found_as:
            RunFinder.current().allow_siblings(f"{run.label} {key}")
        found_as = shown(f"{run.found_as} {found_as}".rstrip())
        arguments, key = (run.call, key), f"{run.label} {key}"
        return await self.run(
            steps.step(
                *(self.journal, shown(name), call, arguments, key, None, options),
                found_as=found_as,
                watched=watched,
                own_result=own_result,
            )
        )

    async def ask(self, question: str, about: object, key: str) -> Answer:
        return await self.run(waits.ask(self.journal, question, about, key, None))

    def hold(self, error: NoLongerFits) -> NoReturn:
        """A stored value cannot be rebuilt. The framework must not take that for a failure."""
        self.journal.safe_points.end_with(hold_for_misfit(self.journal.handler, error))
        self.journal.safe_points.unwind()

    async def count_tokens(self, options: AgentSteps, tokens: int) -> None:
        """Inside a model's step: count its tokens against its own weight, or else the task's."""
        if not (options.tokens and tokens):
            return
        if not options.model_needs(options.tokens):
            so_far = RunFinder.current().tokens
            so_far[options.tokens] += tokens
            tokens = so_far[options.tokens]
        await self.call(self.context, "used", options.tokens, tokens)

    def must_get_through(self, error: Exception) -> bool:
        """Is this for rtq to act on, as an outage is? Then no framework may handle it."""
        if isinstance(error, StepInDoubt):
            return True
        if failure := failure_of(error):
            return failure.outcome != "error" or "fatal 1" in failure.fields.splitlines()
        report = self.journal.facts.classify(error)
        return report.outcome != "error" or "fatal" in report.named_fields


def shown(name: str) -> str:
    return clip(printable(name), units.MAX_NAME)
