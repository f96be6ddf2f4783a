"""The capability: its options, and its hooks into an agent's run."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Self, Unpack
from weakref import WeakValueDictionary

from pydantic_ai import AgentRunResult, RunContext, ToolDefinition, UserError
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.capabilities import WrapRunHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationBackend,
    conversation_id_from_run_id,
    replay_scope,
)
from pydantic_ai.messages import (
    AgentStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model

from rtq._api import current
from rtq._attempts.endings import AttemptEnded, Suspended
from rtq._core.errors import Unstorable
from rtq._core.units import Amount
from rtq._replay.branches import enclosing_step
from rtq.contrib._agent_deps import DepsWatch
from rtq.contrib._agent_runs import agents_in_use
from rtq.contrib._agent_steps import AgentSteps, ModelOptions, ToolOptions
from rtq.contrib.pydantic_ai._backend import StepBackend
from rtq.contrib.pydantic_ai._runs import AgentRuns
from rtq.contrib.pydantic_ai._usage import Meter, MeteredModel, Price, dollars

_running: ContextVar[RunContext[Any]] = ContextVar("rtq_agent_run")


class Durable(BaseDurabilityCapability[Any]):
    """Inside a task, makes each model call and tool call of a named agent a step. Outside one, the
    agent runs as usual.

    The options of `ctx.step`, such as `needs` and `max_failures`, apply to each model call. A
    tool's go in `tools`, under its name or "*" for all, or in its `metadata={"rtq": {...}}`.

    A tool with False in place of its options is not a step. It may wait, ask and spawn, and runs
    again at every replay.

    `cost` gives what a response counts against budgets; by default, its price in US dollars as
    pydantic-ai knows it. `tokens` names a resource against whose rate the attempt's tokens count.
    With `stream`, the model's text goes to the task's stream as it comes. `models`,
    `event_stream_handler` and `name` are as for pydantic-ai's own durability capabilities.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="rtq",
        durable_unit_noun="step",
        durable_container_noun="task",
        codec=JSON_CODEC,
        serialization_failure=lambda error: Unstorable(f"a result cannot be stored: {error}"),
        tool_config_key="rtq",
        # An MCP server is reached only from inside a step, so a replay does without it.
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-in-durable-unit",
            "dynamic": "enter-never",
        },
        # Refuse toolsets that are added at run time, whose tools would silently not be steps.
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        control_flow_error_types=(Suspended, AttemptEnded),
    )

    def __init__(
        self,
        *,
        cost: Price | Amount | None = None,
        tools: ToolOptions | None = None,
        tokens: str | None = None,
        stream: bool = False,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[Any] | None = None,
        name: str | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        self._steps = AgentSteps(options, tools, cost, tokens, stream)
        handler = partial(_emit_text, event_stream_handler) if stream else event_stream_handler
        super().__init__(models=models, event_stream_handler=handler, name=name)
        self._meter = Meter(self._steps.price or dollars, self._steps.tokens)
        self._stores_events = event_stream_handler is not None
        self._passing_models: WeakValueDictionary[str, Model] = WeakValueDictionary()

    @property
    def in_durable_context(self) -> bool:
        return current.find() is not None

    def get_durable_operation_backend(self) -> DurableOperationBackend[Any]:
        agents_in_use[self.name] = self
        return StepBackend(self.name, self._meter, self._steps, stores_events=self._stores_events)

    def get_wrapper_model(self, model: Model) -> Model | None:
        """pydantic-ai asks twice: outside the step, and inside it for the model that sends."""
        return MeteredModel(model, self._meter) if enclosing_step.get() else None

    def get_default_run_id(self) -> str | None:
        return AgentRuns.current().next_run_id(self.name) if self.in_durable_context else None

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        if self.in_durable_context:
            await AgentRuns.current().begin_run(self.name, ctx)
        return self

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        if not self.in_durable_context:
            return await handler()
        outer = _running.set(ctx)
        try:
            with replay_scope():  # So that a replayed call is not traced again.
                return await super().wrap_run(ctx, handler=handler)
        finally:
            _running.reset(outer)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, tool_def: ToolDefinition, **rest: Any
    ) -> Any:
        own = (tool_def.metadata or {}).get("rtq")
        is_no_step = self.in_durable_context and not self._steps.is_step(tool_def.name, own)
        with DepsWatch.current().running_plain_tool() if is_no_step else nullcontext():
            return await super().wrap_tool_execute(ctx, tool_def=tool_def, **rest)

    async def durable_sleep(self, seconds: float) -> None:
        """pydantic-ai waits before it retries a request, and between looks at a batch."""
        if enclosing_step.get():
            await asyncio.sleep(seconds)
        else:
            runs = AgentRuns.current()
            run = await runs.run_of(self.name, _running.get())
            await runs.context.asleep(seconds, name=f"agent {run.identity.label}")

    def _find_model_id(self, model: Model) -> str | None:
        """pydantic-ai refuses a model object that was not declared, as another process could not
        build it. A step runs in this process, so any will do, such as one from `agent.override`.

        The public `register_model` would keep each model, and its credentials, for ever. So this
        and `_registered_models` override private hooks, to hold such models weakly.
        """
        with suppress(UserError):
            return super()._find_model_id(model)
        self._passing_models[key := f"rtq:{id(model)}"] = model
        return key

    @property
    def _registered_models(self) -> dict[str, Model]:
        return super()._registered_models | dict(self._passing_models.items())


async def _emit_text(
    handler: EventStreamHandler[Any] | None,
    ctx: RunContext[Any],
    events: AsyncIterable[AgentStreamEvent],
) -> None:
    async def emitting() -> AsyncIterator[AgentStreamEvent]:
        async for event in events:
            if (text := _text_of(event)) and (context := current.find_context()):
                context.emit(text)
            yield event

    shared = emitting()
    if handler:
        await handler(ctx, shared)
    async for _ in shared:
        pass


def _text_of(event: AgentStreamEvent) -> str:
    match event:
        case PartStartEvent(part=TextPart(content=text)):
            return text
        case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
            return text
    return ""
