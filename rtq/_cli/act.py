"""Changing tasks, runs and queues: retry, cancel, purge, pause and resume."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import click

from rtq._api.actor import actor
from rtq._calls.options import MAX_FOLLOWUPS
from rtq._cli import lists, output, params
from rtq._cli.change import carry_out, carry_out_listed, note_option, targets
from rtq._connections.link import Link
from rtq._core import units
from rtq._models.tasks import Reason
from rtq._operator.changing import changes, controls
from rtq._operator.explaining import explain_budget
from rtq._operator.explaining.explain_limit import cap_needed
from rtq._operator.tasks import queries
from rtq._operator.tasks.holds import Choice
from rtq._operator.tasks.selection import Selection

_CHECKED = 10  # Of the tasks that a retry names, this many have their budgets and caps checked.


def _warn_if_short_of_budget(link: Link, id: str) -> None:
    info = link.run(queries.find(id))
    if info and info.reason == Reason.BUDGET_EXCEEDED:
        better = link.run(explain_budget.explain_failure(info)).next
        if better and "budget" in better.arguments:
            words = f"Task {id} will fail again without more budget: `{better.command_line()}`."
            output.show(words, stderr=True)


def _warn_if_capped(link: Link, id: str) -> None:
    """Only a warning, since the handler may have been fixed to need fewer follow-ups."""
    if cap := link.run(cap_needed(id)):
        output.show(
            f"Warning: max_followups has no room for task {id}, so it may repeat its work and "
            f"fail again. To raise the cap, add --max-followups {cap}",
            stderr=True,
        )


@click.command()
@targets
@note_option
@click.option(
    "--budget",
    type=params.Checked("amount", units.amount),
    help="Replace the budget that stopped the task.",
)
@click.option(
    "--max-followups",
    type=click.IntRange(0, MAX_FOLLOWUPS),
    metavar="N",
    help="Replace the cap on follow-ups and subtasks that stopped the task.",
)
@click.option(
    "--from-step", metavar="NAME", help="Do the first step of this name again, and all after it."
)
@click.option(
    "--from-number",
    type=click.IntRange(1, 2**53),
    metavar="N",
    help="The same, for the step that `rtq show` lists with this number.",
)
@click.option(
    "--reuse",
    is_flag=True,
    help="For held tasks: the changed steps are the same work, so use their stored results.",
)
@click.option(
    "--as-new", is_flag=True, help="For held tasks: the changed steps are new work, so run them."
)
@params.reporting
def retry(
    link: Link,
    note: str | None,
    budget: str | None,
    max_followups: int | None,
    from_step: str | None,
    from_number: int | None,
    reuse: bool,
    as_new: bool,
    **chosen: Any,
) -> None:
    """Retry failed, cancelled or held tasks, or a run.

    Each task's count of failures starts again. Tasks that failed because of it come back too.

    A filter takes failed tasks. It takes cancelled ones with --state cancelled, and held ones with
    --held, --cause, --reuse or --as-new. `rtq why ID` helps you to choose for a held task.

    A retry from a step first says what will be done again, and what that cost. At a terminal, it
    then asks.

    With another filter, or with a flag that says how to retry, --run is a filter too.
    """
    if reuse + as_new + (from_step is not None) + (from_number is not None) > 1:
        raise click.UsageError("give only one of --reuse, --as-new, --from-step and --from-number")
    step = from_number or from_step
    choice: Choice | None = "reuse" if reuse else "as_new" if as_new else None
    selection: Selection = chosen["selection"]
    change = changes.retry(
        note,
        budget,
        step,
        max_followups=max_followups,
        choice=choice,
        with_cancelled=bool(chosen["ids"] or selection.states),
        held=bool(selection.held),
    )
    for id in chosen["ids"][:_CHECKED]:
        if budget is None:
            _warn_if_short_of_budget(link, id)
        if max_followups is None:
            _warn_if_capped(link, id)
    is_plain = (note, budget, max_followups, step, choice) == (None,) * 5
    carry_out(link, change, takes_runs=is_plain, **chosen)


@click.command()
@targets
@click.option("--ids-from", type=lists.NAMES, help="A file with one id on each line.")
@click.option(
    "--abandon", is_flag=True, help="For good, and with no undo, on_failure handler or retry."
)
@params.reporting
def cancel(link: Link, ids_from: list[str] | None, abandon: bool, **chosen: Any) -> None:
    """Cancel tasks or a run, and stop their attempts.

    Tasks that depend on them fail, and their subtasks are cancelled. After --run alone, nothing
    more of the run starts.

    --abandon is for work that was done some other way. It also abandons the subtasks, and the tasks
    that depend on these or wait for them. With --abandon, --run is a filter.

    --ids-from passes over a task that has completed or does not exist, and says so.
    """
    change = changes.cancel(abandon=abandon)
    if ids_from is None:
        carry_out(link, change, takes_runs=not abandon, **chosen)
    elif chosen["ids"] or chosen["selection"] or chosen["everything"]:
        raise click.UsageError("--ids-from goes with no other ids, no filter and no --all")
    else:
        carry_out_listed(link, change, ids_from, chosen["dry_run"], chosen["as_json"])


@click.command()
@targets
@click.option(
    "--older-than", type=params.SECONDS, help="Only tasks that finished at least this long ago."
)
@params.reporting
def purge(link: Link, older_than: float | None, **chosen: Any) -> None:
    """Erase finished tasks, or a finished run.

    A task goes only with its whole run, and once no other task needs it. The report says how many
    stay for now.
    """
    chosen["everything"] |= older_than is not None
    change = changes.purge(link.run(queries.now()) - timedelta(seconds=older_than or 0))
    carry_out(link, change, takes_runs=older_than is None, **chosen)


def _pause(
    link: Link, queue: str | None, handler: str | None, as_json: bool, *, paused: bool
) -> None:
    if (queue is None) == (handler is None):
        raise click.UsageError("Give either a QUEUE or --handler NAME.")
    kind, name = ("queue", queue) if queue else ("handler", handler or "")
    changed, words, warning = link.run(controls.set_paused(kind, name, paused, actor()))
    output.report(as_json, {kind: name, "paused": paused, "changed": changed}, words)
    if warning:
        output.show(warning, stderr=True)


_handler_option = click.option(
    "--handler", type=params.NAME, metavar="NAME", help="One handler, in every queue."
)


@click.command()
@click.argument("queue", type=params.NAME, required=False)
@_handler_option
@params.reporting
def pause(link: Link, queue: str | None, handler: str | None, as_json: bool) -> None:
    """Stop workers from claiming a queue's or a handler's tasks."""
    _pause(link, queue, handler, as_json, paused=True)


@click.command()
@click.argument("queue", type=params.NAME, required=False)
@_handler_option
@params.reporting
def resume(link: Link, queue: str | None, handler: str | None, as_json: bool) -> None:
    """Let workers claim a paused queue's or handler's tasks again."""
    _pause(link, queue, handler, as_json, paused=False)
