"""As much as one page can show: of a task, its steps and its stream, and of the resources."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from rtq._connections.ops import SLICE, Op
from rtq._core import units
from rtq._core.errors import Error
from rtq._models.fleet import BreakerInfo, ResourceInfo
from rtq._models.tasks import Step, StreamEntry, TaskInfo
from rtq._operator.secrets import masked_tasks
from rtq._operator.tasks import queries
from rtq._operator.tasks.transcript import masked_entries
from rtq._store import excerpts as stored
from rtq._store import fleet, limits

T = TypeVar("T")

_STREAM_TAIL, _ENTRIES_AT_ONCE = 200, 500
_RESOURCES = 100


class Steps(NamedTuple):
    numbered: dict[int, Step]
    """Oldest first."""
    earlier: int
    later: int


class Stream(NamedTuple):
    entries: list[StreamEntry]
    cursor: int
    """Where to go on from."""
    is_over: bool


class Resource(NamedTuple):
    usage: ResourceInfo
    breaker: BreakerInfo | None
    """A pattern has none, as each of its names has its own."""


def tasks(ids: Sequence[str]) -> Op[list[TaskInfo]]:
    """As `queries.tasks`, but with only the first parents of each."""
    return (yield from masked_tasks([info for info, _ in (yield from stored.glances(ids))]))


def task(id: str) -> Op[tuple[TaskInfo, int]]:
    """With its first parents, and how many it has."""
    for info, parent_count in (yield from stored.glances([id])):
        return (yield from masked_tasks([info]))[0], parent_count
    info = yield from queries.task(id)  # It may be a follow-up that is still to be created.
    return info, len(info.parents)


def steps(id: str, count: int, up_to: int | None = None) -> Op[Steps]:
    """At most `count`, which end with the newest, or with the one numbered `up_to`."""
    rows, earlier, total = yield from stored.last_steps(id, count, up_to)
    found = yield from queries.stored_steps(id, rows)
    numbered = {int(each.row.fields["number"]): each.info() for each in found}
    return Steps(numbered, earlier, total - earlier - len(rows))


def stream_after(id: str, cursor: int) -> Op[Stream]:
    follower = stored.FewEntries(id, cursor, _ENTRIES_AT_ONCE)
    read = yield from follower.read()
    entries = masked_entries(read[:_ENTRIES_AT_ONCE])
    cursor = entries[-1].cursor if entries else cursor
    return Stream(_said(entries), cursor, follower.done and len(entries) == len(read))


def stream_tail(id: str) -> Op[Stream]:
    return (yield from stream_after(id, (yield from stored.stream_tail(id, _STREAM_TAIL))))


def _said(entries: list[StreamEntry]) -> list[StreamEntry]:
    """With the pieces of a printed line joined, and without the beginnings of attempts."""
    said: list[StreamEntry] = []
    for entry in entries:
        if said and said[-1].kind == entry.kind == "output" and said[-1].value[-1:] != "\n":
            said[-1] = replace(said[-1], value=said[-1].value + entry.value)
        else:
            said.append(entry)
    return [each for each in said if each.kind != "attempt" and not _is_blank(each)]


def _is_blank(entry: StreamEntry) -> bool:
    return entry.kind == "output" and not entry.value.strip()


def within(calls: int, op: Op[T]) -> Op[T | None]:
    """Gives up on an operation that takes more calls, such as explaining a very long chain."""
    try:
        request = next(op)
        for _ in range(calls):
            try:
                reply = yield request
            except Error as error:
                request = op.throw(error)
            else:
                request = op.send(reply)
    except StopIteration as done:
        value: T = done.value
        return value
    op.close()
    return None


def some_resources(name: str | None = None) -> Op[tuple[list[Resource], bool]]:
    """The one named; or else those in trouble, declared or in use, and whether there are more."""
    if name:
        usage, more = (yield from limits.read([units.resource_name("name", name)])), False
    else:
        tripped = [each.name for each in (yield from fleet.tripped_breakers(limit=1))]
        declared = sorted((yield from fleet.declared_resources()))
        in_use = sorted(each.name for each in (yield from limits.some_in_use()))
        names = [*dict.fromkeys([*tripped, *sorted([*declared, *in_use])])]
        usage = yield from limits.read(names[:_RESOURCES])
        more = len(names) > _RESOURCES or len(tripped) >= SLICE
    breakers = yield from fleet.breakers([each.name for each in usage if "*" not in each.name])
    by_name = {each.name: each for each in breakers}
    return [Resource(each, by_name.get(each.name)) for each in usage], more
