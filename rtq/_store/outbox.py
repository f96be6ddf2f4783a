"""Sending a row of an outbox, which is a call kept in another database, so that it makes one task.

A sender takes these steps in order:

1. `read_receipts`, which also reads the server's clock;
2. check that the row still exists;
3. `send`, which stores the task and a receipt together;
4. delete the row;
5. `release`, after which the receipt lasts five more minutes.

If a sender dies after step 3, the next one finds the receipt. If it stalls after step 2 for so long
that another's receipt could have expired, step 3 is refused. So senders need no lock.

A debounced row must not be undone by an older row that is sent late. So step 3 also stores a
receipt for each older row that has the same `debounce_key`, and those rows then make no task.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from rtq._calls.calls import Call
from rtq._connections.ops import SLICE, Op, Script, pairs, text
from rtq._core.errors import InvalidState
from rtq._store import enqueue, stored

MAX_REPLACED = 4 * SLICE


class Receipts(NamedTuple):
    read_at: int
    """The server's time, in milliseconds."""
    task_ids: dict[str, str]
    """For the rows that have been sent, by key."""


def read_receipts(keys: Sequence[str]) -> Op[Receipts]:
    reply = pairs((yield Script("read_receipts", keys)))
    return Receipts(reply["now"], {key: text(id) for key, id in pairs(reply["sent"]).items()})


def debounce_key(namespace: str, call: Call[Any]) -> str:
    """Equal for calls that replace each other (see `can_absorb` in lua/transitions/debounce.lua).

    It is empty for a call with no `debounce`. A handler that is known only by name may turn out to
    declare `debounce`, so its calls have a key unless they turn that option off.
    """
    options = call._template.options
    if not options.get("debounce_ms", call._template.by_name):
        return ""
    parts = [namespace, call.name, *map(options.get, ("unique", "tenant", "sequence"))]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def send(
    key: str, call: Call[Any], receipts: Receipts, earlier: Sequence[str] = ()
) -> Op[str | None]:
    """Returns the task's id, or None if `receipts` is too old and the sender must start again.

    `earlier` has the keys of the older rows with this call's `debounce_key`.
    """
    replaced: Sequence[str] = ()
    if key not in receipts.task_ids:  # The parents of a row that was sent may have gone since.
        (payload,) = yield from stored.load([call._payload])
        (call,) = yield from enqueue.ready([Call(call._template, payload, call.id)])
        yield from enqueue.check_parents([call])
        replaced = earlier if call._template.options.get("debounce_ms") else ()
    if len(replaced) > MAX_REPLACED:
        raise InvalidState(f"over {MAX_REPLACED} older rows with its unique key must be sent first")
    while True:
        arguments = [key, receipts.read_at, " ".join(replaced), *enqueue.encode(call)]
        reply = pairs((yield Script("enqueue_once", arguments, replicate=True)))
        if "erasing" not in reply:
            return text(reply["task"]) if "task" in reply else None
        yield Script("hurry", [reply["erasing"]])


def release(keys: Sequence[str]) -> Op[None]:
    yield Script("release_receipts", keys)
