"""Pausing and resuming a queue or a handler."""

from __future__ import annotations

from rtq._connections.ops import Op, Script
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._store import requests
from rtq._store.requests import Intent


def subject_of(queue: str | None, handler: str | None) -> tuple[str, str]:
    """The kind and the name of the one that is given."""
    if (queue is None) == (handler is None):
        raise InvalidInput("give either a queue or a handler")
    kind = "handler" if queue is None else "queue"
    return kind, units.name(kind, handler if queue is None else queue)


def change(
    kind: str, name: str, paused: bool, by: str | None = None, intent: Intent | None = None
) -> Op[bool]:
    """`kind` is "queue" or "handler". Returns False if it was already in that state."""
    args = [kind, units.name(kind, name), "pause" if paused else "resume"]
    reply = yield Script("pause", [*args, requests.options(by, intent)])
    return requests.outcome(f"{kind} {name}", reply)[0] == "ok"
