"""Times, amounts and values, as every front end writes them."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from rtq._core.calls import COMMAND
from rtq._core.models import State
from rtq._core.text import clip
from rtq._core.units import format_duration
from rtq._core.values import to_json


def relative(moment: datetime, now: datetime) -> str:
    seconds = (moment - now).total_seconds()
    return f"in {format_duration(seconds)}" if seconds > 0 else f"{format_duration(seconds)} ago"


def stamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}Z"


def value_text(value: object, limit: int) -> str:
    """A user's value on one line."""
    return clip(to_json(value, ascii_only=False), limit)


def spending(spent: float, budget: float | None = None) -> str:
    """Empty if there is nothing to say."""
    if budget is None:
        return f"{spent:.15g}" if spent else ""
    return f"{spent:.15g} of {budget:.15g}"


def one_line(value: str | None, limit: int = 200) -> str:
    return clip(" ".join((value or "").split()), limit)


def call_text(name: str, args: Sequence[Any], kwargs: dict[str, Any], limit: int = 200) -> str:
    """A call as it would be written: Python for a handler, a command line for a program."""
    if name == COMMAND and args and isinstance(args[0], list):
        return clip(shlex.join(map(str, args[0])), limit)
    words = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
    return f"{name}({clip(', '.join(words), limit)})"


def occupied(counts: Mapping[Any, int]) -> dict[str, int]:
    """The states that have tasks, in the order of a task's life."""
    return {str(state): counts[state] for state in [*State, *counts] if counts.get(state)}


def tally(counts: Mapping[str, int]) -> str:
    """Such as "2 pending, 1 failed"."""
    return ", ".join(f"{count:,} {state}" for state, count in occupied(counts).items())
