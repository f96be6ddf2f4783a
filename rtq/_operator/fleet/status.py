"""The fleet at a glance, and what in it needs attention."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rtq._connections.ops import Op
from rtq._core.text import plural
from rtq._models.fleet import Event, Fleet, QueueInfo
from rtq._models.tasks import State, TaskInfo
from rtq._operator.advice import NextStep, step
from rtq._operator.fleet import memory
from rtq._operator.tasks.selection import Search, Selection
from rtq._store import fleet as stored
from rtq._wording import phrases
from rtq._wording.words import tasks_and_steps

snapshot = stored.snapshot
workers = stored.workers
events = stored.events

WAITS = {
    "question": "an answer",
    "signal": "a signal",
    "task": "other tasks",
    "sleep": "a sleep",
    "backoff": "a step's backoff",
    "needs": "a step's needs",
    "budget": "room in a budget",
}
"""What suspended tasks wait for."""
_BREAKERS_NAMED = 3


class Concern(NamedTuple):
    kind: str
    """paused, no_worker, unknown_state, build, breaker, limit, approval, fix, retrying, schedule,
    failed, failed_size or memory."""
    words: str
    next: NextStep
    ends_by_itself: bool = False
    """If so, nobody has to act, and `next` only gives details."""


def suspended(fleet: Fleet) -> Counter[str]:
    """Suspended tasks, by what they wait for."""
    return sum((queue.suspended for queue in fleet.queues), Counter())


def _queue_concerns(queue: QueueInfo) -> Iterator[Concern]:
    name = queue.name
    if queue.paused:
        yield Concern("paused", f"Queue {name} is paused.", step("resume", queue=name))
    if count := queue.held["no_worker"]:
        words = f"No live worker can run {plural(count, 'task')} in {name}."
        yield Concern("no_worker", words, step("list", state="ready", queue=name))
    for state in sorted(queue.counts.keys() - set(State)):
        words = f"A later release has left {plural(queue.counts[state], 'task')} {state} in {name}."
        yield Concern("unknown_state", words, step("list", queue=name))


def _build_concerns(fleet: Fleet, waiting: int) -> Iterator[Concern]:
    if holds := fleet.held_builds:
        problems = "; ".join(
            f"{each.handlers[0]}, whose {phrases.build_problem(each.build or '', each.cause)}"
            for each in holds[:_BREAKERS_NAMED]
        )
        more = f"; and {len(holds) - _BREAKERS_NAMED:,} more" if holds[_BREAKERS_NAMED:] else ""
        effect = f"{plural(waiting, 'task')} {'waits' if waiting == 1 else 'wait'} for a fix"
        words = f"A build is held for {problems}{more}. {effect}. Roll back, or deploy a fix."
        yield Concern("build", words, step("breaker list"))


def concerns(fleet: Fleet) -> Iterator[Concern]:
    for queue in fleet.queues:
        yield from _queue_concerns(queue)
    for name, ready in fleet.paused_handlers.items():
        words = f"Handler {name} is paused, with {plural(ready, 'ready task')}."
        yield Concern("paused", words, step("resume", handler=name))
    steps = sum((queue.waiting_steps for queue in fleet.queues), Counter[str]())
    held = sum((queue.held for queue in fleet.queues), Counter[str]())
    yield from _build_concerns(fleet, held["fix"])
    if fleet.breakers:
        names = ", ".join(f"{b.name} is {b.state}" for b in fleet.breakers[:_BREAKERS_NAMED])
        unnamed = fleet.tripped.total() - _BREAKERS_NAMED
        more = f" and {unnamed:,} more" if unnamed > 0 else ""
        blocked = tasks_and_steps(held["breaker"], steps["breaker"])
        words = f"Breaker {names}{more}, with {blocked} waiting. {phrases.BREAKER_HEALS}"
        yield Concern("breaker", words, step("breaker list"), ends_by_itself=True)
    if held["limit"] or steps["limit"] or steps["budget"]:
        blocked = tasks_and_steps(held["limit"], steps["limit"] + steps["budget"])
        words = f"Limits keep {blocked} waiting."
        waiting = step("list", state="ready" if held["limit"] else "pending")
        # A step that costs more than its whole budget waits until someone raises the budget.
        yield Concern("limit", words, waiting, ends_by_itself=not steps["budget"])
    if fleet.awaiting_approval:
        what = "An answer or approval" if suspended(fleet)["question"] else "Approval"
        words = f"{what} is awaited for {plural(fleet.awaiting_approval, 'task')}."
        yield Concern("approval", words, step("list", unapproved=True))
    if fleet.awaiting_fix:
        verb = "is" if fleet.awaiting_fix == 1 else "are"
        words = f"{plural(fleet.awaiting_fix, 'task')} {verb} held for a fix."
        yield Concern("fix", words, step("list", held=True))
    if fleet.retrying:
        verb = "is" if fleet.retrying == 1 else "are"
        words = f"{plural(fleet.retrying, 'task')} {verb} being retried after an error."
        yield Concern("retrying", words, step("list", retrying=True), ends_by_itself=True)
    if overdue := sum(fleet.overdue_schedules.values()):
        words = f"{plural(overdue, 'schedule')} {'is' if overdue == 1 else 'are'} overdue."
        yield Concern("schedule", words, step("schedules"))
    if failed := fleet.counts()[State.FAILED]:
        yield Concern("failed", f"{plural(failed, 'task')} failed.", step("list", state="failed"))
    if memory.has_too_many_failures(fleet.memory):
        words = memory.failures_warning(fleet.memory)
        yield Concern("failed_size", words, step("list", state="failed"))
    if memory.is_high(fleet.memory):
        yield Concern("memory", memory.high_warning(fleet.memory), step("doctor"))


def rates(old: Fleet, new: Fleet) -> dict[str, float]:
    """Events per second between two snapshots."""
    change: Counter[str] = Counter()
    for key, count in new.metrics.items():
        change[key[1]] += (grown := count - old.metrics.get(key, 0))
        change[key[-1]] += grown if key[1] == "attempts" else 0
    seconds = max((new.now - old.now).total_seconds(), 0.001)
    paused = change["suspended"] + change["held"]
    return {
        "enqueued": change["enqueued"] / seconds,
        "completed": change["completed"] / seconds,
        "unsuccessful": (change["attempts"] - change["completed"] - paused) / seconds,
        "failed": change["failures"] / seconds,
    }


def event_text(event: Event) -> str:
    words, by = phrases.describe(event)[0], event.details.get("by")
    if by:  # A breaker's sentence already ends with "by an operator".
        words += f" ({by})" if event.kind.startswith("breaker_") else f" by {by}"
    if among := event.details.get("among"):
        words += f", in a request for {plural(int(among), 'task')}"
    return words


def recent_failures(count: int) -> Op[list[TaskInfo]]:
    page = yield from Search(Selection(states=(State.FAILED,))).next_page(count)
    return [info for info, _ in page]
