"""The templates' filters: numbers, times and values as the console writes them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

from rtq._codec.values import to_json
from rtq._core.text import clip, plural
from rtq._core.units import format_duration, format_size
from rtq._models.tasks import TaskInfo
from rtq._operator.advice import step
from rtq._operator.explaining import runs
from rtq._operator.fleet import resources
from rtq._operator.fleet.attention import AwaitedAnswer
from rtq._operator.tasks import summaries, transcript, waits
from rtq._wording import phrases, tones, tries, words
from rtq.web._drawing import charts

_UNITS = (("y", words.YEAR_SECONDS), ("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))

# The states as tabs and columns name them.
GROUPS = {
    "Pending": ["pending"],
    "Ready": ["ready"],
    "Running": ["claimed", "in_progress"],
    "Completed": ["completed"],
    "Failed": ["failed"],
    "Cancelled": ["cancelled"],
}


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
    """Such as "3m ago". It has one unit, so that it seldom changes on a live page."""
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


def standing(info: TaskInfo) -> str:
    """The task's state, or something that says more about it."""
    if info.discarded:
        return "discarded"
    if info.hold:
        return "held_for_a_fix"
    return "needs_a_person" if waits.subjects(info, "question", "approval") else info.state


def arguments(info: TaskInfo) -> str:
    """The task's arguments, one to a line."""
    named = [*(("", arg) for arg in info.args), *((f"{n} = ", v) for n, v in info.kwargs.items())]
    return "\n".join(name + _literal(value) for name, value in named)


def _literal(value: object) -> str:
    if isinstance(value, str) and "\n" in value:  # Such as a prompt.
        return f'"""{value}"""'
    return to_json(value, ascii_only=False, indent=2)


def worker_command(queue: str) -> str:
    return step("worker", app=None, queue=queue).command_line()


def approve_command(request: AwaitedAnswer) -> str:
    flags = ["--question", request.question_id] if request.question else []
    return phrases.command("approve", request.info.id, *flags)


def clip_start(text: str, limit: int) -> str:
    """Keeps the end of a long id, since the ids of one run often begin alike."""
    return text if len(text) <= limit else "…" + text[1 - limit :]


def sum_of(counts: Mapping[str, int], states: Iterable[str]) -> int:
    return sum(counts[state] for state in states)


def key(value: object) -> str:
    """An element's id for any value. A live update pairs old and new elements by their ids."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


_BY_THEIR_OWN_NAMES: list[Callable[..., Any]] = [
    *(label, sentence, number, rate, ago, call, pretty, arguments),
    *(standing, worker_command, approve_command, clip_start, sum_of, key, clip, plural),
    *(tones.tone, tones.event_tone, charts.sparkline, charts.shares, transcript.plain),
    *(words.stamp, words.one_line, words.value_text, words.occupied, words.tally),
    *(summaries.detail, summaries.step_result, summaries.was_cancelled),
    *(phrases.breaker_cause, resources.next_probe, tries.tries_note),
]
FILTERS = {each.__name__: each for each in _BY_THEIR_OWN_NAMES} | {
    "duration": format_duration,
    "member_standing": runs.standing,
    "limit_size": resources.size,
    "size": format_size,
}
