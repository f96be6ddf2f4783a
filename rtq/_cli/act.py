"""Changing tasks and runs: retry, cancel and purge."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import click

from rtq._cli import params
from rtq._cli.change import (
    Change,
    apply,
    carry_out,
    note_option,
    refuse_inside_task,
    report,
    targets,
)
from rtq._core import units
from rtq._core.errors import InvalidState, TaskNotFound
from rtq._core.models import FINISHED, UNFINISHED, Reason, State
from rtq._core.phrases import command
from rtq._operator import words
from rtq._operator.selection import Selection
from rtq._store import actions, fleet, outline, runs
from rtq._store.actions import Refusals

if TYPE_CHECKING:
    from rtq._store.link import Link


def _whole_run(chosen: Mapping[str, Any]) -> str | None:
    """`--run` alone names one thing, as an id does, so nothing is asked."""
    selection: Selection = chosen["selection"]
    return None if chosen["ids"] else selection.whole_run


def _act_on_run(link: Link, change: Change, id: str, dry_run: bool, as_json: bool) -> NoReturn:
    refusals: Refusals = {}
    what = f"run {id}"
    try:
        tally = words.tally(link.run(runs.info(id)).counts)
        what += f", which {'has' if dry_run else 'had'} {tally}"
        link.run(actions.act_on_run(change.verb, id, dry_run=dry_run))
    except (InvalidState, TaskNotFound) as error:
        refusals[id] = error
    report(change.verb, change.past, [id], refusals, dry_run, as_json, what)


def _purge_run(link: Link, change: Change, id: str, dry_run: bool, as_json: bool) -> NoReturn:
    try:
        if link.run(runs.info(id)).state == "running":
            cancel = command("cancel", None, "--run", id)
            raise InvalidState(f"run {id} is running; cancel it first, with `{cancel}`")
    except (InvalidState, TaskNotFound) as error:
        report(change.verb, change.past, [id], {id: error}, dry_run, as_json)
    ids = [each.id for each in reversed(link.run(outline.members(id)))]
    found = apply(link, change, ids, dry_run)
    # One that was only kept for another goes with that one.
    refusals = {id: why for id, why in found.items() if not isinstance(why, TaskNotFound)}
    report(change.verb, change.past, ids, refusals, dry_run, as_json)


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
    refuse_inside_task("retry")
    change = Change(
        "retry",
        "Retried",
        [State.FAILED, State.CANCELLED]
        if chosen["ids"] or chosen["selection"].states
        else [State.FAILED],
        partial(actions.retry, note=note, budget=budget, from_step=from_step),
        # Retrying its cause revives it.
        lambda info: not (info.reason == Reason.DEPENDENCY_FAILED and info.cause),
    )
    if (run := _whole_run(chosen)) and (note, budget, from_step) == (None, None, None):
        _act_on_run(link, change, run, chosen["dry_run"], chosen["as_json"])
    carry_out(link, change, **chosen)


@click.command()
@targets
@params.reporting
def cancel(link: Link, **chosen: Any) -> None:
    """Cancel tasks or a run, and stop their attempts.

    Tasks that depend on them fail, and their subtasks are cancelled. After --run alone, nothing
    more of the run starts.
    """
    # Else a parent's cancel would fail children that were to be cancelled too.
    change = Change("cancel", "Cancelled", UNFINISHED, actions.cancel, children_first=True)
    if run := _whole_run(chosen):
        _act_on_run(link, change, run, chosen["dry_run"], chosen["as_json"])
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
    cutoff = units.from_ms(link.run(fleet.now_ms()) - round((older_than or 0) * 1000))
    chosen["everything"] |= older_than is not None
    change = Change(
        "purge",
        "Purged",
        FINISHED,
        actions.purge,
        lambda info: (info.finished_at or cutoff) <= cutoff,
    )
    if (run := _whole_run(chosen)) and older_than is None:
        _purge_run(link, change, run, chosen["dry_run"], chosen["as_json"])
    carry_out(link, change, **chosen)
