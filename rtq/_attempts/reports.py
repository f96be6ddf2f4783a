"""How an attempt ended, as its worker tells Redis."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

from rtq._calls.calls import lines
from rtq._codec import values
from rtq._core.text import clip, clip_middle, printable, storable
from rtq._core.units import format_duration

MAX_ERROR = 1000
MAX_TRACEBACK = 8000
STEP_STOP_SECONDS = 3.0
"""How long a step's function has to stop, once it has timed out."""


class Report(NamedTuple):
    outcome: str
    value: bytes
    """The result, or the error and its traceback."""
    fields: str = ""
    """What lua/transitions/end_attempt.lua reads for this outcome."""
    followups: Sequence[Sequence[Any]] = ()
    state: bytes | None = None
    """What a completed attempt has saved for its sequence."""

    @property
    def error(self) -> str:
        """Only an attempt that did not complete has an error and a traceback."""
        return str(values.decode(self.value)[0])

    @property
    def traceback(self) -> str:
        return str(values.decode(self.value)[1])

    @property
    def named_fields(self) -> dict[str, str]:
        return dict(line.partition(" ")[::2] for line in self.fields.split("\n") if line)

    @property
    def is_pause(self) -> bool:
        """Whether the attempt stopped between steps, so that no failure counts against its task."""
        return self.outcome in ("suspended", "held") or "uncharged 1" in self.fields.splitlines()


def failure_report(outcome: str, error: str, traceback: str = "", **fields: object) -> Report:
    """The report of an attempt that did not complete."""
    detail = [clip(storable(error), MAX_ERROR), clip_middle(storable(traceback), MAX_TRACEBACK)]
    if "kind" in fields:
        fields["kind"] = clip(printable(str(fields["kind"])), 100)
    # Redis gives every server the same random numbers, so jitter comes from here.
    return Report(
        outcome, values.pack(detail), lines(fields | {"jitter": f"{random.random():.3f}"})
    )


def stuck_step_report(name: str, timeout_seconds: float) -> Report:
    error = (
        f"the step {name!r} timed out after {format_duration(timeout_seconds)}, "
        f"and had not stopped {format_duration(STEP_STOP_SECONDS)} later"
    )
    return failure_report("timeout", error, kind="timeout")
