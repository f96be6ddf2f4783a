"""What a retry from a step would do again, for a person to see before they confirm it."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from rtq._connections.ops import Op
from rtq._core.text import plural
from rtq._operator.explaining.runs import spent_with_descendants
from rtq._operator.tasks import queries
from rtq._operator.tasks.queries import StoredStep
from rtq._operator.tasks.summaries import step_label
from rtq._store import tasks

_NAMES_SHOWN = 8


class Rewind(NamedTuple):
    id: str
    steps: list[StoredStep]
    """The chosen step and all after it, which are forgotten."""
    subtasks: dict[str, float]
    """The subtasks that those steps started, which are discarded, and what each has spent."""

    @property
    def cost(self) -> float:
        return round(sum(step.cost for step in self.steps) + sum(self.subtasks.values()), 9)

    @property
    def once(self) -> str | None:
        """The name of the first step with `once` that would start again."""
        return next((step_label(row) for row, *_ in self.steps if "once" in row.fields), None)

    @property
    def words(self) -> str:
        first, labels = self.steps[0].row, Counter(step_label(step.row) for step in self.steps)
        named = [name if count == 1 else f"{name} ({count:,})" for name, count in labels.items()]
        listed = ", ".join(named[:_NAMES_SHOWN]) + (", …" if named[_NAMES_SHOWN:] else "")
        discarded = (
            f" It discards {plural(len(self.subtasks), 'subtask')}." if self.subtasks else ""
        )
        repeated = f" Despite once=True, it starts {self.once} again." if self.once else ""
        cost = f"That work cost {self.cost:,.15g}." if self.cost else "That work recorded no cost."
        return (
            f"From step {first.number}, task {self.id} does {plural(len(self.steps), 'step')} "
            f"again: {listed}.{discarded}{repeated} {cost}"
        )


def preview(id: str, from_step: str | int) -> Op[Rewind]:
    rows = yield from tasks.steps_from(id, from_step)
    own = [row.fields["task"] for row in rows if "own" in row.fields]
    spent: dict[str, float] = {}
    if own:
        info = yield from queries.task(id)
        spent = spent_with_descendants((yield from queries.members(info.run_id)))
    steps = yield from queries.stored_steps(id, rows)
    return Rewind(id, steps, {subtask: spent.get(subtask, 0) for subtask in own})
