"""A tool's effect on `ctx.usage`, which a replay would otherwise lose."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_ai import Agent, RunContext
from pydantic_ai.durable_exec import JSON_CODEC, DurableOperation
from pydantic_ai.usage import RunUsage

from rtq._core.units import Amount
from rtq.contrib._agent_steps import ToolThreads

_USAGE = "rtq_usage"
_RETURNED = ("tool_return", "tool_content_result", "tool_return_with_raw_content")


async def call_counting_usage(operation: DurableOperation[Any, Any, Any], params: Any) -> Any:
    """The tool's result, with what it added to `ctx.usage`, as by delegating to another agent.

    It gets a copy of the usage, so that tools which run in parallel are counted apart.
    """
    before, usage = copy.deepcopy(params.ctx.usage), copy.deepcopy(params.ctx.usage)
    own = dataclasses.replace(params, ctx=dataclasses.replace(params.ctx, usage=usage))
    stored = operation.result_codec.dump(await operation.handler(own))
    if usage == before:
        return stored
    return {_USAGE: JSON_CODEC.dump(RunUsage, usage - before), "result": stored}


def add_usage(ctx: RunContext[Any], stored: Any) -> Any:
    """Count the usage that is stored with a tool's result, and return that result."""
    if not (isinstance(stored, dict) and _USAGE in stored):
        return stored
    ctx.usage.incr(JSON_CODEC.load(RunUsage, stored[_USAGE]))
    return stored["result"]


def own_result(stored: Any) -> tuple[Any, ...]:
    """What the tool returned, as JSON has it. Nothing if it raised `ModelRetry` or the like."""
    outcome = stored["result"] if _USAGE in stored else stored
    if outcome["kind"] not in _RETURNED:
        return ()
    result = outcome["result"]
    is_wrapped = outcome["kind"] == "tool_return_with_raw_content" or (
        outcome["kind"] == "tool_return"
        and isinstance(result, dict)
        and result.get("kind") == "tool-return"
    )
    return (result["return_value"] if is_wrapped else result,)


def priced_by(price: Callable[[Any], Amount]) -> Callable[[Any], Amount]:
    """A step's `cost`, given a function of the tool's own result."""
    return lambda stored: next(map(price, own_result(stored)), 0)


@contextmanager
def in_own_threads() -> Iterator[None]:
    threads = ToolThreads()
    try:
        with Agent.using_thread_executor(threads):
            yield
    finally:
        threads.shutdown(wait=False)
