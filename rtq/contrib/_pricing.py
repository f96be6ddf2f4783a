"""What the adapters of agent frameworks share to charge for a model's call, which is a step."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from rtq._attempts.endings import Fatal
from rtq._core.units import Amount
from rtq._replay.step_cost import running_cost
from rtq._wording.logs import log

_CHARACTERS_PER_TOKEN = 4
_FIRST_PAUSE_SECONDS, _LAST_PAUSE_SECONDS = 0.1, 1.0


def estimated_tokens(characters: int) -> int:
    """For a call whose provider has not said what it used, as when its stream was stopped."""
    return math.ceil(characters / _CHARACTERS_PER_TOKEN)


class Tokens(NamedTuple):
    """What a model's call has used. `input` includes the tokens of its cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


def listed_price(model: str | None, tokens: Tokens) -> Decimal:
    """In US dollars, by the list that pydantic-ai also uses. Call this inside the step."""
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read or None,
        cache_write_tokens=tokens.cache_write or None,
    )
    try:  # A gateway's names begin with the provider, as in "openai/gpt-4o".
        return calc_price(usage, (model or "").rpartition("/")[2]).total_price
    except (LookupError, ValueError):
        return price_of_unknown(model)


def price_of_unknown(model: str | None) -> Decimal:
    """Call this inside the step, and before the request if that is possible.

    A budget could not cap such a model's calls, so under one it fails the task.
    """
    require_no_budget(
        f"no price is known for the model {model!r}, so a budget cannot cap its calls; "
        "pass cost=, a function that gives the price of a response"
    )
    _warn_of_no_price(model)
    return Decimal()


def require_no_budget(problem: str) -> None:
    """Inside a step with a cost: fail the task if a budget applies."""
    cost = running_cost.get()
    if cost and cost.is_budgeted:
        raise Fatal(problem)


@cache
def _warn_of_no_price(model: str | None) -> None:
    log.warning(
        "no price is known for the model %r, so its calls count as free; "
        "pass cost=, a function that gives the price of a response",
        model,
    )


@contextmanager
def charging_stream(cost_so_far: Callable[[], Amount]) -> Iterator[None]:
    """While a step reads a stream on the event loop, keep Redis told of what it has cost.

    A step whose task is cancelled, or whose worker dies, can write no more. So this reports at
    least once a second, and not only at the end.
    """
    cost, loop = running_cost.get(), asyncio.get_running_loop()
    timer: asyncio.Handle

    def report() -> None:
        # A cost function that cannot price half a response must not break the stream.
        with suppress(Exception):
            if cost:
                cost.report(cost_so_far())

    def report_and_repeat(pause: float) -> None:
        nonlocal timer
        report()
        timer = loop.call_later(pause, report_and_repeat, min(2 * pause, _LAST_PAUSE_SECONDS))

    timer = loop.call_soon(report_and_repeat, _FIRST_PAUSE_SECONDS)
    try:
        yield
    except BaseException:
        report()
        raise
    finally:
        timer.cancel()
