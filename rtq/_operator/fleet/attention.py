"""Everything that needs a person. Reading it costs the same however many tasks there are."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from rtq._connections.ops import Op, read_hash
from rtq._core.units import from_ms
from rtq._models.fleet import Fleet
from rtq._models.tasks import TaskInfo, Wait
from rtq._operator.fleet import status
from rtq._operator.tasks import failures, holds, waits
from rtq._operator.tasks.excerpts import tasks
from rtq._operator.tasks.failures import Group
from rtq._store import excerpts

_OLDEST_OF_EACH_KIND = 4
_HOLD_CAUSES = 10


class AwaitedAnswer(NamedTuple):
    """A task that waits for a person."""

    info: TaskInfo
    question: Wait | None
    """None for a plain approval."""
    since: datetime | None = None

    @property
    def question_id(self) -> str:
        return waits.question_id(self.info)


@dataclass(frozen=True)
class Attention:
    fleet: Fleet
    requests: list[AwaitedAnswer]
    """The oldest questions, and then the oldest approvals."""
    failures: list[Group]
    retrying: list[Group]
    unserved: dict[str, list[str]]
    """For each queue, the handlers that have ready tasks there and no live worker."""
    holds: holds.Causes


def request_of(info: TaskInfo, since: datetime | None = None) -> AwaitedAnswer | None:
    if waits.subjects(info, "question", "approval"):
        return AwaitedAnswer(info, waits.question(info), since)
    return None


def read(failed: failures.Tally, retrying: failures.Tally) -> Op[Attention]:
    fleet = yield from status.snapshot()
    return Attention(
        fleet,
        (yield from _oldest_requests()) if fleet.awaiting_approval else [],
        (yield from failed.groups()),
        (yield from retrying.groups()) if fleet.retrying else [],
        (yield from _unserved(fleet)),
        (yield from holds.causes(_HOLD_CAUSES)) if fleet.awaiting_fix else holds.Causes(0, []),
    )


def _oldest_requests() -> Op[list[AwaitedAnswer]]:
    since: dict[str, int] = {}
    for index in ("asking", "unapproved"):
        since.update((yield from excerpts.index_head(index, _OLDEST_OF_EACH_KIND)))
    found = yield from tasks(list(since))
    return [*filter(None, (request_of(info, from_ms(since[info.id])) for info in found))]


def _unserved(fleet: Fleet) -> Op[dict[str, list[str]]]:
    served: dict[str, set[str]] = {q.name: set() for q in fleet.queues if q.held["no_worker"]}
    if not served:
        return {}
    for worker in fleet.workers:
        for queue in served.keys() & worker.queues:
            served[queue].update(worker.handlers)
    missing: dict[str, set[str]] = defaultdict(set)
    for field in (yield from read_hash("waiting")).fields:
        queue, handler, _ = field.split(" ")
        if queue in served and handler not in served[queue]:
            missing[queue].add(handler)
    return {queue: sorted(handlers) for queue, handlers in missing.items()}
