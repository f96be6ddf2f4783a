"""A worker's calls to Redis: joining, claiming, reporting, renewing leases, and housekeeping."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from rtq._attempts.reports import Report
from rtq._attempts.writes import Write
from rtq._calls.calls import lines
from rtq._calls.options import DEFAULT_MAX_DEFERRALS, DEFAULT_MAX_FAILURES
from rtq._connections.ops import Argument, GetVault, Op, RawCommand, Script, pairs, text
from rtq._core.errors import InvalidInput
from rtq._core.version import VERSION
from rtq._declarations.manifest import Manifest
from rtq._declarations.schedules import pack_call
from rtq._store import enqueue, sealed_writes
from rtq._wording.phrases import command

NO_ROUND = 0
"""Redis treats this round as a repeat. It records the starts and endings, and claims nothing."""


class Claim(NamedTuple):
    token: str
    id: bytes
    payload: bytes
    lane: bytes
    attempt: int
    failures: int
    timeout_ms: int
    stall_timeout_ms: int
    probe_alive_in_ms: int
    """If the task probes a breaker: how soon a heartbeat would count as proof that it may close."""
    stop_on_partition: int
    alone: int
    has_context: int
    """The task has earlier attempts, notes or parents, which must be read before it starts."""
    kill_after_ms: int
    details: dict[str, str] | None
    """The fields in `_DETAILS` that the task has, for its `Context`."""


_USUAL = {
    b"max_failures": DEFAULT_MAX_FAILURES,
    b"deferrals": 0,
    b"max_deferrals": DEFAULT_MAX_DEFERRALS,
}
_DETAILS = (b"run", b"tenant", b"headers", b"sequence", b"drop", *_USUAL)


class Update(NamedTuple):
    """A write from inside an attempt, as lua/entry_points/update.lua takes it."""

    claim: Claim
    write: Write
    number: int = 0
    """Counts the writes that the handler waits for. It is 0 for any other write."""
    previous: int = 0
    """The `number` of the write before this. If Redis has lost that write, it refuses this one."""


class Before(NamedTuple):
    """What a worker that joins again remembers. Redis uses it to find out whether it lost data."""

    ticket: int
    silent_for: float
    """Seconds since Redis last knew the worker."""
    rounds_lost: bool = False


class Joined(NamedTuple):
    ticket: int
    data_lost: bool
    clash: str | None
    """A warning that an app with no worker has one of the handlers. It may be this app, renamed."""


class Exchanged(NamedTuple):
    joined: bool
    next_in: float | None
    """Seconds until something falls due."""
    expected: bool
    """Whether this worker must make a round at `next_in`. If not, another worker will."""
    outdated_by: int | None
    """The namespace's format, if it is newer than this release's."""
    states: list[bytes]
    """For each ending that was recorded, b"<state> <reason>" or b"stale". Send the rest again."""
    claims: list[Claim]
    rounds_lost: bool
    """Redis has lost the worker's previous round, as it can in a failover."""
    held: list[str]
    """Handlers whose tasks the worker was not given, because its build is held for them."""


class Renewed(NamedTuple):
    joined: bool
    must_stop: list[int]
    must_wind_down: list[int]
    probe_alive_in: float | None


class Reaped(NamedTuple):
    now: int
    orphans: list[str]
    lost_endings: list[str]
    """Tasks that a live worker had finished, but whose endings Redis has lost."""
    next_in: float | None


def _seconds(ms: int | None) -> float | None:
    return None if ms is None else ms / 1000


@lru_cache(maxsize=1024)  # Most claims from one lane have the same fields.
def _claim_fields(encoded: bytes) -> tuple[Any, ...]:
    try:
        fields = dict(line.split(b" ", 1) for line in encoded.split(b"\n"))
        numbers = (int(fields.get(name.encode(), 0)) for name in Claim._fields[4:-1])
        for name, usual in _USUAL.items():
            if int(fields.get(name, -1)) == usual:
                del fields[name]  # A repeated round includes even the default.
        details = {text(name): text(fields[name]) for name in _DETAILS if name in fields}
        return fields[b"lane"], *numbers, details or None
    except ValueError:
        # The record is damaged, which the claim did not check. Have the worker read the task's
        # context, because that does check.
        return _claim_fields(encoded.partition(b"\n")[0] + b"\nhas_context 1")


def _declaration(manifest: Manifest) -> dict[str, str]:
    """The parts of a declaration that identify its group; see lua/storage/declarations.lua."""
    resources = {name: each.replace("\n", " ") for name, each in manifest.resources.items()}
    return {
        "retention": manifest.retention,
        "resources": lines(dict(sorted(resources.items()))),
        "handlers": lines(manifest.origins),
        "schedules": " ".join(each.name for each in manifest.schedules),
        **{f"schedule {each.name}": each.declaration(manifest.app) for each in manifest.schedules},
    }


def _clash(manifest: Manifest, reply: dict[str, Any]) -> str:
    name, queue, app, module = (text(reply[each]) for each in ("clash", "queue", "app", "module"))
    own_module = manifest.origins[name].partition(" ")[2]
    words = (
        f"the handler {name} in {own_module} clashes with one in {module}, which the app {app} "
        f"has: one app would run the other's tasks on the queue {queue}. Rename one handler, or "
        "keep the apps on separate queues or namespaces."
    )
    if "is_live" not in reply:
        words += f" If {app} has retired, run `{command('config', None, f'--forget={app}')}`."
    return f"{words} If both are one app, as after a module was renamed, say App(name={app!r})"


def join(
    worker: str,
    manifest: Manifest,
    *,
    queues: Sequence[str],
    slots: int,
    lease: float,
    before: Before | None = None,
) -> Op[Joined]:
    """Raises `InvalidInput` if another app has one of the handlers."""
    names, declaration = (" ".join(queues), " ".join(manifest.modes)), _declaration(manifest)
    identity = repr([*names, manifest.app, manifest.is_named, manifest.build, declaration])
    fields = {
        "group": hashlib.sha256(identity.encode()).hexdigest()[:24],
        "app": manifest.app,
        "is_named": 1 if manifest.is_named else None,
        "build": manifest.build,
        "lease_ms": round(lease * 1000),
        "slots": slots,
        "version": VERSION,
    }
    if before:
        fields |= {"ticket": before.ticket, "silent_ms": round(before.silent_for * 1000)}
        fields["rounds_lost"] = 1 if before.rounds_lost else None
    # These parts are left out of the identity. They may hold values that differ between processes,
    # such as the time of the import.
    parts: dict[str, Argument] = {f"handler {name}": it for name, it in manifest.handlers.items()}
    stored = yield from enqueue.with_stored_payloads([each.call for each in manifest.schedules])
    for each, call in zip(manifest.schedules, stored, strict=True):
        parts[f"call {each.name}"] = pack_call(call)
    args = [worker, lines(fields), *names, *chain(*declaration.items(), *parts.items())]
    reply = pairs((yield Script("join", args)))
    clash = _clash(manifest, reply) if "clash" in reply else None
    if "ticket" not in reply:
        raise InvalidInput(clash)
    return Joined(reply["ticket"], "data_lost" in reply, clash)


def agree_on_hash_seed(proposed: int) -> Op[int]:
    return int((yield Script("agree_on_hash_seed", [proposed])))


def read_hash_seed(prefix: str) -> Op[int]:
    """The seed, or 0 if there is none. This is a plain read, so it starts no migration."""
    return int((yield RawCommand(("HGET", f"{prefix}meta", "hash_seed"))) or 0)


def leave(worker: str) -> Op[None]:
    yield Script("leave", [worker])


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
    if ended and (vault := (yield GetVault())).keys.encrypts:
        ended = [(claim, sealed_writes.sealed_report(report, vault)) for claim, report in ended]
    for claim, report in ended:
        is_plain = report.outcome == "completed" and not report.fields
        fields = "" if is_plain else f"outcome {report.outcome}\n{report.fields}"
        if report.state is None:
            args += claim.id, claim.token, report.value, fields
        else:
            fields = f"outcome {report.outcome}\nstate_bytes {len(report.state)}\n{report.fields}"
            args += claim.id, claim.token, report.value + report.state, fields
    reply = pairs((yield Script("exchange", args)))
    token = text(reply.get("token") or b"")
    return Exchanged(
        joined="claims" in reply,
        next_in=_seconds(reply.get("next_in_ms")),
        expected=bool(reply.get("expected")),
        outdated_by=reply.get("outdated"),
        rounds_lost="rounds_lost" in reply,
        held=text(reply["held"]).split(" ") if "held" in reply else [],
        states=reply["states"],
        claims=[
            Claim(token, id, payload, *_claim_fields(fields))
            for id, payload, fields in zip(*[iter(reply.get("claims", ()))] * 3, strict=True)
        ],
    )


def report_endings(worker: str, ended: Sequence[tuple[Claim, Report]]) -> Op[list[bytes]]:
    """Report endings without making a round. Returns the state of each task."""
    states = (yield from exchange(worker, NO_ROUND, 0, ended=ended)).states
    while len(states) < len(ended):
        states += (yield from exchange(worker, NO_ROUND, 0, ended=ended[len(states) :])).states
    return states


def heartbeat(worker: str, claims: Sequence[Claim]) -> Op[Renewed]:
    args: list[Argument] = [worker]
    for claim in claims:
        args += claim.id, claim.token
    reply = pairs((yield Script("heartbeat", args)))
    probe_alive_in = _seconds(reply.get("probe_alive_in_ms"))
    return Renewed("joined" in reply, reply["must_stop"], reply["must_wind_down"], probe_alive_in)


def update(updates: Sequence[Update]) -> Op[list[dict[str, Any] | None]]:
    """Returns the fields of each update's reply, or None for one whose claim is over."""
    replies: list[Any] = []
    if (vault := (yield GetVault())).keys.encrypts:
        updates = [each._replace(write=sealed_writes.sealed(each.write, vault)) for each in updates]
    replicate = any(each.write.awaits_replica() for each in updates)
    while len(replies) < len(updates):
        args: list[Argument] = []
        for claim, write, number, previous in updates[len(replies) :]:
            fields = _named_fields(write)
            args += claim.id, claim.token, number, previous, write.kind, len(fields) // 2, *fields
        replies += yield Script("update", args, replicate)
    return [None if reply == 0 else pairs(reply) for reply in replies]


def _named_fields(write: Write) -> list[Argument]:
    """Alternating names and values. A list becomes words, and None and False are left out."""
    named: list[Argument] = []
    for name, value in vars(write).items():
        match value:
            case None | False:
                pass
            case True:
                named += name, 1
            case list() | tuple():
                named += name, " ".join(value)
            case bytearray():
                named += name, bytes(value)
            case _:
                named += name, value
    return named


def ping() -> Op[None]:
    """Send an empty batch of updates. This raises if Redis would refuse every batch."""
    yield Script("update", [])


def reap(as_of: int, steady_for: float) -> Op[Reaped]:
    """End the attempts whose leases had lapsed by `as_of`, the `now` of the previous call or 0."""
    steady_ms = int(min(steady_for, 1e9) * 1000)
    reply = pairs((yield Script("reap", [as_of, steady_ms, random.random()])))
    orphans, lost_endings = ([*map(text, reply[name])] for name in ("orphans", "lost_endings"))
    return Reaped(reply["now"], orphans, lost_endings, _seconds(reply.get("next_in_ms")))


def tidy() -> Op[bool]:
    """Returns whether there is more to do."""
    return bool((yield Script("tidy")))
