"""Writing calls: as tasks, or as an attempt's follow-ups."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from rtq._attempts import reports
from rtq._attempts.reports import Report
from rtq._calls import calls as core_calls
from rtq._calls.calls import Call
from rtq._calls.published import Published
from rtq._codec.vault import LARGE_BYTES, Vault
from rtq._connections.ops import (
    SLICE,
    SLICE_BYTES,
    Argument,
    GetVault,
    Op,
    Script,
    chunks,
    pairs,
    read_hash,
    text,
)
from rtq._core.errors import InvalidInput, InvalidState, RedisFull, TaskNotFound, Unavailable
from rtq._core.text import quote
from rtq._store import stored, tasks

_WIDTH = 5
# The most calls and parents, together, in one batch. The Lua checks that those parents exist.
_CALLS_AND_PARENTS = 4 * SLICE


def encode(call: Call[Any]) -> tuple[Argument, ...]:
    lane, options, after = call._template.encoded
    return call._id, lane, call._payload, options, after


def _batches(calls: Sequence[Call[Any]]) -> Iterator[list[Argument]]:
    batch: list[Argument] = []
    weight = size = 0
    for call in calls:
        own_weight = 1 + len(call._template.after)
        if batch and (weight + own_weight > _CALLS_AND_PARENTS or size > SLICE_BYTES):
            yield batch
            batch, weight, size = [], 0, 0
        batch += encode(call)
        weight += own_weight
        size += len(call._payload) + len(call._template.encoded[1])
    if batch:
        yield batch


def published() -> Op[Published]:
    return Published((yield from read_hash("handlers")).fields)


def complete(calls: Sequence[Call[Any]]) -> Op[Sequence[Call[Any]]]:
    """Give calls made by name the options that workers have published."""
    templates = {call._template for call in calls if call._template.unknown_handlers}
    if not templates:
        return calls
    names = list({name for template in templates for name in template.unknown_handlers})
    handlers = Published((yield from read_hash("handlers", names[:SLICE])).fields)
    if not all(map(handlers.has_all_for, templates)):
        handlers = yield from published()  # An unknown name's error suggests the closest of all.
    # A schedule's call has been stored, and so has a row of an outbox.
    named = [call for call in calls if call._template.by_name]
    payloads = yield from stored.load([call._payload for call in named])
    loaded = dict(zip(named, map(_with_payload, named, payloads), strict=True))
    within_limit = (yield from stored.vault()).within_limit
    return [within_limit(handlers.complete, loaded.get(call, call)) for call in calls]


def _with_payload(call: Call[Any], payload: bytes) -> Call[Any]:
    return call if payload is call._payload else Call(call._template, payload, call._id)


def _are_stored_as_they_are(calls: Sequence[Call[Any]], vault: Vault) -> bool:
    for call in calls:
        if len(call._payload) > LARGE_BYTES:
            return False
    return not vault.keys.encrypts


def with_stored_payloads(
    calls: Sequence[Call[Any]], origin: str | None = None
) -> Op[Sequence[Call[Any]]]:
    """The calls as Redis is to hold them. Follow-ups inherit the tenant of the task `origin`."""
    if _are_stored_as_they_are(calls, (yield GetVault())):
        return calls
    payloads = [call._payload for call in calls]
    inherited = (yield from stored.tenant_for(payloads, origin)) if origin else None
    tenants = [call._template.options.get("tenant", inherited) for call in calls]
    return [*map(_with_payload, calls, (yield from stored.store(payloads, tenants)))]


def ready(calls: Sequence[Call[Any]], origin: str | None = None) -> Op[Sequence[Call[Any]]]:
    """The calls as `encode` takes them: complete, and with their payloads stored."""
    return (yield from with_stored_payloads((yield from complete(calls)), origin))


def missing(ids: Sequence[str]) -> Op[list[str]]:
    """Those of `ids` that name no task, not even a follow-up that was still to be created."""
    unseen = yield from tasks.absent(ids)
    for chunk in chunks(unseen, _CALLS_AND_PARENTS):
        yield from tasks.catch_up(chunk)
    return (yield from tasks.absent(unseen))


def unknown_parent(id: str) -> TaskNotFound:
    return TaskNotFound(
        f"after names {id!r}, but there is no such task; enqueue it first, or earlier in the batch"
    )


def busy_sequence(key: str) -> InvalidState:
    return InvalidState(f"the sequence {quote(key)} is busy, and if_busy is 'reject'")


def check_parents(calls: Sequence[Call[Any]]) -> Op[None]:
    if not any(call._template.after for call in calls):
        return
    earlier: set[str] = set()
    outside: dict[str, list[str]] = {}
    for call in calls:
        for parent in call._template.after:
            if parent not in earlier:
                outside.setdefault(parent, []).append(call._id)
        earlier.add(call._id)
    absent = yield from missing(list(outside))
    # A call whose id exists changes nothing, so it does not matter that its parents have gone.
    new = set((yield from missing(list({id for parent in absent for id in outside[parent]}))))
    for parent in absent:
        if not new.isdisjoint(outside[parent]):
            raise unknown_parent(parent)


def _create(batch: list[Any], holders: dict[str, str]) -> Op[list[str]]:
    """Store one batch, and return the id of each call's task.

    A call whose unique key is taken makes no task. `holders` maps its id to the task that has the
    key, so that later calls with it in `after` wait for that task instead.
    """
    if holders:
        for at in range(_WIDTH - 1, len(batch), _WIDTH):
            parents = (holders.get(parent, parent) for parent in batch[at].split())
            batch[at] = " ".join(dict.fromkeys(parents))
    while True:
        reply = pairs((yield Script("enqueue", batch, replicate=True)))
        if "holders" in reply:
            if not reply["holders"]:
                return batch[::_WIDTH]
            found = {id: text(holder) for id, holder in pairs(reply["holders"]).items()}
            holders |= found
            return [found.get(id, id) for id in batch[::_WIDTH]]
        if "busy" in reply:
            raise busy_sequence(text(reply["busy"]))
        if "erasing" in reply:
            yield Script("hurry", [reply["erasing"]])
        elif absent := (yield from missing([text(reply["unknown_parent"])])):
            raise unknown_parent(absent[0])


def enqueue(calls: Sequence[Call[Any]], so_far: list[str] | None = None) -> Op[list[str]]:
    """Returns the id of each call's task. Every call is checked before any is written.

    Each batch's ids are also added to `so_far`, so after an error the caller knows what was stored.
    """
    calls = yield from ready(calls)
    batches = list(_batches(calls))
    if len(batches) > 1 or (calls and len(calls[0]._template.after) >= _CALLS_AND_PARENTS):
        yield from check_parents(calls)
    ids: list[str] = []
    holders: dict[str, str] = {}
    for batch in batches:
        try:
            found = yield from _create(batch, holders)
        except (InvalidState, RedisFull, Unavailable) as error:
            if ids:
                error.add_note(
                    f"The first {len(ids):,} of {len(calls):,} calls are enqueued. "
                    "Enqueue the same calls again to add the rest."
                )
            raise
        if so_far is not None:
            so_far[len(ids) : len(ids) + len(found)] = found
        ids += found
    return ids


def stage(id: str, token: str, report: Report) -> Op[Report]:
    """Store a completed attempt's follow-ups. Returns the report to send in place of `report`."""
    try:
        followups = yield from ready([core_calls.from_plain(each) for each in report.followups], id)
        yield from check_parents(followups)
    except (InvalidInput, TaskNotFound) as error:
        return reports.failure_report(
            "error", f"a follow-up was refused: {error}", kind=type(error).__name__
        )
    sent = 0
    for batch in _batches(followups):
        if (yield Script("stage", [id, token, len(followups), sent, *batch])) != b"ok":
            break
        sent += len(batch) // _WIDTH
    fields = filter(None, [report.fields, f"followups {len(followups)}"])
    return report._replace(fields="\n".join(fields), followups=())
