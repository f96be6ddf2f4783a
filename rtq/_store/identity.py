"""Telling a task or a run from a later one that has taken its id."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from rtq._connections.ops import Op, Script, text
from rtq._core.errors import TaskNotFound
from rtq._store import runs, tasks

Kind: TypeAlias = Literal["task", "run"]


class Identity(NamedTuple):
    """Times are the server's, in milliseconds. A run has only those."""

    read_at: int
    enqueued_at: int
    state: str
    run: str
    sequence: str


def read(kind: Kind, id: str) -> Op[Identity]:
    try:
        reply = yield from tasks.look_up(id, Script("read_identity", [kind, id]))
    except TaskNotFound:
        if kind == "run":
            yield from runs.info(id)  # Its error says why there is no such run.
        raise
    words = (text(reply.get(name, b"")) for name in ("state", "run", "sequence"))
    return Identity(reply["now"], reply["enqueued_at"], *words)
