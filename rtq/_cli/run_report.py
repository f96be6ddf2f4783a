"""Drawing a run: its headline, and its tree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from rich.console import RenderableType
from rich.text import Text

from rtq._cli import output
from rtq._cli.output import line, text, word
from rtq._models.tasks import RunInfo, State
from rtq._operator.explaining.run_tree import Fold, TreeNode
from rtq._operator.tasks.summaries import detail
from rtq._wording.words import occupied, one_line, spending

_NAMES_SHOWN = 3


def _tally(counts: Mapping[str, int]) -> Text:
    return Text(", ").join(line(f"{n:,} ", word(state)) for state, n in occupied(counts).items())


def headline(run: RunInfo) -> Text:
    spent = spending(run.spent, run.budget)
    ending = f"; spent {spent}." if spent else "."
    return line(f"Run {run.id} is ", word(run.state), ": ", _tally(run.counts), ending)


def _folded(fold: Fold) -> tuple[object, ...]:
    more = text(f"and {fold.counts.total():,} more", "dim")
    names = ", ".join(fold.names[:_NAMES_SHOWN]) + (", …" if fold.names[_NAMES_SHOWN:] else "")
    return more, names, "", spending(fold.spent), _tally(fold.counts)


def _row(branch: TreeNode, now: datetime) -> tuple[object, ...]:
    task, info = branch.task, branch.info
    words = detail(info, now) if info else ""
    if info and info.waiting_on and info.progress and info.state == State.PENDING:
        words += f"; {one_line(info.progress, 80)}"
    spent = spending(branch.spent, info.budget if info else None)
    state = "discarded" if task.is_discarded else info.state if info else task.state
    return task.id, task.name, word(state), spent, words


def _rows(
    level: Sequence[TreeNode | Fold], now: datetime, trunk: str | None = None
) -> Iterator[tuple[object, ...]]:
    """`trunk` is the tree lines to the left of this level, or None at the top level."""
    for number, each in enumerate(level, 1):
        label, *cells = _row(each, now) if isinstance(each, TreeNode) else _folded(each)
        twig, onward = ("├ ", "│ ") if number < len(level) else ("└ ", "  ")
        yield line(Text("" if trunk is None else trunk + twig, "dim"), label), *cells
        if isinstance(each, TreeNode):
            yield from _rows(each.below, now, "" if trunk is None else trunk + onward)


def draw(top: Sequence[TreeNode | Fold], now: datetime) -> RenderableType:
    return output.table(["TASK", "HANDLER~", "STATE", ">SPENT", "DETAIL~"], _rows(top, now))
