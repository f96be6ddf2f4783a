"""Times, amounts and values, as every front end writes them."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from rtq._calls.calls import COMMAND
from rtq._codec.values import to_json
from rtq._core.text import clip, plural
from rtq._core.units import format_duration
from rtq._models.tasks import State

YEAR_SECONDS = 31_557_600


def relative(moment: datetime, now: datetime) -> str:
    seconds = (moment - now).total_seconds()
    years = round(abs(seconds) / YEAR_SECONDS)
    span = plural(years, "year") if years > 2 else format_duration(seconds)
    return f"in {span}" if seconds > 0 else f"{span} ago"


def stamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}Z"


def value_text(value: object, limit: int) -> str:
    """A user's value on one line."""
    return clip(to_json(value, ascii_only=False), limit)


def spending(spent: float, budget: float | None = None) -> str:
    """Such as "3 of 10". Empty if nothing was spent and there is no budget."""
    if budget is None:
        return f"{spent:.15g}" if spent else ""
    return f"{spent:.15g} of {budget:.15g}"


def one_line(value: str | None, limit: int = 200) -> str:
    return clip(" ".join((value or "").split()), limit)


def _scalar_text(value: object) -> str:
    """Python's own repr of a time is too long to read at a glance."""
    if isinstance(value, date | time):
        zone = getattr(getattr(value, "tzinfo", None), "key", None)
        return value.isoformat() + (f"[{zone}]" if zone else "")
    return str(value) if isinstance(value, UUID | Decimal | timedelta) else repr(value)


def _pieces(labelled: Iterator[tuple[str, object]]) -> Iterator[str]:
    """The text of values, with commas between them. It is lazy, since a value may be huge."""
    for position, (label, value) in enumerate(labelled):
        yield f", {label}" if position else label
        if isinstance(value, dict):
            yield "{"
            yield from _pieces((f"{key!r}: ", item) for key, item in value.items())
            yield "}"
        elif isinstance(value, list | tuple):
            yield "["
            yield from _pieces(("", item) for item in value)
            yield "]"
        else:
            yield _scalar_text(value)


def call_text(name: str, args: Sequence[Any], kwargs: dict[str, Any], limit: int = 200) -> str:
    """A call as it would be written: Python for a handler, a command line for a program."""
    if name == COMMAND and args and isinstance(args[0], list):
        return clip(shlex.join(map(str, args[0])), limit)
    labelled = [*(("", arg) for arg in args), *((f"{key}=", v) for key, v in kwargs.items())]
    written = ""
    for piece in _pieces(iter(labelled)):
        if len(written := written + piece) > limit:
            break
    return f"{name}({clip(written, limit)})"


def occupied(counts: Mapping[Any, int]) -> dict[str, int]:
    """The states that have tasks, in the order of a task's life."""
    return {str(state): counts[state] for state in [*State, *counts] if counts.get(state)}


def tally(counts: Mapping[str, int]) -> str:
    """Such as "2 pending, 1 failed"."""
    return ", ".join(f"{count:,} {state}" for state, count in occupied(counts).items())


def tasks_and_steps(tasks: int, steps: int, noun: str = "task") -> str:
    """Such as "2 tasks and 1 step". With no steps, only the tasks are named."""
    parts = [plural(tasks, noun)] * bool(tasks or not steps) + [plural(steps, "step")] * bool(steps)
    return " and ".join(parts)
