"""How states and events are coloured. Each front end has its own colour for a tone."""

from __future__ import annotations

_TONES = {
    "good": "completed closed ok",
    "busy": "claimed in_progress running",
    "calm": "ready",
    "wait": "pending probing outage deferred interrupted suspended paused held held_for_a_fix "
    "warning",
    "bad": "failed open error timeout stalled crashed orphaned",
    "ask": "needs_a_person",
}
_TONE_OF = {word: tone for tone, listed in _TONES.items() for word in listed.split()}


def tone(word: str) -> str:
    """The tone of a state, an outcome or a finding's level."""
    return _TONE_OF.get(word, "plain")


def event_tone(kind: str) -> str:
    if kind.endswith(("failed", "opened", "lost", "orphaned", "no_worker")):
        return "bad"
    if kind in ("tasks_held", "signals_unread"):
        return "wait"
    return {"approval_needed": "ask", "breaker_closed": "good"}.get(kind, "plain")
