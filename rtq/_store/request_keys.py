"""Enqueueing once for each idempotency key, however often a client sends its request."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

from rtq._calls.calls import Call
from rtq._connections.ops import Op, Script, pairs, text
from rtq._core.errors import InvalidInput
from rtq._store import enqueue, outbox


class KeyReused(InvalidInput):
    """The key came earlier with another request."""


class RequestKey(NamedTuple):
    """The keys of the two receipts that lua/entry_points/enqueue_with_key.lua keeps."""

    alone: str
    with_content: str

    @classmethod
    def of(cls, key: str, content: str) -> RequestKey:
        """Only digests are stored, since either may hold a secret."""
        texts = (key, f"{key}\n{content}")
        return cls(*(f"key-{hashlib.sha256(each.encode()).hexdigest()[:32]}" for each in texts))


def earlier_task(key: RequestKey) -> Op[str | None]:
    """The id that this request was given before, if it is a repeat."""
    ids = (yield from outbox.read_receipts(key)).task_ids
    if key.alone in ids and key.with_content not in ids:
        raise KeyReused("this key was used for another request; give each request its own key")
    return ids.get(key.alone)


def enqueue_once(key: RequestKey, call: Call[Any]) -> Op[str]:
    (call,) = yield from enqueue.ready([call])
    yield from enqueue.check_parents([call])
    request = Script("enqueue_with_key", [*key, *enqueue.encode(call)], replicate=True)
    while "task" not in (reply := pairs((yield request))):
        if "busy" in reply:
            raise enqueue.busy_sequence(text(reply["busy"]))
        if "erasing" in reply:
            yield Script("hurry", [reply["erasing"]])
        elif id := (yield from earlier_task(key)):
            return id
    return text(reply["task"])
