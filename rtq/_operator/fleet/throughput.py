"""Rates over time. Redis keeps only totals, so rates are worked out from samples of those."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from rtq._models.fleet import Fleet
from rtq._store import excerpts
from rtq._store.excerpts import Period as Period

finished_in = excerpts.finished_in

SPAN_SECONDS = 600
_POINTS = 40
_RATE_SECONDS, _LEAST_GAP_SECONDS = 30, 1


class QueueRates(NamedTuple):
    """A queue's tasks per second."""

    enqueued: float
    completed: float
    history: list[float]
    """Completions, oldest first, for as much of `SPAN_SECONDS` as has been sampled."""


class _Sample(NamedTuple):
    at: float
    enqueued: Counter[str]
    completed: Counter[str]


class Samples:
    def __init__(self) -> None:
        self._samples: list[_Sample] = []

    def add(self, fleet: Fleet) -> None:
        new = _Sample(fleet.now.timestamp(), Counter(), Counter())
        if self._samples and 0 <= new.at - self._samples[-1].at < _LEAST_GAP_SECONDS:
            return
        for queue in fleet.queue_labels:
            new.enqueued[queue] = fleet.metrics.get((queue, "enqueued"), 0)
            new.completed[queue] = fleet.metrics.get((queue, "attempts", "completed"), 0)
        kept = [old for old in self._samples if 0 < new.at - old.at <= SPAN_SECONDS]
        self._samples = [*kept, new]

    def flows(self) -> dict[str, QueueRates]:
        """The rates of each queue that has its own metrics. Empty until there are two samples."""
        if len(self._samples) < 2:
            return {}
        last = self._samples[-1]
        recent = min(self._first_since(last.at - _RATE_SECONDS), len(self._samples) - 2)
        before, steps = self._samples[recent], list(pairwise(self._thinned()))
        return {
            queue: QueueRates(
                _per_second(before.enqueued[queue], last.enqueued[queue], last.at - before.at),
                _per_second(before.completed[queue], last.completed[queue], last.at - before.at),
                [
                    _per_second(a.completed[queue], b.completed[queue], b.at - a.at)
                    for a, b in steps
                ],
            )
            for queue in last.enqueued
        }

    def _first_since(self, moment: float) -> int:
        return bisect_left(self._samples, moment, key=lambda sample: sample.at)

    def _thinned(self) -> list[_Sample]:
        """The last sample of each interval. Intervals are fixed, so old points stay put."""
        step = SPAN_SECONDS / _POINTS
        if self._samples[-1].at - self._samples[0].at < 4 * step:
            return self._samples
        return list({sample.at // step: sample for sample in self._samples}.values())[:-1]


def _per_second(old: int, new: int, seconds: float) -> float:
    return max(new - old, 0) / seconds  # A total falls if Redis loses its data.
