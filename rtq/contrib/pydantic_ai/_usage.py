"""What a model's response counts against budgets and token rates."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

from pydantic_ai.messages import BinaryContent, ModelMessage, ModelResponse
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from rtq._api.context import Context
from rtq._core import units
from rtq._core.units import Amount
from rtq.contrib import _pricing

Price: TypeAlias = Callable[[ModelResponse], Amount]

# It reports each response's cost, so its models need no listed price.
_REPORTS_COSTS = "openrouter"


class Meter(NamedTuple):
    price: Price
    resource: str | None

    def cost(self, response: ModelResponse, prompt: Sequence[ModelMessage]) -> Decimal:
        billed = _billed(_with_estimates(response, prompt))
        return sum((Decimal(units.amount("cost", self.price(each))) for each in billed), Decimal())

    async def count_tokens(
        self, context: Context, so_far: Counter[str], response: ModelResponse
    ) -> None:
        """`so_far` has what the attempt, or the step, has used of each resource."""
        # If the provider reports none, the estimate stands.
        tokens = sum(each.usage.total_tokens for each in _billed(response))
        if self.resource and tokens:
            so_far[self.resource] += tokens
            await context.aused(self.resource, so_far[self.resource])


class MeteredModel(WrapperModel):
    """The model that sends a step's request. It checks the price first, and charges for a stream
    as that goes."""

    def __init__(self, wrapped: Model, meter: Meter) -> None:
        super().__init__(wrapped)
        self._meter = meter

    async def request(self, *args: Any, **kwargs: Any) -> ModelResponse:
        self._require_price()
        return await super().request(*args, **kwargs)

    @asynccontextmanager
    async def request_stream(
        self, messages: list[ModelMessage], *args: Any, **kwargs: Any
    ) -> AsyncGenerator[StreamedResponse]:
        self._require_price()
        async with super().request_stream(messages, *args, **kwargs) as stream:
            with _pricing.charging_stream(lambda: self._meter.cost(stream.get(), messages)):
                yield stream

    def _require_price(self) -> None:
        for model in _senders(self.wrapped) if self._meter.price is dollars else ():
            if model.system != _REPORTS_COSTS:
                name, provider, url = model.model_name, model.system, model.base_url
                dollars(
                    ModelResponse([], model_name=name, provider_name=provider, provider_url=url)
                )


def _senders(model: Model) -> Iterator[Model]:
    """The models that may answer a request to this one."""
    if isinstance(model, FallbackModel):
        for each in model.models:
            yield from _senders(each)
    elif isinstance(model, WrapperModel):
        yield from _senders(model.wrapped)
    else:
        yield model


def _characters(messages: Sequence[ModelMessage]) -> int:
    count = 0
    for part in (part for message in messages for part in message.parts):
        content = getattr(part, "content", None) or getattr(part, "args", None) or ""
        pieces = content if isinstance(content, list) else [content]
        count += sum(len(str(each)) for each in pieces if not isinstance(each, BinaryContent))
    return count + len(getattr(messages[-1], "instructions", None) or "") if messages else 0


def _with_estimates(response: ModelResponse, prompt: Sequence[ModelMessage]) -> ModelResponse:
    """Most providers count tokens only at the end of a stream, and some never do."""
    usage = response.usage
    if usage.cost is not None or (response.state == "complete" and usage.total_tokens):
        return response
    estimated = replace(
        usage,
        input_tokens=usage.input_tokens or _pricing.estimated_tokens(_characters(prompt)),
        output_tokens=max(usage.output_tokens, _pricing.estimated_tokens(_characters([response]))),
        unmeasured_requests=0,
    )
    return replace(response, usage=estimated)


def _billed(response: ModelResponse) -> list[ModelResponse]:
    """The response, and the earlier ones that a `FallbackModel` rejected."""
    rejected = [
        ModelResponse([], usage=a.usage, model_name=a.model_name, provider_name=a.provider_name)
        for a in response.failed_attempts or ()
        if a.usage
    ]
    return [*rejected, replace(response, failed_attempts=None)]


def dollars(response: ModelResponse) -> Decimal:
    if response.usage.cost is not None:  # The provider reported the cost.
        return response.usage.cost
    try:
        return response.cost().total_price
    except (AssertionError, LookupError, ValueError):
        return _pricing.price_of_unknown(response.model_name)
