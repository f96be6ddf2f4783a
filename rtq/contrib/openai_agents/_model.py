"""A model whose calls are steps."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

from agents import Model, ModelBehaviorError, ModelProvider, ModelResponse, Usage
from openai.types import responses
from openai.types.responses import Response

from rtq._attempts.endings import Fatal
from rtq._core.units import Amount
from rtq.contrib import _pricing
from rtq.contrib._agent_steps import AgentSteps
from rtq.contrib.openai_agents._runs import SdkRun, run_in_turn

_REQUEST = inspect.signature(Model.get_response)
_FAILURES = ("response.failed", "response.incomplete", "response.error", "error")
_USAGE_FIELDS = ("input_tokens", "output_tokens", "total_tokens")
_USAGE_DETAILS = ("input_tokens_details", "output_tokens_details")


class StepModel(Model):
    def __init__(
        self,
        agent: str,
        own: str | Model | None,
        steps: AgentSteps,
        provider: ModelProvider | None,
    ) -> None:
        self.own = own
        """The model that the agent was given, or its name."""
        self._agent, self._steps, self._provider = agent, steps, provider

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        return _response(await self._step(args, kwargs, streams=self._steps.streams))

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """The events come once the response is stored, so a replay has the same ones."""
        for event in _events(await self._step(args, kwargs, streams=True)):
            yield event

    async def _step(self, args: Any, kwargs: Any, *, streams: bool) -> dict[str, Any]:
        run = run_in_turn.get()
        request = _REQUEST.bind(self, *args, **kwargs).arguments
        del request["self"]

        async def call() -> dict[str, Any]:
            model = self.own
            if not isinstance(model, Model):
                if not self._provider:  # A default one could send the prompt to the wrong company.
                    raise Fatal(f"no RunConfig says who serves {model!r}; give the agent a Model")
                model = self._provider.get_model(model)
            sending = _Request(run, self._steps, model, request)
            return await sending.send(streams=streams) | {"prompts": _prompts(request)}

        def cost(stored: dict[str, Any]) -> Amount:
            return _cost(self._steps, stored)

        options = {"cost": cost} | self._steps.for_model()
        name = f"{self._agent}.{run.turn}.model"
        stored: dict[str, Any] = await run.step(name, str(run.turn), call, options)
        if run.turn == 1 and _prompts(request) > stored["prompts"]:
            raise Fatal(
                "a replay has added the prompt to the run's session again; "
                "pass session=durable_session(session)"
            )
        run.answered_turn = run.turn
        return stored


class _Request:
    """One try of a model's call."""

    def __init__(self, run: SdkRun, steps: AgentSteps, model: Model, request: Any) -> None:
        self._caller, self._steps, self._model, self._request = run.caller, steps, model, request
        self._name = str(getattr(model, "model", None) or type(model).__name__)
        self._characters = 0

    async def send(self, *, streams: bool) -> dict[str, Any]:
        if self._steps.price is None:  # Under a budget, this refuses a model with no known price.
            _pricing.listed_price(self._name, _pricing.Tokens())
        if streams:
            stored = await self._read_stream()
        else:
            response = await self._model.get_response(**self._request)
            stored = self._stored(response.output, response.usage, response.response_id)
            stored |= {"end_turn": response.end_turn, "checkpoint": response.checkpoint_reason}
        await self._caller.count_tokens(self._steps, stored["usage"]["total_tokens"])
        return stored

    async def _read_stream(self) -> dict[str, Any]:
        items, whole, has_begun = [], None, False

        def cost_so_far() -> Amount:
            return _cost(self._steps, self._stored([], None, None)) if has_begun else 0

        stream: Any = self._model.stream_response(**self._request)
        with _pricing.charging_stream(cost_so_far):
            async with aclosing(stream):
                async for event in stream:
                    has_begun = True
                    if event.type.endswith(".delta"):
                        self._characters += len(event.delta)
                    if event.type == "response.output_text.delta" and self._steps.streams:
                        self._caller.context.emit(event.delta)
                    elif event.type == "response.output_item.done":
                        items.append(event.item)
                    elif event.type == "response.completed":
                        whole = event.response
                    elif event.type in _FAILURES:
                        raise ModelBehaviorError(f"the model's stream ended with {_why(event)}")
            if whole is None:
                raise ModelBehaviorError("the model's stream ended before its response was whole")
        return self._stored(whole.output or items, whole.usage, whole.id)

    def _stored(self, items: list[Any], usage: Any, id: str | None) -> dict[str, Any]:
        output = [
            each.model_dump(mode="json", exclude_unset=True, warnings=False) for each in items
        ]
        if usage and usage.total_tokens:
            counts = {name: getattr(usage, name) for name in _USAGE_FIELDS}
            details = ((name, getattr(usage, name)) for name in _USAGE_DETAILS)
            counts |= {name: each.model_dump() for name, each in details if each}
        else:  # Most providers count tokens only at the end of a stream, and some never do.
            prompt = f"{self._request['system_instructions']}{self._request['input']}"
            sent = _pricing.estimated_tokens(len(prompt))
            got = _pricing.estimated_tokens(self._characters or len(str(output)))
            counts = dict(zip(_USAGE_FIELDS, (sent, got, sent + got), strict=True))
        return {"id": id, "model": self._name, "output": output, "usage": counts}


def _why(event: Any) -> str:
    response = getattr(event, "response", None)
    return f"{event.type}: {(response.error or response.incomplete_details) if response else event}"


def _prompts(request: dict[str, Any]) -> int:
    """How often the input has its last item. A session that is not durable repeats the prompt."""
    items = request["input"]
    return items.count(items[-1]) if items and isinstance(items, list) else 1


def _cost(steps: AgentSteps, stored: dict[str, Any]) -> Amount:
    if steps.price:
        return steps.price(_response(stored))
    usage = stored["usage"]
    cache = usage.get("input_tokens_details", {})
    read, written = cache.get("cached_tokens") or 0, cache.get("cache_write_tokens") or 0
    tokens = _pricing.Tokens(usage["input_tokens"], usage["output_tokens"], read, written)
    return _pricing.listed_price(stored["model"], tokens)


def _whole(stored: dict[str, Any]) -> Response:
    """Built as the openai SDK builds a reply, which allows what a provider leaves out or adds."""
    fields = {name: stored[name] for name in ("id", "model", "output", "usage")}
    return Response.model_construct(**fields, object="response", status="completed")


def _response(stored: dict[str, Any]) -> ModelResponse:
    return ModelResponse(
        _whole(stored).output,
        Usage(requests=1, **stored["usage"]),
        stored["id"],
        checkpoint_reason=stored.get("checkpoint"),
        end_turn=stored.get("end_turn"),
    )


def _events(stored: dict[str, Any]) -> Iterator[Any]:
    whole, numbers = _whole(stored), itertools.count()

    def event(kind: Any, type: str, **fields: Any) -> Any:
        return kind.model_construct(
            type=f"response.{type}", sequence_number=next(numbers), **fields
        )

    yield event(responses.ResponseCreatedEvent, "created", response=whole)
    for at, item in enumerate(whole.output):
        yield event(
            responses.ResponseOutputItemAddedEvent, "output_item.added", item=item, output_index=at
        )
        for index, part in enumerate(item.content if item.type == "message" else ()):
            if part.type == "output_text":
                where = {"item_id": item.id, "output_index": at, "content_index": index}
                yield event(
                    responses.ResponseTextDeltaEvent, "output_text.delta", delta=part.text, **where
                )
        yield event(
            responses.ResponseOutputItemDoneEvent, "output_item.done", item=item, output_index=at
        )
    yield event(responses.ResponseCompletedEvent, "completed", response=whole)
