"""The body of a notification. Slack reads `text`; programs read the rest."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Sequence
from urllib.parse import urlencode

from rtq._core.text import plural, printable
from rtq._models.fleet import Event
from rtq._wording import phrases, target

_ABOUT_A_TASK = {
    "task_failed",
    "dependants_failed",
    "task_orphaned",
    "signals_unread",
    "approval_needed",
}
NOTABLE = _ABOUT_A_TASK | {
    "tasks_held",
    "record_lost",
    "data_lost",
    "breaker_opened",
    "breaker_closed",
    "no_worker",
}
_SHOWN_PER_KIND = 5
_MAX_TEXT = 2000  # Discord refuses a longer message.


def _link(console: str, event: Event) -> str:
    """The console's page of the event's task, or else its overview."""
    if event.kind in _ABOUT_A_TASK:
        return f"{console}task?{urlencode({'id': event.subject})}"
    return console


def _line(words: str, command: str | None, link: str | None = None) -> str:
    words = f"{words} ( {link} )" if link else words  # Spaced, so that no bracket joins the link.
    line = printable(f"{words}. Next: {command}" if command else words)
    # Escaped, so that a task's id cannot mention a Slack channel or pose as a link.
    return html.escape(line, quote=False)


def _describe(event: Event) -> tuple[str, str | None]:
    words, command = phrases.describe(event)
    heals = event.kind == "breaker_opened" and "build" not in event.details
    return f"{words}. {phrases.BREAKER_HEALS}" if heals else words, command


def _text(
    events: Sequence[Event], listed: Sequence[Event], dropped: int, console: str | None
) -> str:
    lines = [_line(*_describe(event), console and _link(console, event)) for event in listed]
    if len(listed) < len(events):
        lines.append(_line(f"and {len(events) - len(listed):,} more", phrases.command("events")))
    if len(events) > 1:
        counts = Counter(event.kind for event in events).most_common()
        summary = ", ".join(f"{count:,} {kind}" for kind, count in counts)
        lines = [f"{len(events):,} events ({summary})", *(f"- {line}" for line in lines)]
    if dropped:
        loss = f"{plural(dropped, 'earlier event')} could not be delivered"
        lines.append(_line(loss, phrases.command("events")))
    return "\n".join(lines)


def compose(
    events: Sequence[Event], namespace: str, dropped: int, console: str | None = None
) -> dict[str, object]:
    """Several events make a digest: their counts, and the first few of each kind.

    `console` is the root URL of the web console, to which each event then links.
    """
    counts: Counter[str] = Counter()
    shown = []
    for event in events:
        counts[event.kind] += 1
        if counts[event.kind] <= _SHOWN_PER_KIND:
            shown.append(event)
    # Commands name the namespace even if $RTQ_NAMESPACE gave it, as the reader's shell lacks that.
    with target.given("namespace", None if namespace == "default" else namespace):
        for listed in range(len(shown), -1, -1):
            text = f"rtq [{namespace}]: {_text(events, shown[:listed], dropped, console)}"
            if len(text) <= _MAX_TEXT:
                break
    return {
        "text": text,
        "mrkdwn": False,
        "namespace": namespace,
        "counts": dict(counts),
        "events": [vars(e) | {"url": _link(console, e)} for e in shown] if console else shown,
    }
