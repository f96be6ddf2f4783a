"""Telling a task, a run or a sequence from a later one that has taken its id."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from rtq._connections.ops import Op, Script, text
from rtq._core.errors import TaskNotFound
from rtq._store import requests, runs, tasks

Kind: TypeAlias = Literal["task", "run", "sequence"]


class Identity(NamedTuple):
    """Times are the server's, in milliseconds. What does not apply is empty."""

    read_at: int
    enqueued_at: int
    """0 for a task that has completed with `keep=False`, since Redis remembers only its id."""
    state: str
    run: str
    sequence: str
    stamp: str
    """What a sequence's tokens carry. A later sequence with its key gets another."""


def read(kind: Kind, id: str) -> Op[Identity]:
    try:
        reply = yield from tasks.look_up(id, Script("read_identity", [kind, id]))
    except TaskNotFound:
        if kind == "run":
            yield from runs.info(id)  # Its error says why there is no such run.
        raise
    words = (text(reply.get(name, b"")) for name in ("state", "run", "sequence", "stamp"))
    return Identity(reply["now"], reply.get("enqueued_at", 0), *words)


def stamp_token(key: str, lifetime_ms: int) -> Op[str]:
    """The stamp for a new token of a sequence, which need not have had a task yet."""
    return text(
        (yield Script("stamp_token", [key, requests.new_id(), lifetime_ms], replicate=True))
    )
