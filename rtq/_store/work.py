"""What workers do: join, claim, report, renew, and keep the namespace in order."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

from rtq._core.manifest import Manifest
from rtq._core.reports import Report
from rtq._store import tasks
from rtq._store.ops import Argument, Op, Run, text

_PARENTS = 7  # In a row of lua/read_tasks.lua.


class Claim(NamedTuple):
    token: str
    id: bytes
    lane: bytes
    payload: bytes
    attempt: int
    failures: int
    timeout_ms: int
    stall_timeout_ms: int
    vouch_in_ms: int
    """For a probe: when a heartbeat would close its breaker."""
    alone: int
    has_background: int
    """It has earlier attempts, notes or parents to be told of."""


class Exchanged(NamedTuple):
    joined: bool
    next_in: float | None
    """Seconds until another round is worthwhile."""
    verdicts: list[bytes]
    """For each ending handled, b"<state> <reason>" or b"stale". The rest must be sent again."""
    claims: list[Claim]


class Renewed(NamedTuple):
    joined: bool
    must_stop: list[int]
    vouch_in: float | None


class Reaped(NamedTuple):
    now: int
    orphans: list[str]
    next_in: float | None


def _seconds(ms: int) -> float | None:
    return None if ms < 0 else ms / 1000


def join(
    worker: str, manifest: Manifest, *, queues: Sequence[str], slots: int, lease: float
) -> Op[None]:
    args: list[Argument] = [worker, round(lease * 1000), " ".join(queues), " ".join(manifest.modes)]
    args += [slots, manifest.retention]
    for name, publication in manifest.handlers.items():
        args += ["handler", name, publication]
    for name, options in manifest.resources.items():
        args += ["resource", name, options]
    yield Run("join", args)


def leave(worker: str) -> Op[None]:
    yield Run("leave", [worker])


def exchange(
    worker: str,
    round: int,
    free: int,
    busy: int = 0,
    started: Sequence[Claim] = (),
    ended: Sequence[tuple[Claim, Report]] = (),
) -> Op[Exchanged]:
    args: list[Argument] = [worker, round, free, busy, len(started)]
    for claim in started:
        args += claim.id, claim.token
    for claim, report in ended:
        args += claim.id, claim.token, report.outcome, report.value, report.fields
    joined, next_ms, verdicts, rows = yield Run("exchange", args)
    token = f"{worker} {round}"
    return Exchanged(
        bool(joined), _seconds(next_ms), verdicts, [Claim(token, *row) for row in rows]
    )


def heartbeat(worker: str, claims: Sequence[Claim]) -> Op[Renewed]:
    args: list[Argument] = [worker]
    for claim in claims:
        args += claim.id, claim.token
    joined, must_stop, vouch_ms = yield Run("heartbeat", args)
    return Renewed(bool(joined), must_stop, _seconds(vouch_ms))


def update(claim: Claim, kind: str, value: Argument, number: int = 0) -> Op[bool]:
    """A write from inside an attempt (see lua/update.lua). Returns whether the claim stands."""
    return bool((yield Run("update", [claim.id, claim.token, kind, value, number])) == b"ok")


def backgrounds(ids: Sequence[str]) -> Op[list[list[Any]]]:
    """For each task, its row and then its parents' rows: its handoff and `ctx.parents`."""
    own = {text(row[0]): row for row in (yield from tasks.rows(ids))}
    wanted = list({text(parent) for row in own.values() for parent in row[_PARENTS]})
    parents = {row[0]: row for row in (yield from tasks.rows(wanted))}
    return [
        [own[id], *filter(None, map(parents.get, own[id][_PARENTS]))] if id in own else []
        for id in ids
    ]


def reap(as_of: int, steady_for: float) -> Op[Reaped]:
    """`as_of` is the `now` of the last call, or 0."""
    steady_ms = int(min(steady_for, 1e9) * 1000)
    now, orphans, next_ms = yield Run("reap", [as_of, steady_ms, random.random()])
    return Reaped(now, [text(id) for id in orphans], _seconds(next_ms))


def tidy() -> Op[bool]:
    """Returns whether there is more to do."""
    return bool((yield Run("tidy")))
