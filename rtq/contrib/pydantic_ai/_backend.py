"""Running each operation of an agent, such as a model call or a tool call, as a step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from pydantic_ai import RunContext, UserError
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BoundDurableOperation,
    CapabilityOperationId,
    DurableOperation,
    DurableOperationBackend,
    DurableOperationId,
    EventStreamHandlerId,
    EventStreamHandlerParams,
    JournalOperationNamer,
    ModelCancelSuspendedResponseId,
    ModelCompactMessagesId,
    ModelCountTokensId,
    ModelRequestId,
    ToolsetCallToolId,
    ToolsetGetInstructionsId,
    ToolsetGetToolsId,
    ToolsetValidateToolArgumentsId,
    durable_unit_scope,
    record_durable_unit,
)
from pydantic_ai.messages import ModelResponse

from rtq._api.current_context import current
from rtq._core import units
from rtq._core.errors import StepFailed
from rtq._core.text import clip, printable
from rtq._replay import steps
from rtq.contrib._agent_deps import DepsWatch
from rtq.contrib._agent_steps import AgentSteps, advising_on_waits
from rtq.contrib.pydantic_ai import _errors, _tools
from rtq.contrib.pydantic_ai._runs import AgentRuns
from rtq.contrib.pydantic_ai._usage import Meter

_Operation = DurableOperation[Any, Any, Any]

_AS_NO_STEP = 'give the tool metadata={"rtq": False}'
_NOTHING = steps.Unchanging(lambda: None, lambda entry, position: "")


@dataclass
class StepBackend(DurableOperationBackend[None]):
    agent: str
    meter: Meter
    options: AgentSteps
    stores_events: bool
    """True if the user gave an `event_stream_handler`, which a replay must not call again."""

    def bind(self, operation: _Operation) -> BoundDurableOperation[Any, Any, Any]:
        return _Bound(self, operation)

    def config_for_tool(
        self, operation: _Operation, *, tool: Any, tool_name: str
    ) -> Literal[False] | None:
        setting = _setting_of(tool)
        if not isinstance(setting, bool | Mapping):
            raise UserError(
                f"the metadata 'rtq' of the tool {tool_name!r} must be True or False, "
                f"or a dict of a step's options, not {setting!r}"
            )
        return None if self.options.is_step(tool_name, setting) else False

    def registrations(self) -> Sequence[Any]:
        return ()

    def execution_attempt(self) -> int:
        return current().attempt

    async def run(self, operation: _Operation, params: Any) -> Any:
        id = operation.operation_id
        if isinstance(id, EventStreamHandlerId) and not self.stores_events:
            return None
        ctx: RunContext[Any] = getattr(params, "run_context", None) or params.ctx
        runs = AgentRuns.current()
        run = await runs.run_of(self.agent, ctx)
        is_billed = isinstance(id, ModelRequestId | ModelCompactMessagesId)
        is_tool, what = isinstance(id, ToolsetCallToolId), _what(operation, params)
        has_run, options = False, self._options_of(id, params)
        # The tokens count against the step's own weight if it has one, and else the task's.
        is_weighed = is_billed and self.options.model_needs(self.meter.resource)

        async def call(*identity: object) -> Any:
            nonlocal has_run
            has_run = True
            with durable_unit_scope(), _errors.kept():
                if is_tool:
                    threads = _tools.in_own_threads() if options.get("timeout") else nullcontext()
                    with threads, advising_on_waits(_AS_NO_STEP):
                        return await _tools.call_counting_usage(operation, params)
                stored = operation.result_codec.dump(await operation.handler(params))
            if is_weighed:
                await self.meter.count_tokens(runs.context, Counter(), _response(stored))
            return stored

        journal, subject = runs.context._journal, _subject(params)
        name = clip(printable(f"{self.agent}.{ctx.run_step}.{what}"), units.MAX_NAME)
        args, key = (run.position(ctx), subject), run.key_of(ctx, what, subject)
        deps, own = _NOTHING, None
        if is_tool:
            deps = DepsWatch.current().unchanging(ctx.deps, "ctx.deps", _AS_NO_STEP)
            own = _tools.own_result
        try:
            step = steps.step(
                journal, name, call, args, key, None, options, run.identity.found_as, deps, own
            )
            stored = await journal.activity.arun(step)
        except StepFailed as failed:
            _errors.raise_under_own_type(failed)
        finally:
            record_durable_unit(executed=has_run)
        if is_billed:
            response = _response(stored)
            run.answered_at[ctx.run_step] = response.timestamp
            if has_run and not is_weighed:
                await self.meter.count_tokens(runs.context, runs.finder.tokens, response)
            if not (isinstance(id, ModelRequestId) and id.streaming):
                return response
        return operation.result_codec.load(_tools.add_usage(ctx, stored) if is_tool else stored)

    def _options_of(self, id: DurableOperationId, params: Any) -> dict[str, Any]:
        def cost(stored: Any) -> Decimal:
            return self.meter.cost(_response(stored), getattr(params, "messages", ()))

        match id:
            case ModelRequestId() | ModelCompactMessagesId():
                return {"cost": cost} | self.options.for_model()
            case ModelCountTokensId() | ModelCancelSuspendedResponseId():
                return self.options.for_asking_the_model()
            case ToolsetCallToolId():
                own = _setting_of(getattr(params, "tool", None))
                options = self.options.for_tool(params.name, None if isinstance(own, bool) else own)
                if callable(price := options.get("cost")):
                    options["cost"] = _tools.priced_by(price)
                return options
            case (
                ToolsetGetToolsId() | ToolsetGetInstructionsId() | ToolsetValidateToolArgumentsId()
            ):
                return self.options.for_asking_a_toolset()
        return {}


def _setting_of(tool: Any) -> object:
    return (tool.tool_def.metadata or {}).get("rtq", True) if tool else True


def _what(operation: _Operation, params: Any) -> str:
    """Such as "model", or a tool's name. It is part of a step's key, so it must never change."""
    match id := operation.operation_id:
        case ModelRequestId():
            return "model"
        case ModelCountTokensId():
            return "count_tokens"
        case ModelCompactMessagesId():
            return "compact"
        case ModelCancelSuspendedResponseId():
            return "cancel"
        case ToolsetCallToolId():
            return str(params.name)
        case CapabilityOperationId():
            return f"{id.capability_id}.{id.operation}"
    return JournalOperationNamer("").operation_name(id).lstrip("_").replace("__", ".")


@dataclass
class _Bound(BoundDurableOperation[Any, Any, Any]):
    _backend: StepBackend
    _operation: _Operation

    @property
    def operation(self) -> _Operation:
        return self._operation

    async def __call__(self, params: Any, *, config: object = None) -> Any:
        return await self._backend.run(self._operation, params)


def _subject(params: Any) -> object:
    """What tells the steps of a turn's events apart, since those may come in any order."""
    if isinstance(params, EventStreamHandlerParams):
        return params.event.event_kind, getattr(params.event, "tool_call_id", None)
    return None


def _response(stored: Any) -> ModelResponse:
    """A streamed response may be stored inside a dict, under "response"."""
    response: ModelResponse = JSON_CODEC.load(ModelResponse, stored.get("response", stored))
    return response
