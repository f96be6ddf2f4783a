"""Where a run stands, told through the tasks that most need attention."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from rtq._connections.ops import Op
from rtq._core.text import plural
from rtq._models.tasks import FINISHED, Reason, RunInfo, State, TaskInfo
from rtq._operator.advice import Advice, step
from rtq._operator.explaining.explain import Explanation, Sentence, explain
from rtq._operator.tasks import queries, waits
from rtq._operator.tasks.queries import Member
from rtq._wording.phrases import ABANDONED, TRIMMED

_REVIEWED = 20
_REVIEWED_PER_SECOND = 2000


def urgency(task: Member) -> int:
    """A sort key: held tasks first, then questions, failures, other waits, and finished work."""
    if task.is_discarded:
        return 9
    if task.state in FINISHED:
        return {"failed": 1, "cancelled": 7}.get(task.state, 8)
    if task.place == "held":
        return -1
    if task.suspended == "question" or task.place == "unapproved":
        return 0
    if task.suspended == "signal":
        return 2
    if task.state != State.PENDING:
        return 4 if task.state == State.READY else 3
    return 6 if task.suspended == "task" or task.place == "blocked" else 5


def standing(task: Member) -> str:
    """The task's state, or something that says more about it."""
    if task.is_discarded:
        return "discarded"
    return {-1: "held_for_a_fix", 0: "needs_a_person"}.get(urgency(task), task.state)


def spread_discards(members: Sequence[Member]) -> list[Member]:
    """Marks the subtasks of discarded tasks as discarded too. Redis marks only the topmost."""
    marked: dict[str, Member] = {}
    for task in members:
        spawner = marked.get(task.spawner)
        is_below_one = spawner and spawner.is_discarded and task.state in FINISHED
        marked[task.id] = task._replace(is_discarded="1") if is_below_one else task
    return list(marked.values())


def spent_with_descendants(members: Sequence[Member]) -> dict[str, float]:
    """What each task has spent, together with its subtasks and follow-ups."""
    spent = {task.id: float(task.spent) for task in members}
    for task in reversed(members):
        if task.above in spent and not task.is_pooled:
            spent[task.above] += spent[task.id]
    return spent


def in_trouble(run: str) -> Op[list[TaskInfo]]:
    """The run's most urgent tasks that have failed or need help. This reads the whole run."""
    urgent = sorted((yield from queries.members(run)), key=urgency)[:_REVIEWED]
    found = yield from queries.tasks([each.id for each in urgent])
    return [info for info in found if info.state == State.FAILED or waits.needs_help(info)]


def review_seconds(run: RunInfo) -> float:
    """How long to leave between calls of `in_trouble`, so that a large run is read less often."""
    return sum(run.counts.values()) / _REVIEWED_PER_SECOND


def _failures(members: Sequence[Member]) -> list[Member]:
    """The failed tasks that make the run fail, without those that failed because a parent did."""
    by_id = {each.id: each for each in members}

    def is_handled(task: Member | None) -> bool:
        while task and task.spawner and task.state != State.COMPLETED and not task.is_discarded:
            task = by_id.get(task.spawner)
        return not task or task.state == State.COMPLETED or bool(task.is_discarded)

    failed = [each for each in members if each.state == State.FAILED and not is_handled(each)]
    return [each for each in failed if each.reason != Reason.DEPENDENCY_FAILED] or failed[:1]


def explain_run(run: RunInfo, now: datetime) -> Op[Explanation]:
    if run.state == "cancelled" and run.trimmed:
        said = Sentence(f"It was cancelled, and cannot be retried: {TRIMMED}.")
        return Explanation([said], step("show", run=run.id))
    if (
        run.state == "cancelled"
        and (first := (yield from queries.find(run.id)))
        and first.abandoned
    ):
        said = Sentence(f"Its first task cannot be retried: {ABANDONED}.")
        return Explanation([said], step("show", run=run.id))
    if run.state == "cancelled":
        said = Sentence("It was cancelled. A retry goes on from where it stopped.")
        return Explanation([said], step("retry", run=run.id))
    if run.state == "completed":
        said = Sentence("Only subtasks failed, and their spawners went on without them.")
        return Explanation([said] if run.counts[State.FAILED] else [], step("show", run=run.id))
    return (yield from _through_foremost_task(run, now))


def _through_foremost_task(run: RunInfo, now: datetime) -> Op[Explanation]:
    members = yield from queries.members(run.id)
    failures = _failures(members)
    if run.state == "running":
        unfinished = (each for each in members if each.state not in FINISHED)
        foremost, next_step = min(unfinished, key=urgency, default=None), step("wait", run=run.id)
    else:
        foremost, next_step = next(iter(failures), None), step("show", run=run.id)
    info = yield from queries.find(foremost.id if foremost else None)
    if not info:
        return Explanation([], next_step)

    found = yield from explain(info, now)
    root_cause = found.root_cause or info.id
    if len(failures) > 1 and found.next == step("retry", id=info.id):
        next_step = step("retry", run=run.id)
    elif found.next != step("wait", id=root_cause):
        next_step = found.next
    lines = [Sentence(f"Task {info.id} ({info.name}) is {info.state}:")]
    lines += (line.indented() for line in found.lines)
    others = sum(each is not foremost for each in failures)
    also = Advice(
        f"{plural(others, 'other task')} failed", step("list", run=run.id, state="failed")
    )
    return Explanation(lines, next_step, root_cause, also if others else None, found.held)
