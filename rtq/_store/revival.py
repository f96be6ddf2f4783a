"""What would bring a failed or cancelled task back."""

from __future__ import annotations

from typing import NamedTuple

from rtq._connections.ops import Op, Script, pairs, text
from rtq._store import tasks


class Revival(NamedTuple):
    obstacle: str
    """The code with which lua/transitions/retry.lua would refuse a retry now, or "ok"."""
    subject: str
    with_spawner: bool
    """It was cancelled with its spawner, and comes back with it."""


def of(id: str) -> Op[Revival]:
    reply = pairs((yield Script("dry_run", ["retry", "", "", id])))
    obstacle, _, subject = text(reply["results"]).partition(" ")
    (row,) = yield from tasks.rows([id])
    return Revival(obstacle, subject, "revive_with_spawner" in pairs(row.get("record", ())))
