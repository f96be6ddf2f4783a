"""Reading resources' limits, and how much of each is in use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from rtq._connections.ops import Op, Script, chunks, pairs, text
from rtq._core.units import from_ms
from rtq._models.fleet import Limit, ResourceInfo

# The fields of read_limits.lua for each kind of limit.
_FIELDS = {
    "concurrency": ("concurrency", "running", None),
    "rate": ("rate", "rate_used", "period_ms"),
    "budget": ("budget", "spent", "budget_period_ms"),
}


def _limits(row: dict[str, Any]) -> Iterator[Limit]:
    for kind, (limit, used, period) in _FIELDS.items():
        if limit in row:
            resets_at = row.get("resets_at") if kind == "budget" else None
            yield Limit(
                kind=kind,
                limit=float(row[limit]),
                used=None if b"*" in row["name"] else float(row[used]),
                period_seconds=row[period] / 1000 if period else None,
                resets_at=from_ms(resets_at) if resets_at else None,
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
