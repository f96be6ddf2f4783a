"""Moving a namespace's clock forward, for tests."""

from __future__ import annotations

from rtq._connections.ops import Op, RawCommand, text


def advance(prefix: str, ms: int) -> Op[None]:
    """Scripts add an offset to the server's time. Keys that expire are aged to match."""
    yield RawCommand(("HINCRBY", f"{prefix}meta", "clock_offset_ms", str(ms)))
    for kind in (
        "heartbeat",
        "open",
        "starts",
        "alias",
        "receipt",
        "request",
        "counted",
        "last_action",
        "webhook",
        "damaged",
        "usage",
        "spending",
        "month_spent",
        "spent_on",
        "turn",
        "trial_turn",
        "reserved",
        "step_grants",
        "left",
        "removed",
        "builds",
    ):
        for key in map(text, (yield RawCommand(("KEYS", f"{prefix}{kind}:*")))):
            left = (yield RawCommand(("PTTL", key))) - ms
            yield RawCommand(("PEXPIRE", key, str(left)) if left > 0 else ("DEL", key))
