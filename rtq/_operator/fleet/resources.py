"""Resources' breakers and limits."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from rtq._connections.ops import Op
from rtq._core.units import format_duration
from rtq._models.fleet import BreakerInfo, Limit, ResourceInfo
from rtq._models.tasks import TaskInfo
from rtq._operator.tasks import excerpts
from rtq._store import fleet, limits
from rtq._wording.words import one_line, relative, tasks_and_steps

tripped = fleet.tripped_breakers


def breaker(name: str) -> Op[BreakerInfo]:
    return (yield from fleet.breakers([name]))[0]


def breakers() -> Op[list[BreakerInfo]]:
    """The breakers that are not closed, and then the other breakers of declared resources."""
    found = (yield from fleet.held_builds()) + (yield from tripped())
    others = (yield from fleet.declared_resources()) - {info.name for info in found}
    return found + (yield from fleet.breakers(sorted(name for name in others if "*" not in name)))


class Impact(NamedTuple):
    """The tasks that wait for a tripped breaker, and the error that opened it."""

    load: fleet.BreakerLoad
    error: str | None
    scope: str
    """Says which handlers wait, to follow `words`. Empty if all do."""

    @property
    def words(self) -> str:
        waiting = tasks_and_steps(self.load.ready, self.load.steps, "ready task")
        return f"at least {waiting}" if self.load.is_partial else waiting


def impacts(found: Sequence[BreakerInfo]) -> Op[dict[str, Impact]]:
    """By resource, for those of the breakers that are not closed."""
    opened_at = {each.name: each.opened_at for each in found if each.opened_at}
    loads = yield from fleet.breaker_loads(list(opened_at))
    openers = yield from excerpts.tasks([*{e.opened_by for e in loads.values() if e.opened_by}])
    by_id = {info.id: info for info in openers}
    scopes = {each.name: f" of {', '.join(each.handlers)}" for each in found if each.handlers}
    return {
        name: Impact(
            load, _error_at(by_id.get(load.opened_by or ""), opened_at[name]), scopes.get(name, "")
        )
        for name, load in loads.items()
    }


def _error_at(info: TaskInfo | None, moment: datetime) -> str | None:
    """The error of the attempt that was running at that moment."""
    for attempt in info.attempts if info else ():
        if attempt.error and attempt.started_at <= moment <= (attempt.ended_at or moment):
            return attempt.error
    return None


def next_probe(info: BreakerInfo, now: datetime) -> str:
    if info.probe_error and info.open_until:
        due = info.next_probe_call
        again = f"again {relative(due, now)}" if due and due > now else "now"
        return f"waits for its probe function ({one_line(info.probe_error)}), called {again}"
    if info.open_until:
        return f"probes {relative(info.open_until, now)}"
    if info.probe:
        return f"is being probed by task {info.probe}"
    return "probes with the next task" if info.state == "probing" else ""


def usage(names: Sequence[str] = ()) -> Op[list[ResourceInfo]]:
    """The named resources. By default, the declared ones, and some that match their patterns."""
    if names:
        return (yield from limits.read(names))
    found = yield from limits.read(sorted((yield from fleet.declared_resources())))
    found += [each for each in (yield from limits.some_in_use()) if each.name != each.declared_as]
    return sorted(found, key=lambda it: (it.declared_as, it.name != it.declared_as, it.name))


def size(limit: Limit) -> str:
    if limit.resets_at:
        return f"{limit.limit:,.15g} a month"
    period = f" in {format_duration(limit.period_seconds)}" if limit.period_seconds else ""
    return f"{limit.limit:,.15g}{period}"
