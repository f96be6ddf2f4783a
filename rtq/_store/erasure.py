"""Erasing a tenant: its schedules, then its tasks, its sequences, and the traces of all three.

Redis keeps no index by tenant, which every task would pay for. So an erasure reads the keys of the
namespace. That also finds the tasks that earlier releases have enqueued.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rtq._connections.ops import AwaitEnd, Op, Script, Sleep, chunks, pairs, parse_lane, text
from rtq._core import units
from rtq._core.errors import InvalidState
from rtq._core.text import plural
from rtq._store import blob_sweep, fleet, scans, schedules, sequences, tasks, traces, usage
from rtq._store.traces import Trace, Traces

# Undos and `on_failure` make new tasks, so one pass is not enough. A producer could go on for ever.
_MAX_PASSES = 20
_POLL_SECONDS = 0.25
_FINISHED = ("completed", "failed", "cancelled")


class _Task(NamedTuple):
    """As lua/entry_points/read_owners.lua gives it."""

    id: str
    tenant: str
    serial: str
    state: str
    lane: str
    run: str
    has_steps: str
    parts: str


@dataclass
class _Survey:
    own: list[_Task]
    """Newest first, so that a task is stopped and removed before those that it depends on."""
    others_in_runs: list[_Task]
    """Other tenants' tasks that have steps and are in a run."""
    others_needs: set[str]

    @property
    def ids(self) -> list[str]:
        return [each.id for each in self.own]


def _survey(prefix: str, tenant: str) -> Op[_Survey]:
    found = _Survey([], [], set())
    ids = [key.removeprefix("task:") for key in (yield from scans.keys(prefix, "task:"))]
    for chunk in chunks(ids, 256):
        for id, row in zip(chunk, (yield Script("read_owners", chunk)), strict=True):
            task = _Task(id, *map(text, row))
            if task.tenant == tenant:
                found.own.append(task)
            elif task.lane:
                found.others_needs.update(parse_lane(task.lane)[3])
                found.others_in_runs += [task] if task.run and task.has_steps else []
    found.own.sort(key=lambda each: -int(each.serial))
    return found


def _schedule_ids(tenant: str) -> Op[list[str]]:
    ids: list[str] = []
    last: str | None = ""
    while last is not None:
        found, last = yield from schedules.page(last, tenant=tenant, runs=0)
        ids += (each.id for each in found)
    return ids


def count(prefix: str, tenant: str) -> Op[dict[str, int]]:
    """What an erasure would find now. `unfinished` is a part of `tasks`."""
    own = (yield from _survey(prefix, units.name("tenant", tenant))).own
    return {
        "tasks": len(own),
        "unfinished": sum(each.state not in _FINISHED for each in own),
        "schedules": len((yield from _schedule_ids(tenant))),
        "sequences": (yield from sequences.of_tenant(tenant, 1))[0],
        "blobs": (yield from blob_sweep.count(tenant)),
    }


class Erasure:
    def __init__(self, prefix: str, tenant: str, by: str, timeout: units.Duration | None) -> None:
        self._prefix, self._tenant, self._by = prefix, units.name("tenant", tenant), by
        self._deadline = tasks.deadline_after(units.timeout_seconds(timeout))
        self._removed = Counter(tasks=0, schedules=0, sequences=0, blobs=0)

    def run(self) -> Op[dict[str, int]]:
        """Returns how many of each kind of thing this call has removed."""
        yield from blob_sweep.count(self._tenant)  # Refuses a wrong store before anything goes.
        # Count these first, because a sequence with no state goes with its last task.
        self._removed["sequences"], _ = yield from sequences.of_tenant(self._tenant, 1)
        for _ in range(_MAX_PASSES):
            yield from self._delete_schedules()
            survey = yield from _survey(self._prefix, self._tenant)
            if not survey.own:
                break
            yield from self._remove_tasks(survey)
            self._removed["tasks"] += len(survey.own)
        else:
            raise InvalidState(
                f"new tasks of the tenant {self._tenant} keep coming; stop what enqueues them, "
                "such as a schedule in code, and erase it again"
            )
        yield from self._forget_dropped()
        yield from self._delete_sequences()
        yield from usage.forget_tenant(self._tenant)
        shared = survey.others_needs | (yield from fleet.declared_resources())
        yield from Traces(self._prefix, self._tenant, shared).remove()
        self._removed["blobs"] = yield from blob_sweep.erase(self._prefix, self._tenant)
        return dict(self._removed)

    def _note(self, kind: str, names: Sequence[str]) -> Op[None]:
        return traces.remove(Trace("note", self._tenant, f"{kind} {name}") for name in names)

    def _delete_schedules(self) -> Op[None]:
        ids = yield from _schedule_ids(self._tenant)
        yield from self._note("schedule", ids)
        for id in ids:
            deleting = schedules.change(id, "delete", self._by, tenant=self._tenant)
            self._removed["schedules"] += yield from deleting

    def _forget_dropped(self) -> Op[None]:
        tenants = yield from scans.hash_fields(f"{self._prefix}dropped_tenants")
        own = (id for id, tenant in tenants.items() if tenant == self._tenant)
        yield from traces.remove(Trace("dropped", self._tenant, id) for id in own)

    def _delete_sequences(self) -> Op[None]:
        deleted: set[str] = set()
        while keys := (yield from sequences.of_tenant(self._tenant))[1]:
            if deleted.issuperset(keys):  # Each waits for another tenant's attempt to stop.
                self._require_time(f"{plural(len(keys), 'sequence')}, such as {keys[0]}")
                yield Sleep(_POLL_SECONDS)
            yield from self._note("sequence", keys)
            for key in keys:
                yield from sequences.delete(key, self._by)
            deleted.update(keys)

    def _advance(self, action: Literal["stop", "remove"], ids: Sequence[str]) -> Op[None]:
        """Repeat the action until it is done for all of these tasks."""
        while True:
            left: list[str] = []
            has_advanced = False
            for chunk in chunks(ids):
                reply = pairs((yield Script("erase_tasks", [self._tenant, action, *chunk])))
                left += map(text, reply["left"])
                if "unfinished" in reply:
                    has_advanced = True
                    while (yield Script("propagate", ["erase"])):
                        pass
            if not left:
                return
            if len(left) == len(ids) and not has_advanced:
                self._require_time(f"{plural(len(left), 'task')}, such as {left[0]}")
                yield AwaitEnd(left[0], _POLL_SECONDS)
            ids = left

    def _require_time(self, awaited: str) -> None:
        if time.monotonic() >= self._deadline:
            raise TimeoutError(
                f"the erasure still waits for {awaited}: an attempt has yet to stop, or an undo "
                "to end, which takes a worker. Erase the tenant again to go on"
            )

    def _remove_tasks(self, survey: _Survey) -> Op[None]:
        ids = set(survey.ids)
        yield from self._advance("stop", survey.ids)
        waiters = (yield from self._waiters(survey)) - ids
        # Copies go before the tasks, since only those say who has waited for them. They go again
        # afterwards, in case a waiter has replayed in between.
        yield from traces.remove_copies(waiters, ids)
        yield from self._advance("remove", survey.ids)
        yield from traces.remove_copies(waiters, ids)

    def _waiters(self, survey: _Survey) -> Op[set[str]]:
        runs = {each.run for each in survey.own}
        waiters = {each.id for each in survey.others_in_runs if each.run in runs}
        for each in survey.own:
            if "waited_by" in each.parts.split():
                waiters |= yield from scans.sorted_set_members(f"{self._prefix}waited_by:{each.id}")
        return waiters
