"""Reading, cancelling and deleting sequences."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from rtq._calls.options import OPTIONS
from rtq._connections.ops import SLICE, Op, Script, chunks, pairs, text
from rtq._models.sequences import SequenceInfo
from rtq._store import requests, stored
from rtq._store.requests import Intent
from rtq._store.rows import time_or_none, value_or_bytes


class Turn(NamedTuple):
    """A row of lua/storage/turns.lua."""

    number: int
    previous: int
    task: str
    after: int
    last: int | None
    state: str | None
    """None until the turn is over."""
    at_ms: int

    @classmethod
    def of(cls, row: bytes) -> Turn:
        fields = dict(line.split(" ", 1) for line in text(row).split("\n"))
        return cls(
            number=int(fields["number"]),
            previous=int(fields["previous"]),
            task=fields["task"],
            after=int(fields["after"]),
            last=int(fields["last"]) if "last" in fields else None,
            state=fields.get("state"),
            at_ms=int(fields.get("at", 0)),
        )


def check_key(label: str, key: object) -> str:
    return str(OPTIONS["sequence"].kind.check(label, key))


def _info(key: str, row: dict[str, Any]) -> SequenceInfo:
    return SequenceInfo(
        key=key,
        state=value_or_bytes(row.get("state", b"")),
        current=text(row.get("first", b"")) or None,
        waiting=[*map(text, row.get("line", [])[1:])],
        waiting_count=max(row.get("joined", 0) - 1, 0),
        coming=[*map(text, row.get("coming_tasks", ()))],
        coming_count=row.get("coming", 0),
        tenant=text(row.get("tenant", b"")) or None,
        state_bytes=row.get("state_bytes", 0),
        saved_by=text(row.get("saved_by", b"")) or None,
        saved_at=time_or_none(row.get("saved_at")),
        active_at=time_or_none(row.get("active_at")),
    )


def info(key: str, blob_bytes: float = math.inf) -> Op[SequenceInfo]:
    row = pairs((yield Script("read_sequences", [1, key]))[0])
    (row["state"],) = yield from stored.load_for_report([row.get("state", b"")], blob_bytes)
    return _info(key, row)


def briefs(keys: Sequence[str]) -> Op[list[SequenceInfo]]:
    """The sequences that exist, without their states and their lists of tasks."""
    found: list[SequenceInfo] = []
    for chunk in chunks(keys):
        rows = yield Script("read_sequences", [0, *chunk])
        found += (_info(key, pairs(row)) for key, row in zip(chunk, rows, strict=True) if row)
    return found


def _scan(count: int, skip: int, tenant: str) -> Op[tuple[int, list[str]]]:
    reply = pairs((yield Script("scan_sequences", [count, skip, tenant])))
    return reply["total"], [*map(text, reply["keys"])]


def recent(count: int, skip: int = 0) -> Op[tuple[int, list[str]]]:
    """How many sequences there are, and the keys of the most recently active."""
    return _scan(count, skip, "")


def of_tenant(tenant: str, count: int = SLICE) -> Op[tuple[int, list[str]]]:
    """How many sequences a tenant has, and the keys of any `count` of them."""
    return _scan(count, 0, tenant)


def last_turns(key: str, count: int, before: int | None = None) -> Op[list[Turn]]:
    """Oldest first. `before` is a turn's number."""
    rows = yield Script("read_turns", [key, count, before or "+inf"])
    return [*map(Turn.of, reversed(rows))]


def _act(
    action: Literal["cancel", "delete"],
    key: str,
    by: str | None,
    intent: Intent | None,
    stamp: str | None = None,
) -> Op[bool]:
    request = intent.request if intent else requests.new_id()
    options = requests.options(by, intent, request=request, stamp=stamp)
    reply = pairs((yield Script("act_on_sequence", [action, key, options], replicate=True)))
    unfinished = "unfinished" in reply
    while unfinished:
        unfinished = yield Script("propagate", [request])
    return requests.outcome(f"the sequence {key}", reply["result"])[0] == "ok"


def cancel(
    key: str, by: str | None, intent: Intent | None = None, stamp: str | None = None
) -> Op[bool]:
    """Returns whether the sequence had an unfinished task. With a token's `stamp`, this raises
    `Stale` if the sequence has been deleted since that token was made."""
    return _act("cancel", key, by, intent, stamp)


def delete(key: str, by: str | None, intent: Intent | None = None) -> Op[bool]:
    """Returns whether anything of the sequence was stored."""
    return _act("delete", key, by, intent)
