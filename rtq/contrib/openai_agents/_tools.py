"""Tools whose calls are steps, and whose approvals are questions."""

from __future__ import annotations

import copy
import dataclasses
import json
from contextlib import suppress
from typing import Any

import agents
import jsonschema
from agents import AgentsException, FunctionTool, Tool, ToolGuardrailFunctionOutput
from agents.tool import (
    get_function_tool_origin,
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from pydantic_core import to_jsonable_python

from rtq._attempts.endings import Fatal
from rtq._codec.annotations import NoLongerFits
from rtq._core.errors import StepFailed, StepInDoubt, Unstorable
from rtq._models.tasks import Answer
from rtq._replay.digests import digest
from rtq._replay.failures import failure_of, keep_with
from rtq.contrib import _pricing
from rtq.contrib._agent_calls import resolved
from rtq.contrib._agent_deps import DepsWatch
from rtq.contrib._agent_runs import RunFinder, run_id
from rtq.contrib._agent_steps import AgentSteps, advising_on_waits
from rtq.contrib._agent_values import Plain
from rtq.contrib.openai_agents import _guardrails
from rtq.contrib.openai_agents._runs import SdkRun

# The provider runs these, inside the model's call.
_HOSTED = (
    agents.CodeInterpreterTool,
    agents.FileSearchTool,
    agents.HostedMCPTool,
    agents.ImageGenerationTool,
    agents.ProgrammaticToolCallingTool,
    agents.ToolSearchTool,
    agents.WebSearchTool,
)
_IS_DURABLE_AGENT = "_rtq_is_durable_agent"


# The SDK wraps a tool's exception in a UserError, unless it is an AgentsException.
class ToolFailed(StepFailed, AgentsException):
    pass


class ToolInDoubt(StepInDoubt, AgentsException):
    pass


class ToolRaised(ExceptionGroup[Exception], AgentsException):
    pass


def mark_durable_agent(tool: FunctionTool) -> FunctionTool:
    vars(tool)[_IS_DURABLE_AGENT] = True
    return tool


def durable_tool(tool: Tool, run: SdkRun, agent: str, steps: AgentSteps) -> Tool:
    """The tool, for the run's current turn."""
    if isinstance(tool, FunctionTool):
        return _StepTool(tool, run, agent, steps).for_the_sdk()
    if isinstance(tool, agents.HostedMCPTool) and not tool.on_approval_request:
        return dataclasses.replace(tool, on_approval_request=lambda each: _approve(run, each.data))
    if isinstance(tool, _HOSTED) or (isinstance(tool, agents.ShellTool) and not tool.executor):
        return tool
    raise Fatal(
        f"the calls of a {type(tool).__name__} cannot be stored, so a replay would repeat them; "
        f"give the agent {agent!r} a function tool in its place"
    )


async def _approve(run: SdkRun, request: Any) -> agents.MCPToolApprovalFunctionResult:
    answer = await _ask(run, request.name, request.arguments, f"{run.turn} {digest(request.id)}")
    return {"approve": True} if answer else {"approve": False, "reason": _rejection(answer)}


async def _ask(run: SdkRun, tool: str, arguments: str, key: str) -> Answer:
    about = _parsed(arguments)
    question, shown = f"May the agent call {tool}?", arguments if about is None else about
    return await run.caller.ask(question, shown, f"{run.identity.label} {key} approval")


def _rejection(answer: Answer) -> str:
    return f"A person rejected this call{f': {answer.note}' if answer.note else '.'}"


def _parsed(arguments: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        if isinstance(parsed := json.loads(arguments), dict):
            return parsed
    return None


class _StepTool:
    def __init__(self, tool: FunctionTool, run: SdkRun, agent: str, steps: AgentSteps) -> None:
        self._tool, self._run, self._steps, self._turn = tool, run, steps, run.turn
        self._name = f"{agent}.{run.turn}.{tool.name}"

    def for_the_sdk(self) -> FunctionTool:
        tool, own = self._tool, copy.copy(self._tool)
        # The SDK's timeout moves inside the step, so that its message is stored.
        own.on_invoke_tool, own.needs_approval, own.timeout_seconds = self._invoke, False, None
        asking: list[Any] = (
            [agents.ToolInputGuardrail(self._approval)] if tool.needs_approval else []
        )
        where = self._run, self._name, self._key
        checks = _guardrails.of_tool(tool.tool_input_guardrails, "input", *where)
        own.tool_input_guardrails = asking + checks
        own.tool_output_guardrails = _guardrails.of_tool(
            tool.tool_output_guardrails, "output", *where
        )
        return own

    def _key(self, ctx: ToolContext[Any]) -> str:
        return f"{self._turn} {digest(ctx.tool_call_id)}"

    async def _approval(self, data: agents.ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        ctx = data.context
        if await self._needs_approval(ctx):
            answer = await _ask(self._run, self._tool.name, ctx.tool_arguments, self._key(ctx))
            if not answer:
                return ToolGuardrailFunctionOutput.reject_content(_rejection(answer))
        return ToolGuardrailFunctionOutput.allow()

    async def _needs_approval(self, ctx: ToolContext[Any]) -> bool:
        """What an earlier attempt did holds, even if the rule would now say otherwise."""
        stored, rule = RunFinder.current().stored_keys, self._tool.needs_approval
        key = f"{self._run.identity.label} {self._key(ctx)}"
        if (was_asked := ("ask", f"{key} approval") in stored) or ("step", key) in stored:
            return was_asked
        if not callable(rule):
            return rule
        # The tool may convert arguments that do not fit, so the rule cannot judge those.
        arguments = _parsed(ctx.tool_arguments)
        schema = jsonschema.Draft202012Validator(self._tool.params_json_schema)
        if arguments is None or not schema.is_valid(arguments):
            return True
        return bool(await resolved(rule(ctx, arguments, ctx.tool_call_id)))

    async def _invoke(self, ctx: ToolContext[Any], arguments: str) -> Any:
        try:
            return await self._outcome(ctx, arguments)
        except AgentsException:
            raise
        except Exception as error:
            raise _for_the_handler(error) from None

    async def _outcome(self, ctx: ToolContext[Any], arguments: str) -> Any:
        tool = self._tool
        is_agent = _IS_DURABLE_AGENT in vars(tool)
        is_step = self._steps.is_step(tool.name) and not is_agent
        try:
            if is_agent:  # It is no step, so that its own calls are, and it can ask.
                with run_id(f"{self._run.identity.label} {self._key(ctx)}"):
                    return await self._call(ctx, arguments)
            if is_step:
                return await self._step(ctx, arguments)
            with DepsWatch.current().running_plain_tool():
                return await self._call(ctx, arguments)
        except Exception as error:
            failure = failure_of(error) if is_step else None
            message = failure.data if failure else vars(error).get("_rtq_message")
            if self._run.caller.must_get_through(error):
                raise
            if message is None and isinstance(error, StepFailed) and error.is_a(TimeoutError):
                message = await self._message_for(ctx, error)
            elif message is not None and tool.output_json_schema:
                await self._message_for(ctx, error)  # It tells the SDK that no schema applies.
            if message is None:
                raise
            return message

    async def _step(self, ctx: ToolContext[Any], arguments: str) -> Any:
        options = self._steps.for_tool(self._tool.name)
        as_no_step = f"pass tools={{{self._tool.name!r}: False}} to durable"
        origin = get_function_tool_origin(self._tool)
        agent = origin.agent_name if origin else None
        if callable(price := options.get("cost")):
            options["cost"] = lambda stored: price(*_own_result(stored))
        elif agent and price is None:
            options["cost"] = lambda stored: 0

        async def call() -> Any:
            if agent and price is None:
                _pricing.require_no_budget(
                    f"the tool {self._tool.name!r} runs the agent {agent!r}, whose calls a budget "
                    "cannot cap; make the tool with durable(agent).as_tool(...)"
                )
            try:
                with advising_on_waits(as_no_step):
                    result = await self._call(ctx, arguments)
            except Exception as error:
                keep_with(error, vars(error).get("_rtq_message"))
                raise
            if agent and result is None:
                raise Fatal(
                    f"the agent {agent!r} has stopped with no output, as it does for an approval; "
                    "make its tool with durable(agent).as_tool(...)"
                )
            try:
                return Plain().dump(result)
            except Unstorable:
                return str(result)  # This is what the SDK shows the model.

        watched = DepsWatch.current().unchanging(ctx.context, "the run's context", as_no_step)
        stored = await self._run.step(
            self._name, self._key(ctx), call, options, watched=watched, own_result=_own_result
        )
        try:
            return Plain().load(stored)
        except NoLongerFits as error:
            self._run.caller.hold(error)

    async def _call(self, ctx: ToolContext[Any], arguments: str) -> Any:
        """Raises the tool's error, which the SDK would have turned into a message for the model.
        That message is attached to the error."""

        async def note_message(_: object, error: Exception) -> None:
            vars(error)["_rtq_message"] = await self._message_for(copy.copy(ctx), error)

        formatter: Any = note_message
        raising = set_function_tool_failure_error_function(copy.copy(self._tool), formatter)
        return await invoke_function_tool(function_tool=raising, context=ctx, arguments=arguments)

    async def _message_for(self, ctx: ToolContext[Any], error: Exception) -> str | None:
        return await maybe_invoke_function_tool_failure_error_function(
            function_tool=self._tool, context=ctx, error=error
        )


def _own_result(stored: Any) -> tuple[Any]:
    return (to_jsonable_python(Plain().load(stored)),)


def _for_the_handler(error: Exception) -> Exception:
    failure = failure_of(error)
    if not (failure and isinstance(error, StepFailed)):
        return ToolRaised("a tool raised an exception", [error])
    kind = ToolInDoubt if isinstance(error, StepInDoubt) else ToolFailed
    own = kind(error.name, error.error)
    vars(own).update(vars(error))
    own.__context__ = error
    return failure.attach_to(own)
