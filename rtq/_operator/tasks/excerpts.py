"""Bounded reads for the console's pages: tasks, steps, streams and resources."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from rtq._connections.ops import SLICE, Op
from rtq._core import units
from rtq._core.errors import Error
from rtq._models.fleet import BreakerInfo, ResourceInfo
from rtq._models.tasks import Step, TaskInfo
from rtq._operator.secrets import masked_tasks
from rtq._operator.tasks import queries
from rtq._operator.tasks.transcript import MaskingFollower, Passage, Transcript
from rtq._store import excerpts as stored
from rtq._store import fleet, limits

T = TypeVar("T")

_STREAM_TAIL, _ENTRIES_AT_ONCE = 2000, 4000
_RESOURCES = 100


class Steps(NamedTuple):
    numbered: dict[int, Step]
    """Oldest first."""
    earlier: int
    later: int


class Stream(NamedTuple):
    passages: list[Passage]
    cursor: int
    """Where the next read begins."""
    unfinished: set[str]
    """The kinds of passage that the next read may continue."""
    has_more: bool
    """More entries are stored already."""
    is_over: bool
    has_earlier: bool = False


class ResourceRow(NamedTuple):
    usage: ResourceInfo
    breaker: BreakerInfo | None
    """None for a pattern, because each name that matches it has its own breaker."""


def tasks(ids: Sequence[str]) -> Op[list[TaskInfo]]:
    """As `queries.tasks`, but with only the first parents of each."""
    return (yield from masked_tasks([info for info, _ in (yield from stored.glances(ids))]))


def task(id: str) -> Op[tuple[TaskInfo, int]]:
    """The task with only its first parents, and its total number of parents."""
    for info, parent_count in (yield from stored.glances([id], queries.SHOWN_BYTES)):
        return (yield from masked_tasks([info]))[0], parent_count
    info = yield from queries.task(id)  # It may be a follow-up that is still to be created.
    return info, len(info.parents)


def steps(id: str, count: int, up_to: int | None = None) -> Op[Steps]:
    """The last `count` steps, or the last `count` up to the step numbered `up_to`."""
    rows, earlier, total = yield from stored.last_steps(id, count, up_to, queries.SHOWN_BYTES)
    found = yield from queries.stored_steps(id, rows)
    numbered = {each.row.number: each.info() for each in found}
    return Steps(numbered, earlier, total - earlier - len(rows))


def stream_after(id: str, cursor: int, unfinished: Iterable[str] = ()) -> Op[Stream]:
    follower, transcript = MaskingFollower(id, cursor), Transcript(unfinished)
    read = yield from follower.read(_ENTRIES_AT_ONCE + 1)
    entries = read[:_ENTRIES_AT_ONCE]
    passages = [each for each in transcript.add(entries) if each.kind != "attempt"]
    has_more = len(read) > len(entries) or follower.has_more
    cursor = entries[-1].cursor if entries else cursor
    return Stream(passages, cursor, transcript.unfinished, has_more, follower.done)


def stream_tail(id: str) -> Op[Stream]:
    start = yield from stored.stream_tail(id, _STREAM_TAIL)
    return (yield from stream_after(id, start))._replace(has_earlier=start > 0)


def within(calls: int, op: Op[T]) -> Op[T | None]:
    """Runs `op`, but returns None if it needs more than `calls` calls to Redis."""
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


def some_resources(name: str | None = None) -> Op[tuple[list[ResourceRow], bool]]:
    """The named resource, or else a page of them, tripped ones first; and whether more exist."""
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
    return [ResourceRow(each, by_name.get(each.name)) for each in usage], more
