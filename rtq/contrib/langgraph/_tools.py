"""A `ToolNode` whose tool calls are each a step. So one that interrupts or fails does not make the
others run again."""

from __future__ import annotations

import copy
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from rtq._codec import values
from rtq._core.errors import StepFailed, path_of
from rtq._core.text import storable
from rtq._replay.digests import digest
from rtq._replay.failures import failure_of
from rtq.contrib._agent_calls import Caller, run_sync
from rtq.contrib._agent_steps import AgentSteps
from rtq.contrib._agent_values import defined_class
from rtq.contrib.langgraph._messages import with_ids
from rtq.contrib.langgraph._positions import Position
from rtq.contrib.langgraph._watch import CALLBACKS, Watch, watching
from rtq.contrib.langgraph._work import InTask, Work


class StepToolNode(InTask):
    def __init__(self, node: ToolNode, steps: AgentSteps, channels: Mapping[str, Any]) -> None:
        self._steps, self._channels = steps, channels
        # A deep copy binds the node's methods to the copy. It shares all else but the tools.
        shared = {
            id(each): each
            for each in vars(node).values()
            if getattr(each, "__self__", None) is not node
        }
        tools = {name: _StepTool.of(each, steps) for name, each in node.tools_by_name.items()}
        self._node = copy.deepcopy(node, shared | {id(node.tools_by_name): tools})

    async def run(self, caller: Caller, input: Any, config: RunnableConfig) -> Any:
        at = Position.of(config)
        config = merge_configs(config, {"callbacks": [CALLBACKS]})
        # Middleware may bring a tool of its own, which is no step. The watch refuses that.
        with watching(Watch(caller, self._steps, at.name, config, is_step=False)):
            update = await caller.call(self._node, "invoke", input, config)
        return with_ids(update, self._channels, caller, at.scope.run, at.id)


class _StepTool(BaseTool):
    own: BaseTool
    steps: AgentSteps

    @classmethod
    def of(cls, tool: BaseTool, steps: AgentSteps) -> _StepTool:
        fields = {name: getattr(tool, name) for name in BaseTool.model_fields}
        return cls.model_construct(**fields, own=tool, steps=steps)

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self.own.get_input_schema(config)

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        """LangChain requires this method. A ToolNode calls only `invoke` and `ainvoke`."""
        return self.own.run(kwargs or args[0])

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_sync(self._call(Caller(is_async=False), input, ensure_config(config)))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._call(Caller(is_async=True), input, ensure_config(config))

    async def _call(self, caller: Caller, call: Any, config: RunnableConfig) -> Any:
        at, name = Position.of(config), self.name
        key = digest(at.key, call.get("id"))
        work = Work(
            *(caller, at.scope.run, self.steps, f"{at.name}.{name}", key, self.own, None),
            options=self.steps.for_tool(name) if self.steps.is_step(name) else None,
            as_no_step=f"tools={{{name!r}: False}}",
            describe_error=_describe,
            own_result=partial(_returned, self.own),
            tool=name,
        )
        try:
            return await work.result(call, config)
        except GraphBubbleUp:
            raise
        except StepFailed as failed:
            raise _under_own_type(failed) from None


def _returned(tool: BaseTool, message: Any) -> Any:
    """What the tool's function returned. LangChain has made that into JSON unless it was text, and
    only the annotation tells the number 7 from the text "7"."""
    content = getattr(message, "content", message)
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    returns = getattr(function, "__annotations__", {}).get("return")
    if isinstance(content, str) and returns not in (str, "str"):
        with suppress(ValueError):
            parsed = json.loads(content)
            return parsed if returns or isinstance(parsed, dict | list) else content
    return content


def _describe(error: Exception) -> dict[str, Any]:
    if isinstance(error, ValidationError):  # The model gave bad arguments.
        problems = [[each["type"], each["msg"], list(each["loc"])] for each in error.errors()]
        return {"title": error.title, "problems": problems}
    is_plain = values.is_plain(list(error.args))
    return {
        "class": path_of(type(error)),
        "args": list(error.args) if is_plain else [storable(str(error))],
    }


def _under_own_type(failed: StepFailed) -> Exception:
    """A ToolNode and its middleware handle errors by their types, so they get the tool's own.
    None of the class's code runs. In a replay, the error has only its arguments."""
    failure = failure_of(failed)
    if failure is None or (data := failure.data) is None:
        return failed
    error: Exception = failed
    if "problems" in data:
        lines: Any = [
            {"type": PydanticCustomError(kind, words), "loc": tuple(place), "input": None}
            for kind, words, place in data["problems"]
        ]
        return ValidationError.from_exception_data(data["title"], lines)
    kind: Any = defined_class(data["class"], Exception)
    with suppress(TypeError):  # Some built-in classes cannot be made without their own code.
        if kind:
            native = next(each for each in kind.__mro__ if each.__module__ == "builtins")
            error = native.__new__(kind)
            error.args = tuple(data["args"])
            vars(error).update(vars(failure.original or error))
    return failure.attach_to(error)
