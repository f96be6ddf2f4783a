"""Tasks that are held for a fix: their causes, and the ways out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, NamedTuple, TypeAlias

from rtq._codec.errors import NO_KEY
from rtq._connections.ops import Op
from rtq._core.text import plural
from rtq._models.tasks import Hold, TaskInfo
from rtq._operator.advice import NextStep, step
from rtq._operator.tasks import queries
from rtq._store import holds as stored
from rtq._store.holds import Causes as Causes
from rtq._wording.words import one_line, relative

Choice: TypeAlias = Literal["reuse", "as_new"]

check_cause = stored.check_cause

MEANINGS = {
    "reuse": (
        "Choose this if the new call is the same work as the stored one, as after a rename or an "
        "edited prompt. The call gets the stored result, and does not run again."
    ),
    "as_new": (
        "Choose this if the new call is other work, such as a step that was inserted. The call "
        "runs, so if it is the same work after all, that work is done twice."
    ),
}
NO_CHOICE = "no choice applies to this kind of problem, so it takes a deploy"

_PROBLEM_CHARS = 2000


class WayOut(NamedTuple):
    kind: str
    """code, reuse, as_new, from_step or cancel."""
    title: str
    words: str
    next: NextStep | None = None
    for_all: NextStep | None = None
    """The same step for every task with this cause. None if there is no other task."""


@dataclass(frozen=True)
class HeldTask:
    id: str
    hold: Hold
    count: int | None
    """How many tasks have its cause. None if there are too many causes to look it up."""
    lacks_key: bool
    """Whether the cause is a missing encryption key, and not the code."""

    def sentences(self, now: datetime) -> Iterator[str]:
        if self.lacks_key:
            yield "It is held for a fix, because a worker lacks one of its encryption keys."
        else:
            yield "It is held for a fix, because its code no longer fits what it has stored."
        yield one_line(self.hold.problem, _PROBLEM_CHARS)
        yield "It has not failed: rtq stopped it before it could repeat or skip any work."
        builds = f" These builds have tried it: {', '.join(self.hold.builds)}."
        yield f"It was held {relative(self.hold.since, now)}.{builds if self.hold.builds else ''}"
        if self.count == 1:
            yield f"No other task has this cause, whose id is {self.hold.cause}."
        else:
            tasks = plural(self.count, "task") if self.count else "Other tasks may"
            yield f"{tasks} share this cause, whose id is {self.hold.cause}."

    @property
    def ways_out(self) -> list[WayOut]:
        """rtq recommends none, since only a person knows what the change was meant to do."""
        ending = "The task ends. Only its steps that have an undo are undone."
        cancel = WayOut("cancel", "Cancel", ending, *self._steps("cancel"))
        if self.lacks_key:
            words = "No command is needed. The task goes on as soon as a worker has the key."
            return [WayOut("code", "Give the workers the key", words), cancel]
        ways = [self._in_the_code()]
        if self.hold.can_choose:
            ways += [
                self._choice("reuse", "Reuse the stored result"),
                self._choice("as_new", "Run the call as new work"),
            ]
        rewind = "The step that you name, and all steps after it, are forgotten and run again."
        return [
            *ways,
            WayOut("from_step", "Go back to a step", rewind, *self._steps("retry", from_step=None)),
            cancel,
        ]

    def _in_the_code(self) -> WayOut:
        words = (
            "No command is needed. Every build (a version of your code) tries a held task once, "
            "and the task goes on as soon as one fits."
        )
        if self.hold.can_choose:
            words += (
                " If nothing was deployed, the handler makes other calls each time, as when it "
                "passes the current time to a step. Give that step a key, and then choose below."
            )
        else:
            words = f"Change the code so that it fits what is stored again. {words}"
        return WayOut("code", "Roll back, or fix the code", words)

    def _choice(self, choice: Choice, title: str) -> WayOut:
        return WayOut(choice, title, MEANINGS[choice], *self._steps("retry", **{choice: True}))

    def _steps(
        self, verb: Literal["retry", "cancel"], **arguments: bool | None
    ) -> tuple[NextStep, NextStep | None]:
        for_all = step(verb, cause=self.hold.cause, **arguments)
        return step(verb, id=self.id, **arguments), None if self.count == 1 else for_all


def held_task(info: TaskInfo, hold: Hold) -> Op[HeldTask]:
    found = (yield from stored.causes(stored.MAX_CAUSES)).shown
    count = next((each.count for each in found if each.cause == hold.cause), None)
    lacks_key = bool(info.attempts) and info.attempts[-1].error_type == NO_KEY
    return HeldTask(info.id, hold, count, lacks_key)


def causes(limit: int) -> Op[Causes]:
    """The causes of holds, oldest first."""
    total, shown = yield from stored.causes(limit)
    # A hold's `problem` may quote a secret, so take it from a task that has been masked.
    samples = yield from queries.tasks([each.sample for each in shown])
    problems = {info.hold.cause: info.hold.problem for info in samples if info.hold}
    masked = [
        replace(each, problem=problems[each.cause]) for each in shown if each.cause in problems
    ]
    return Causes(total, masked)
