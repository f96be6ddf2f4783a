"""The templates' filters: numbers, times and values as the console writes them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from datetime import datetime
from typing import Any

from rtq._core import phrases
from rtq._core.models import TaskInfo
from rtq._core.text import clip, plural
from rtq._core.units import format_duration
from rtq._core.values import to_json
from rtq._operator import resources, summaries, transcript, words

_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))
_TONES = {
    "good": "completed closed",
    "busy": "claimed in_progress running",
    "calm": "ready",
    "wait": "pending probing outage deferred interrupted suspended paused",
    "bad": "failed open error timeout stalled crashed orphaned",
    "ask": "asking",
}
_TONE_OF = {word: tone for tone, listed in _TONES.items() for word in listed.split()}


def tone(state: str) -> str:
    """The CSS class that colours a state or an outcome."""
    return _TONE_OF.get(state, "plain")


def label(word: str) -> str:
    return word.replace("_", " ")


def sentence(message: str) -> str:
    return message[:1].upper() + message[1:] + ("" if message.endswith((".", "?")) else ".")


def number(value: float) -> str:
    return f"{round(value, 6):,.15g}"


def rate(per_second: float) -> str:
    amount, unit = (per_second, "s") if per_second >= 2 else (per_second * 60, "min")
    return f"{amount:,.{int(0 < amount < 10)}f}/{unit}"


def ago(moment: datetime, now: datetime) -> str:
    """In its largest unit only, so that a live page keeps still."""
    seconds = (now - moment).total_seconds()
    for unit, size in _UNITS:
        if count := int(abs(seconds) // size):
            return f"{count}{unit} ago" if seconds > 0 else f"in {count}{unit}"
    return "now"


def call(info: TaskInfo) -> str:
    return words.call_text(info.name, info.args, info.kwargs, 140)


def pretty(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else to_json(value, ascii_only=False, indent=2)


def key(value: object) -> str:
    """An element's id, from any text. By it, a live update knows which element is which."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


FILTERS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (tone, label, sentence, number, rate, ago, call, pretty)},
    "key": key,
    "clip": clip,
    "plural": plural,
    "duration": format_duration,
    "stamp": words.stamp,
    "one_line": words.one_line,
    "value_text": words.value_text,
    "occupied": words.occupied,
    "detail": summaries.detail,
    "step_result": summaries.step_result,
    "plain": transcript.plain,
    "breaker_cause": phrases.breaker_cause,
    "next_probe": resources.next_probe,
    "limit_size": resources.size,
}
