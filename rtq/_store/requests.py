"""What all of an operator's requests share: who makes it, and what that person was looking at."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from rtq._calls.calls import lines
from rtq._connections.ops import text
from rtq._core.errors import InvalidState
from rtq._core.text import clip, printable

_MAX_BY = 200

PAST = {
    "approve": "approved",
    "reject": "rejected",
    "cancel": "cancelled",
    "abandon": "abandoned",
    "retry": "retried",
    "purge": "purged",
    "send": "sent",
    "pause": "paused",
    "resume": "resumed",
    "skip": "skipped",
    "open": "opened",
    "reset": "reset",
    "run": "run",
    "delete": "deleted",
}


@dataclass(frozen=True)
class Intent:
    """Makes a change happen at most once, and only to what a person saw."""

    request: str
    """A repeat with the same id changes nothing, and gets the first answer."""
    seen_at: int
    """The server's time in milliseconds, from just before their page was read."""
    states: Mapping[str, str] = field(default_factory=dict)
    """For some tasks, the states that each must still be in, with spaces between them."""

    @classmethod
    def at(cls, seen_at: int) -> Intent:
        return cls(new_id(), seen_at)


class Stale(InvalidState):
    """The subject of a change is no longer what the person saw, so it was left alone."""


def new_id() -> str:
    return os.urandom(8).hex()


def signature(by: str | None) -> str | None:
    """A name may come from a browser or a chat, and is stored as one line."""
    return clip(printable(" ".join((by or "").split())), _MAX_BY) or None


def options(by: str | None, intent: Intent | None, **more: object) -> str:
    """As lua/storage/last_actions.lua takes them."""
    request, seen_at = (intent.request, intent.seen_at) if intent else (new_id(), None)
    return lines({"request": request, "seen_at": seen_at, "by": signature(by), **more})


def refuse_stale(subject: str, code: str, detail: str) -> Stale | None:
    """The refusal for a code of lua/transitions/staleness.lua. `subject` is such as "task a1"."""
    action, _, by = detail.partition(" ")
    happened = {
        "acted": f"was {PAST.get(action, action)} by {by or 'someone'}",
        "replaced": "has gone, and another has taken its id",
        "moved_on": f"has changed: it is {detail.replace('_', ' ')}",
        "new_failure": "has had another failure",
        "reopened": "has opened again",
    }.get(code)
    if happened is None:
        return None
    return Stale(f"since this page was read, {subject} {happened}. So nothing was done")


def outcome(subject: str, reply: bytes) -> tuple[str, str]:
    """The code and the detail of a reply. Raises `Stale` if the code says so."""
    code, _, detail = text(reply).partition(" ")
    if refusal := refuse_stale(subject, code, detail):
        raise refusal
    return code, detail
