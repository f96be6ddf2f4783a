"""Stored options, as a plan would write them."""

from __future__ import annotations

from typing import Any

from rtq._calls.options import Checked
from rtq._core.units import format_duration, from_ms, signed_duration_ms
from rtq._operator.secrets import MASK


def _duration(ms: int) -> str | float:
    """Text, unless that would round it."""
    text = format_duration(ms / 1000)
    return text if signed_duration_ms("duration", text) == ms else ms / 1000


def as_written(options: Checked) -> dict[str, Any]:
    written: dict[str, Any] = {}
    for name, value in options.items():
        if value is None or name == "weights":
            continue
        if name.endswith("_ms"):
            name, value = name.removesuffix("_ms"), _duration(value)
        elif name == "needs" and "weights" in options:
            value = dict.fromkeys(value, 1) | options["weights"]
        elif name in ("not_before", "expires_at"):
            name, value = name.removesuffix("_at"), from_ms(value).isoformat()
        elif name == "on_failure":
            value = value[0]
        elif name in ("approval", "capture_output"):
            value = bool(value)
        elif name == "headers":
            value = dict.fromkeys(value, MASK)  # Code often takes these from its environment.
        written[name] = value
    return written
