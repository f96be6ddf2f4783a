"""The body of a notification. Slack reads `text`; programs read the rest."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Sequence

from rtq._core import phrases
from rtq._core.fleet import Event
from rtq._core.text import plural, printable

NOTABLE = {
    "task_failed",
    "dependants_failed",
    "task_orphaned",
    "record_lost",
    "approval_needed",
    "breaker_opened",
    "breaker_closed",
    "no_worker",
}
_SHOWN_PER_KIND = 5


def _line(event: Event, namespace: str) -> str:
    words, next_command = phrases.describe(event)
    if next_command and namespace != "default":
        next_command = f"RTQ_NAMESPACE={namespace} {next_command}"
    return printable(words + (f". Next: {next_command}" if next_command else ""))


def compose(events: Sequence[Event], namespace: str, dropped: int) -> dict[str, object]:
    """Several events make a digest: their counts, and the first few of each kind."""
    counts: Counter[str] = Counter()
    shown = []
    for event in events:
        counts[event.kind] += 1
        if counts[event.kind] <= _SHOWN_PER_KIND:
            shown.append(event)
    lines = [_line(event, namespace) for event in shown]
    if len(events) > 1:
        summary = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
        lines = [f"{len(events):,} events ({summary})", *(f"- {line}" for line in lines)]
    if len(shown) < len(events):
        lines.append(f"- and {len(events) - len(shown):,} more. Next: rtq events")
    if dropped:
        lines.append(f"{plural(dropped, 'earlier event')} could not be delivered. Next: rtq events")
    return {
        # Escaped, so that a task's id cannot mention a channel or pose as a link.
        "text": html.escape(f"rtq [{namespace}]: " + "\n".join(lines), quote=False),
        "mrkdwn": False,
        "namespace": namespace,
        "counts": dict(counts),
        "events": shown,
    }
