"""What a model's response counts against budgets and token rates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import cache
from typing import NamedTuple, TypeAlias

from pydantic_ai.messages import ModelResponse

from rtq._core import units
from rtq._core.units import Amount
from rtq._wording.logs import log
from rtq.contrib.pydantic_ai._runs import AgentRuns

Price: TypeAlias = Callable[[ModelResponse], Amount]


class Meter(NamedTuple):
    price: Price
    resource: str | None

    def cost(self, response: ModelResponse) -> Decimal:
        amounts = (units.amount("cost", self.price(each)) for each in _billed(response))
        return sum(map(Decimal, amounts), Decimal())

    async def count_tokens(self, runs: AgentRuns, response: ModelResponse) -> None:
        # If the provider reports none, the task's estimate stands.
        tokens = sum(each.usage.total_tokens for each in _billed(response))
        if self.resource and tokens:
            runs.tokens[self.resource] += tokens
            await runs.context.aused(self.resource, runs.tokens[self.resource])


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
        _warn_of_no_price(response.model_name)
        return Decimal()


@cache
def _warn_of_no_price(model: str | None) -> None:
    log.warning(
        "no price is known for the model %r, so budgets do not count its calls; "
        "give Durable a cost function",
        model,
    )
