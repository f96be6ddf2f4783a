"""Bar charts and sparklines, in a box of 100 by 100 that CSS stretches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from rtq._operator.fleet.throughput import Period

_BAR_SHARE = 0.72
_MILLION = 1_000_000  # An axis shows amounts to the millionth.
_LEAST_HEIGHT = 2.0  # One failure among thousands of completions should still be seen.


class Bar(NamedTuple):
    period: Period
    x: float
    completed: float
    failed: float


class BarChart(NamedTuple):
    bars: list[Bar]
    bar_width: float
    top: int
    """The count at the top of the chart's axis."""


class AmountBar(NamedTuple):
    day: date
    amount: Decimal
    x: float
    height: float


class AmountChart(NamedTuple):
    bars: list[AmountBar]
    bar_width: float
    top: float


def _round_up(count: int) -> int:
    """Rounds up to a number for the top of an axis, whose half is a round number too."""
    unit: int = 10 ** int(math.log10(max(count, 1)))
    return next(unit * step for step in (2, 4, 6, 8, 10) if unit * step >= count)


def _height(value: float, top: float) -> float:
    return round(max(100 * value / top, _LEAST_HEIGHT), 2) if value else 0


def bar_chart(periods: Sequence[Period]) -> BarChart:
    top = _round_up(max(each.completed + each.failed for each in periods))
    pitch = 100 / len(periods)
    bars = [
        Bar(each, round(number * pitch, 2), _height(each.completed, top), _height(each.failed, top))
        for number, each in enumerate(periods)
    ]
    return BarChart(bars, round(pitch * _BAR_SHARE, 2), top)


def amount_chart(amounts: Mapping[date, Decimal]) -> AmountChart:
    top = _round_up(math.ceil((max(amounts.values()) or 1) * _MILLION)) / _MILLION
    pitch = 100 / len(amounts)
    bars = [
        AmountBar(day, amount, round(number * pitch, 2), _height(float(amount), top))
        for number, (day, amount) in enumerate(amounts.items())
    ]
    return AmountChart(bars, round(pitch * _BAR_SHARE, 2), top)


def shares(counts: Mapping[str, int]) -> Iterator[tuple[str, float, float]]:
    """Divides a bar from 0 to 1 among the counts. Yields each name, its start and its length."""
    total, before = sum(counts.values()), 0
    for name, count in counts.items():
        yield name, before / total, count / total
        before += count


def sparkline(values: Sequence[float]) -> str:
    """The points of a polyline."""
    values = [*values] * 2 if len(values) == 1 else values
    top = max(values, default=0) or 1
    return " ".join(
        f"{100 * number / (len(values) - 1):.1f},{100 - 100 * value / top:.1f}"
        for number, value in enumerate(values)
    )
