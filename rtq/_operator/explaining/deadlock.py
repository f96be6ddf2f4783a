"""Detecting a deadlock over workers' slots, or over a resource's concurrency.

A handler that calls `result()` on a task that it did not spawn keeps its slot and its resources
while it waits. If the awaited task needs one of those, neither can go on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rtq._connections.ops import Op
from rtq._models.fleet import WorkerInfo
from rtq._models.tasks import State, TaskInfo
from rtq._operator.tasks import queries, waits
from rtq._operator.tasks.selection import Search, Selection
from rtq._store import fleet

_RUNNING = (State.CLAIMED, State.IN_PROGRESS)


def _are_stuck(holders: Sequence[TaskInfo], needs_room: Callable[[TaskInfo], bool]) -> Op[bool]:
    """Does every holder wait for another holder, or for a task that needs what they hold?"""
    if not (holders and all(waits.subjects(each, "result") for each in holders)):
        return False
    awaited = {id for each in holders for id in waits.subjects(each, "result")}
    others = yield from queries.tasks(sorted(awaited - {each.id for each in holders}))
    return all(each.state in (State.PENDING, State.READY) and needs_room(each) for each in others)


def _workers_for(workers: Sequence[WorkerInfo], info: TaskInfo) -> set[str]:
    return {each.id for each in workers if info.name in each.handlers and info.queue in each.queues}


def over_slots(info: TaskInfo) -> Op[bool]:
    """Is this task, which waits for a slot, in a deadlock?"""
    workers = yield from fleet.workers()
    able = _workers_for(workers, info)
    if any(each.busy < each.slots for each in workers if each.id in able):
        return False
    holders: list[TaskInfo] = []
    search = Search(Selection(), within=_RUNNING)
    while not search.done:
        for each, _ in (yield from search.next_page(20)):
            if each.attempts[-1].worker in able:
                if not waits.subjects(each, "result"):
                    return False
                holders.append(each)
    return (yield from _are_stuck(holders, lambda each: _workers_for(workers, each) <= able))


def over_limit(resource: str, holders: Sequence[str]) -> Op[bool]:
    """Are the holders of a resource's concurrency in a deadlock? `holders` must list them all."""
    found = yield from queries.tasks(holders)
    return (yield from _are_stuck(found, lambda each: resource in each.needs))
