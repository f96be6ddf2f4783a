"""A tool's effects on `ctx.usage` and `ctx.deps`, which a replay would otherwise lose."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from enum import Enum
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel
from pydantic_ai import Agent, RunContext
from pydantic_ai.durable_exec import JSON_CODEC, DurableOperation
from pydantic_ai.usage import RunUsage

from rtq._codec.values import MAX_DEPTH
from rtq._core.units import Amount
from rtq._replay.digests import digest
from rtq._replay.entries import Entry
from rtq._replay.steps import Unchanging
from rtq._runner.app_code import is_library
from rtq.contrib._agent_steps import ToolThreads
from rtq.contrib.pydantic_ai._runs import AgentRuns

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


def watch_deps(runs: AgentRuns, ctx: RunContext[Any], is_tool: bool) -> Unchanging:
    first_seen: list[int] = []

    def digests() -> tuple[str, ...] | None:
        # A tool that is not a step may change the deps, and may run beside this one.
        first_seen.append(runs.plain_tools_begun)
        is_shared = runs.plain_tools_running or first_seen[0] != runs.plain_tools_begun
        return (digest(_data_in(ctx.deps)),) if is_tool and not is_shared else None

    return Unchanging(digests, _describe_change)


def _describe_change(entry: Entry, _: int) -> str:
    return (
        f"the tool of the step {entry.name!r} changed ctx.deps, and a replay would skip that "
        'change; let it return the value, or give the tool metadata={"rtq": False}'
    )


def _data_in(value: Any, outer: tuple[int, ...] = ()) -> object:
    """The data in the deps. Clients and the like change as they are used, and are left out."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if id(value) in outer or len(outer) > MAX_DEPTH:
        return None
    inside = (*outer, id(value))
    if isinstance(value, Mapping):
        return [[_data_in(key, inside), _data_in(item, inside)] for key, item in value.items()]
    if isinstance(value, list | tuple | deque | Set):
        return [_data_in(item, inside) for item in value]
    if type(value).__module__ in ("datetime", "decimal", "uuid") or isinstance(value, Enum):
        return str(value)
    if isinstance(value, BaseModel):
        names = list(type(value).model_fields)
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        is_the_deps = not outer and not _is_from_a_library(type(value))
        names = list(getattr(value, "__dict__", ())) if is_the_deps else []
    public = (name for name in names if not name.startswith("_"))
    return {name: _data_in(getattr(value, name, None), inside) for name in public}


def _is_from_a_library(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind is not SimpleNamespace and (file is None or is_library(file))
