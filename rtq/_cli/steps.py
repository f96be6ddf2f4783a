"""Drawing a task's steps."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from rich.console import RenderableType

from rtq._cli import output
from rtq._core.units import format_duration
from rtq._models.tasks import Step
from rtq._operator.explaining.explain_undos import undo_note
from rtq._operator.tasks.queries import StoredStep
from rtq._operator.tasks.summaries import step_result, was_cancelled
from rtq._wording.tries import with_tries
from rtq._wording.words import one_line, relative, spending, value_text

_FIRST, _LAST = 5, 25


def _outcome(step: Step, finished_at: datetime | None) -> object:
    if step.in_doubt:
        return output.text("in doubt: it was cut short", "red")
    if was_cancelled(step):
        return output.text("cancelled by the handler", "dim")
    if step.error:
        return output.text(one_line(step.error, 80) + with_tries(step), "red")
    if not step.ended_at:
        return output.text("never ended" if finished_at else "open", "yellow")
    return output.line(step_result(step), output.text(with_tries(step) + undo_note(step), "dim"))


def _name(step: Step) -> object:
    key = "" if step.key is None else f" key={value_text(step.key, 40)}"
    about = "" if step.about is None else f" about {value_text(step.about, 80)}"
    return output.line(one_line(step.name, 60), output.text(key + about, "dim"))


def _cost(rows: Sequence[StoredStep]) -> str:
    return spending(round(sum(row.cost for row in rows), 9))


def draw(rows: Sequence[StoredStep], finished_at: datetime | None, now: datetime) -> RenderableType:
    """A table of the first and the last steps. The others are not decoded."""

    def cells(row: StoredStep) -> list[object]:
        step = row.info()
        lasted = (step.ended_at or finished_at or now) - step.started_at
        return [
            step.number,
            _name(step),
            step.kind,
            step.attempt,
            relative(step.started_at, now),
            "" if step.in_doubt else format_duration(lasted.total_seconds()),
            _cost([row]),
            _outcome(step, finished_at),
        ]

    if len(hidden := rows[_FIRST:-_LAST]) > 1:
        more = output.text(f"and {len(hidden):,} more", "dim")
        fold = ["", more, "", "", "", "", _cost(hidden), output.text("--json has them all", "dim")]
        shown = [*map(cells, rows[:_FIRST]), fold, *map(cells, rows[-_LAST:])]
    else:
        shown = [*map(cells, rows)]
    headers = [">#", "NAME~", "KIND", ">ATTEMPT", ">BEGAN", ">TOOK", ">COST", "RESULT~"]
    return output.table(headers, shown)
