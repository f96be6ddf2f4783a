"""Why a task is where it is, in plain words, with the step that helps most."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from rtq._calls.calls import COMMAND
from rtq._connections.ops import Op
from rtq._core.errors import TaskNotFound
from rtq._core.text import clip, plural
from rtq._models.tasks import IN_DOUBT, Attempt, Outcome, Reason, State, TaskInfo
from rtq._operator.advice import Advice, NextStep, step
from rtq._operator.explaining import explain_budget, explain_limit, explain_undos
from rtq._operator.explaining.explain_wait import deadline, explain_wait
from rtq._operator.tasks import holds, queries, waits
from rtq._operator.tasks.holds import HeldTask
from rtq._operator.tasks.summaries import step_label
from rtq._store import excerpts, revival
from rtq._wording.phrases import ABANDONED, TRIMMED
from rtq._wording.words import one_line, relative, stamp

_ATTEMPTS_SHOWN, _STEPS_NAMED = 10, 20
_UNSUCCESSFUL = (State.FAILED, State.CANCELLED)


@dataclass(frozen=True)
class Sentence:
    words: str
    depth: int = 0
    """Its level of indent. It gives detail on the last sentence with a smaller depth."""
    moment: datetime | None = None
    """As in `Advice`."""

    @property
    def text(self) -> str:
        return f"{self.words}{stamp(self.moment)}." if self.moment else self.words

    def __str__(self) -> str:
        return "  " * self.depth + self.text

    def indented(self) -> Sentence:
        return replace(self, depth=self.depth + 1)


@dataclass(frozen=True)
class Explanation:
    lines: list[Sentence]
    next: NextStep
    root_cause: str | None = None
    """The task that the trouble comes from, if that is another."""
    also: Advice | None = None
    """For a run, how many other tasks failed and how to list them."""
    held: HeldTask | None = None
    """The task or its root cause, if that is held for a fix."""


def explain(info: TaskInfo, now: datetime) -> Op[Explanation]:
    explainer = _Explainer(now)
    yield from explainer.explain(info)
    # A parent that only needs time must not hide an approval or a pause that needs a person.
    best = min(explainer.steps, key=lambda each: each.verb == "wait")
    return Explanation(explainer.lines, best, explainer.root_cause, held=explainer.held)


class _Explainer:
    def __init__(self, now: datetime) -> None:
        self.lines: list[Sentence] = []
        self.steps: list[NextStep] = []
        """Possible next steps, the most helpful first."""
        self.root_cause: str | None = None
        self.held: HeldTask | None = None
        self._now = now
        self._explained: set[str] = set()

    def _say(
        self, words: str, next: NextStep | None = None, moment: datetime | None = None
    ) -> None:
        self.lines.append(Sentence(words, moment=moment))
        if next:
            self.steps.append(next)

    def _when(self, moment: datetime | None) -> str:
        return relative(moment, self._now) if moment else ""

    def explain(self, info: TaskInfo) -> Op[None]:
        self._explained.add(info.id)
        if info.abandoned:
            self._say(f"It cannot be retried: {ABANDONED}.")
            self._say("Check your own records before you enqueue that work anew.")
        elif info.state in _UNSUCCESSFUL:
            yield from self._unsuccessful(info)
        elif info.state == State.COMPLETED:
            last = info.attempts[-1]
            self._say(f"It completed {self._when(info.finished_at)}, on attempt {last.number}.")
            if info.unread_signals:
                self._say(f"It left {plural(info.unread_signals, 'signal')} unread.")
            yield from self._rest_of_run(info)
        elif info.hold:
            self.held = yield from holds.held_task(info, info.hold)
            self.lines += map(Sentence, self.held.sentences(self._now))
            self.steps.append(step("show", id=info.id))  # Its steps help a person to choose.
            yield from self._own_waits(info)
        elif info.state in (State.CLAIMED, State.IN_PROGRESS):
            yield from self._running(info)
        elif waits.subjects(info, "parent"):
            yield from self._other_tasks(info)
            yield from self._own_waits(info)
        else:  # Suggest answering its own question or signal before helping another task.
            advised = len(self.steps)
            yield from self._own_waits(info)
            if info.waiting_on and len(self.steps) == advised and not waits.awaited_ids(info):
                self._say("The task goes on by itself, so no action is needed.")
            yield from self._other_tasks(info)
        if info.undoes:
            self._say(f"It undoes a step of task {info.undoes}.")
        if info.expires_at and not (info.attempts or info.finished_at):
            self._say(f"Unless it starts first, it expires {self._when(info.expires_at)}.")
        self.steps.append(step("show" if info.finished_at else "wait", id=info.id))

    def _root(self, root: TaskInfo) -> Op[None]:
        if root.id in self._explained:
            return
        self.root_cause = root.id
        self._say(f"The root cause is task {root.id} ({root.name}), which is {root.state}:")
        first = len(self.lines)
        yield from self.explain(root)
        self.lines[first:] = [line.indented() for line in self.lines[first:]]

    def _rest_of_run(self, info: TaskInfo) -> Op[None]:
        """People often hold the id of a chain's first task, when a later one has failed."""
        with suppress(TaskNotFound):
            run = yield from queries.run(info.run_id)
            if run.state == "failed":
                self._say("But another task of its run has failed.", step("why", run=run.id))

    def _running(self, info: TaskInfo) -> Op[None]:
        attempt = info.attempts[-1]
        began = self._when(attempt.started_at)
        self._say(f"Attempt {attempt.number} began {began} on worker {attempt.worker}.")
        if info.heartbeat_at:
            self._say(f"Its last heartbeat was {self._when(info.heartbeat_at)}.")
        else:
            words = "Its heartbeat has stopped. A worker or a monitor will end it as orphaned."
            self._say(words, step("workers"))
        if info.progress:
            self._say(f"Its last progress was {self._when(info.progress_at)}: {info.progress}")
        yield from self._own_waits(info)
        yield from self._other_tasks(info)
        if info.name == COMMAND:
            self.steps.append(step("logs", id=info.id, follow=True))

    def _unsuccessful(self, info: TaskInfo) -> Op[None]:
        back = yield from revival.of(info.id)
        about_steps = yield from explain_undos.undos(info)
        if info.attempts:
            about_steps += yield from explain_undos.unrepeatable(info)
        self.steps += (each.next for each in about_steps if each.next)
        if obstacle := _lasting_obstacle(back):
            self.steps += filter(None, [obstacle.next])
        elif info.needs_from_step or back.obstacle == "state_changed":
            self.steps.append(step("retry", id=info.id, from_step=None))
        if info.state == State.CANCELLED:
            yield from self._cancelled(info, back)
        elif info.reason == Reason.DEPENDENCY_FAILED:
            yield from self._dependency_failed(info)
        else:
            yield from self._failed(info)
        self.lines += (Sentence(each.words) for each in about_steps)
        if obstacle:
            self._say(obstacle.words)
        elif back.obstacle == "state_changed":
            self._say(
                "Its sequence's state has changed since its steps ran, so a plain retry is "
                "refused. Enqueue it anew, or retry it from the first step that used the state."
            )
        elif info.needs_from_step and not info.undoing:
            self.lines += map(Sentence, (yield from _why_from_step(info, back)))
        if not obstacle or obstacle.next:
            self.steps.append(step("retry", id=info.id))

    def _cancelled(self, info: TaskInfo, back: revival.Revival) -> Op[None]:
        when, above = self._when(info.finished_at), (yield from _to_retry_first(info, back))
        if info.reason == Reason.EXPIRED:
            self._say(f"It expired {when}, before it could start. A retry runs it all the same.")
        elif above and above.id == info.spawner:
            self._say(f"It was cancelled {when} with its spawner, {above.id}.")
            self._say("It comes back when that does.")
        else:
            rejected = info.actions and info.actions[-1].kind == "reject" and not info.attempts
            self._say(f"It was {'rejected, and so ' if rejected else ''}cancelled {when}.")
            if above:
                self._say("A task that it depends on did not complete either.")
        if above:
            for _ in range(waits.MAX_DEPTH):
                higher = yield from _to_retry_first(above, (yield from revival.of(above.id)))
                if not higher:
                    break
                above = higher
            yield from self._root(above)

    def _dependency_failed(self, info: TaskInfo) -> Op[None]:
        if info.attempts:
            self._say("A subtask did not complete, and the handler did not catch that.")
        else:
            self._say("It never ran, because a task that it depends on did not complete.")
        cause = yield from queries.find(info.cause)
        if cause and cause.state in _UNSUCCESSFUL:
            yield from self._root(cause)
        elif cause:
            self._say(f"That task, {cause.id}, has been retried since, and is {cause.state}.")
        elif info.cause:
            self._say(f"That task, {info.cause}, is no longer stored. A retry does without it.")
        else:
            self._say("That one was retried, but another task had this one's unique key then.")

    def _failed(self, info: TaskInfo) -> Op[None]:
        if info.reason == Reason.BUDGET_EXCEEDED:
            self._say(*(yield from explain_budget.explain_failure(info)))
        elif info.reason in explain_limit.REASONS:
            self._say(*(yield from explain_limit.explain_limit(info)))
        else:
            self._say(*_why_final(info))
        for each in _attempts_to_show(info):
            words = f"attempt {each.number}, {each.outcome}: {one_line(each.error)}"
            self.lines.append(Sentence(words, depth=1))

    def _other_tasks(self, info: TaskInfo) -> Op[None]:
        if awaited := waits.subjects(info, *waits.ON_TASKS):
            self._name_awaited(info, awaited)
        if waits.awaited_ids(info) and not self.root_cause:
            yield from self._follow_waits(info)

    def _name_awaited(self, info: TaskInfo, awaited: list[str]) -> None:
        more = " and perhaps more" if len(info.waiting_on) >= waits.MAX_LISTED else ""
        own = next((wait for wait in info.waiting_on if wait.kind == "task"), None)
        who, until = ("Its handler", deadline(own, self._now)) if own else ("It", "")
        if waits.subjects(info, "result"):
            self._say(f"Its handler is blocked in result() of {awaited[0]}, and keeps its slot.")
        else:
            self._say(f"{who} waits for {', '.join(awaited)}{more}.{until}")

    def _follow_waits(self, info: TaskInfo) -> Op[None]:
        root, circle = yield from waits.root_of(info)
        if circle:
            self.root_cause = root.id
            words = f"These tasks wait for one another: {clip(', '.join(circle), 500)}."
            self._say(words, step("cancel", id=root.id))
        else:
            yield from self._root(root)

    def _own_waits(self, info: TaskInfo) -> Op[None]:
        for wait in info.waiting_on:
            if wait.kind not in waits.ON_TASKS and not (info.hold and wait.kind == "fix"):
                self._say(*(yield from explain_wait(info, wait, self._now)))
                if about := waits.about_lines(wait):
                    self._say("The question is about:")
                    self.lines += (Sentence(line, depth=1) for line in about)


def _attempts_to_show(info: TaskInfo) -> list[Attempt]:
    """The attempts to list. If some must go, keep the last and those that counted as failures."""
    ended = [a for a in info.attempts if a.outcome not in (Outcome.SUSPENDED, Outcome.HELD)]
    uncounted = (Outcome.INTERRUPTED, Outcome.DEFERRED, Outcome.OUTAGE)
    ranked = sorted(ended, key=lambda a: (a is ended[-1] or a.outcome not in uncounted, a.number))
    return sorted(ranked[-_ATTEMPTS_SHOWN:], key=lambda each: each.number)


def _why_from_step(info: TaskInfo, back: revival.Revival) -> Op[list[str]]:
    rows, earlier, _ = yield from excerpts.last_steps(info.id, _STEPS_NAMED)
    names = ", ".join(f"{row.number} {step_label(row)}" for row in rows)
    listed = f"Its {'last ' if earlier else ''}steps, by number: {names}."
    if back.obstacle == "undone":
        return [
            "Its undos have ended. A plain retry is refused, because it would go on from the "
            f"results of undone steps. Retry it from step {back.subject}, or from an earlier one.",
            listed,
        ]
    return [
        "Its handler caught a failure and then completed a step, such as a refund. A plain retry "
        "is refused, because it would go on as if that step had never run.",
        "Retry it from the first step that has to be done again. That step and all after it are "
        "forgotten, and run again.",
        listed,
    ]


def _lasting_obstacle(back: revival.Revival) -> Advice | None:
    """Why no retry of this task would be accepted, if that is so."""
    if back.obstacle == "run_cancelled":
        words = f"Its run, {back.subject}, was cancelled, so only a retry of the run revives it."
        return Advice(words, step("retry", run=back.subject))
    if back.obstacle == "forgotten":
        words = f"Its spawner, {back.subject}, has discarded it, so it cannot be retried."
        return Advice(words, step("show", id=back.subject))
    if back.obstacle == "trimmed":
        return Advice(f"It cannot be retried: {TRIMMED}.")
    if back.obstacle == "run_expired":
        return Advice("It cannot be retried: the retention of its run has ended.")
    return None


def _to_retry_first(info: TaskInfo, back: revival.Revival) -> Op[TaskInfo | None]:
    """The spawner or parent that must be retried before this task can run again, if any."""
    if _lasting_obstacle(back):
        return None
    spawner = yield from queries.find(info.spawner if back.with_spawner else None)
    if spawner and spawner.state in _UNSUCCESSFUL:
        return spawner
    return (yield from queries.find(back.subject if back.obstacle == "parent_failed" else None))


def _why_final(info: TaskInfo) -> Advice:
    match info.reason:
        case Reason.FAILURES_EXHAUSTED:
            was_retried = any(action.kind == "retry" for action in info.actions)
            times = plural(info.failures, "time") + (" since its last retry" if was_retried else "")
            return Advice(f"It failed {times}, which is its limit.")
        case Reason.DEFERRALS_EXHAUSTED:
            limit = plural(info.max_deferrals, "time")
            return Advice(f"It was deferred more than its limit of {limit}.")
        case Reason.STATE_CHANGED:
            return Advice("It was retried, and did not run: a task ahead of it saved a new state.")
        case Reason.FATAL if info.needs_from_step:
            return Advice("It failed, and rtq could not safely try it again.")
        case Reason.FATAL if IN_DOUBT in (info.error or ""):
            return Advice("It failed, because rtq does not start a step with once=True twice.")
        case Reason.FATAL:
            return Advice("Its error is fatal, so rtq did not try it again. Fix the cause first.")
    return Advice("Only a later release of rtq knows that reason.")
