"""Changing tasks and runs: retry, cancel and purge."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn

import click

from rtq._api.actor import actor
from rtq._cli import params
from rtq._cli.change import (
    carry_out,
    note_option,
    report,
    targets,
)
from rtq._core import units
from rtq._operator import changes, queries
from rtq._operator.changes import Change
from rtq._operator.selection import Selection

if TYPE_CHECKING:
    from rtq._store.link import Link


def _whole_run(chosen: Mapping[str, Any]) -> str | None:
    """`--run` alone names one thing, as an id does, so nothing is asked."""
    selection: Selection = chosen["selection"]
    return None if chosen["ids"] else selection.whole_run


def _act_on_run(link: Link, change: Change, id: str, chosen: Mapping[str, Any]) -> NoReturn:
    acting = changes.apply_to_run(change, id, actor(), dry_run=chosen["dry_run"])
    report(link.run(acting), chosen["as_json"])


@click.command()
@targets
@note_option
@click.option(
    "--budget",
    type=params.Checked("amount", units.amount),
    help="Replace the budget that was passed.",
)
@click.option("--from-step", metavar="NAME", help="Forget this step, and all stored after it.")
@params.reporting
def retry(
    link: Link, note: str | None, budget: str | None, from_step: str | None, **chosen: Any
) -> None:
    """Give failed or cancelled tasks, or a run, a new allowance.

    Tasks that failed because of them come back too. A filter takes cancelled tasks only with
    --state cancelled. With another filter, --note, --budget or --from-step, --run is a filter too.
    """
    with_cancelled = bool(chosen["ids"] or chosen["selection"].states)
    change = changes.retry(note, budget, from_step, with_cancelled=with_cancelled)
    if (run := _whole_run(chosen)) and (note, budget, from_step) == (None, None, None):
        _act_on_run(link, change, run, chosen)
    carry_out(link, change, **chosen)


@click.command()
@targets
@params.reporting
def cancel(link: Link, **chosen: Any) -> None:
    """Cancel tasks or a run, and stop their attempts.

    Tasks that depend on them fail, and their subtasks are cancelled. After --run alone, nothing
    more of the run starts.
    """
    change = changes.cancel()
    if run := _whole_run(chosen):
        _act_on_run(link, change, run, chosen)
    carry_out(link, change, **chosen)


@click.command()
@targets
@click.option(
    "--older-than", type=params.SECONDS, help="Only tasks that finished at least this long ago."
)
@params.reporting
def purge(link: Link, older_than: float | None, **chosen: Any) -> None:
    """Erase finished tasks, or a finished run.

    One that another task still depends on goes as soon as none does.
    """
    chosen["everything"] |= older_than is not None
    change = changes.purge(link.run(queries.now()) - timedelta(seconds=older_than or 0))
    if (run := _whole_run(chosen)) and older_than is None:
        _act_on_run(link, change, run, chosen)
    carry_out(link, change, **chosen)
