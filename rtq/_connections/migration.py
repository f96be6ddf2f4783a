"""Bringing a namespace that release 1.0 stored to this release's format."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rtq._connections.ops import Op, Script, Sleep, pairs, text
from rtq._core.errors import Misconfigured, NewerFormat
from rtq._core.text import plural
from rtq._wording.phrases import command

FORMAT = 2
"""lua/storage/transaction.lua has the same figure."""

# `rtq move` closes a copy of a namespace by giving it one of these formats. Every release refuses a
# format that is newer than its own, so this also stops programs that know nothing of moves.
LEAVING, MOVED, ARRIVING = 1001, 1002, 1003
_CLOSED = {
    LEAVING: (
        "`rtq move` is copying the namespace to another Redis, and has closed it here; if the move "
        "was interrupted, run it again, or run `rtq move --cancel`"
    ),
    MOVED: "the namespace has moved to another Redis; give this program the new URL",
    ARRIVING: (
        "`rtq move` has not finished copying the namespace to this Redis; if the move was "
        "interrupted, run it again, and if it was cancelled, use the old URL"
    ),
}

# Wait this long to see whether a 1.0 worker whose heartbeat has lapsed comes back. A worker that
# has lost Redis tries again at least once a second.
_LAPSE_SECONDS = 2.0
_WORKERS_NAMED = 10
# Only these scripts start a migration: those that start a worker or change tasks. Others may write
# too, but for a caller that only reads, such as one that waits for a result.
_MAY_MIGRATE = frozenset(
    {"agree_on_hash_seed", "join", "enqueue", "enqueue_once", "act", "send", "pause", "set_breaker"}
    | {"agree_on_blob_folder"}
)


class Progress(NamedTuple):
    phase: str
    done: int
    total: int | None


def newer_format(number: int) -> NewerFormat:
    why = _CLOSED.get(number) or (
        f"the namespace is stored in format {number}, which is newer than this rtq knows; "
        "upgrade rtq"
    )
    return NewerFormat(f"{why}. Nothing was changed")


def _held_up_by(ids: list[bytes]) -> str:
    names = ", ".join(sorted(map(text, ids))[:_WORKERS_NAMED])
    return (
        f"the namespace must be migrated to format {FORMAT}, but release 1.0 still uses it, "
        f"in {plural(len(ids), 'worker')}: {names}{', ...' * (len(ids) > _WORKERS_NAMED)}. "
        "Stop them, and it migrates by itself"
    )


def migrate(on_progress: Callable[[Progress], object] = lambda _: None) -> Op[bool]:
    """Returns whether there was anything to do."""
    has_waited = has_worked = False
    while True:
        reply = pairs((yield Script("migrate", [int(has_waited)])))
        if "newer_format" in reply:
            raise newer_format(reply["newer_format"])
        if "live_workers" in reply:
            raise Misconfigured(f"{_held_up_by(reply['live_workers'])}. Nothing was changed")
        if "lapsed_workers" in reply:
            yield Sleep(_LAPSE_SECONDS)
            has_waited = True
        if "phase" in reply:
            has_worked = True
            on_progress(Progress(text(reply["phase"]), reply["done"], reply.get("total")))
        if "finished" in reply:
            return has_worked


def migrate_for(script: str) -> Op[None]:
    """Migrate because `script` met an older format. That cannot be undone, so readers refuse."""
    if script not in _MAY_MIGRATE:
        raise Misconfigured(
            f"the namespace is not yet in format {FORMAT}, so this release cannot read it. Start a "
            f"worker of this release, or run `{command('migrate')}`; release 1.0 cannot use the "
            "namespace after that. Nothing was changed"
        )
    yield from migrate()


def check() -> Op[tuple[str, str]]:
    """The level and the message of `rtq doctor`'s finding on the format. This does not migrate."""
    reply = pairs((yield Script("read_format")))
    stored = reply.get("format", FORMAT)
    if stored > FORMAT:
        return "error", str(newer_format(stored))
    if stored < FORMAT and reply["workers"]:
        return "warning", _held_up_by(reply["workers"])
    if stored < FORMAT or "migrating" in reply:
        how = f"the first write, or `{command('migrate')}`,"
        return "warning", f"{how} migrates it to format {FORMAT}"
    return "ok", "the stored format is one that this rtq knows"
