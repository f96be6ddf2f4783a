"""Reading resources' limits, and how much of each is in use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from rtq._connections.ops import Op, Script, chunks, pairs, text
from rtq._models.fleet import Limit, ResourceInfo

# The fields of read_limits.lua for each kind of limit, and how many of their units make 1.
_FIELDS = {
    "concurrency": ("concurrency", "running", None, 1),
    "rate": ("rate", "rate_used", "period_ms", 1),
    "budget": ("budget_millionths", "spent_millionths", "budget_period_ms", 1_000_000),
}


def _limits(row: dict[str, Any]) -> Iterator[Limit]:
    for kind, (limit, used, period, scale) in _FIELDS.items():
        if limit in row:
            yield Limit(
                kind=kind,
                limit=int(row[limit]) / scale,
                used=None if b"*" in row["name"] else int(row[used]) / scale,
                period_seconds=row[period] / 1000 if period else None,
            )


def _resource(named: Sequence[Any]) -> ResourceInfo:
    row = pairs(named)
    return ResourceInfo(
        name=text(row["name"]),
        declared_as=text(row["declared_as"]),
        limits=list(_limits(row)),
        holds_tasks="waiting" in row,
    )


def read(names: Sequence[str]) -> Op[list[ResourceInfo]]:
    found: list[ResourceInfo] = []
    for chunk in chunks(names):
        found += map(_resource, (yield Script("read_limits", chunk)))
    return found


def some_in_use() -> Op[list[ResourceInfo]]:
    """The limited resources that the first ready and running tasks need.

    It has to sample tasks, because no index lists the names that match a pattern such as
    `tenant:*`.
    """
    return [*map(_resource, (yield Script("read_limits")))]
