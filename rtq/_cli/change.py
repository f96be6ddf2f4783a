"""A change to tasks named by id or by filter: confirming it, and saying how it went."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

import click

from rtq._api.actor import actor
from rtq._cli import complain, output, params
from rtq._cli.selection import selecting
from rtq._connections.link import Link
from rtq._core.errors import InvalidInput, TaskNotFound
from rtq._core.text import plural
from rtq._operator.changing import changes
from rtq._operator.changing.changes import Change, Result, Targets
from rtq._operator.explaining import rewinds
from rtq._operator.tasks.holds import NO_CHOICE
from rtq._operator.tasks.selection import Selection

_SHOWN = 10
_AT_ONCE = 64  # Up to this many tasks need no progress bar.
_HOW = {
    "reuse": ", and give their new calls the stored results",
    "as_new": ", and run their new calls",
    None: "",
}


targets = params.together(
    click.argument("ids", metavar="[ID...]", type=params.NAME, nargs=-1),
    selecting,
    click.option(
        "--all", "everything", is_flag=True, help="Take every task that this command applies to."
    ),
    click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing."),
    click.option("-y", "--yes", is_flag=True, help="Do not ask first."),
)
note_option = click.option(
    "--note", metavar="TEXT", help="For the task to read, in its handoff or in its answer."
)


def _find(link: Link, change: Change, selection: Selection) -> Targets:
    wrong = [state for state in selection.states if state not in change.states]
    if wrong:
        raise click.UsageError(
            f"--state must be {' or '.join(change.states)} to {change.verb}, got {wrong[0]!r}"
        )
    with output.progress_bar() as bar:
        row = bar.add_task("Finding", total=None)
        return link.run(changes.find(change, selection, partial(bar.advance, row)))


def _show_kinds(found: Targets, *, stderr: bool) -> None:
    shown = found.kinds.most_common(_SHOWN)
    if rest := len(found.ids) - sum(count for _, count in shown):
        shown.append(("others", rest))
    output.show(*(f"{count:>8,}  {kind}" for kind, count in shown), stderr=stderr)


def _show_rewinds(link: Link, ids: Sequence[str], from_step: str | int) -> bool:
    """Says on stderr what would be done again. Returns whether there is anything."""
    costs: list[float] = []
    for id in ids:
        with suppress(InvalidInput, TaskNotFound):  # The retry itself reports these.
            rewind = link.run(rewinds.preview(id, from_step))
            costs.append(rewind.cost)
            if len(costs) <= _SHOWN:
                output.show(rewind.words, stderr=True)
    if len(costs) > 1:
        total = f"{round(sum(costs), 9):,.15g}"
        output.show(f"In all {len(costs):,} tasks, that work cost {total}.", stderr=True)
    return bool(costs)


def _question(link: Link, change: Change, chosen: Targets) -> str:
    which = plural(len(chosen.ids), "task")
    if change.abandon:
        return f"Abandon {which}{changes.ABANDON_REACH}, for good?"
    if change.verb == "cancel":
        which += link.run(changes.cancel_reach(chosen.ids)).words
    return f"{change.verb.capitalize()} {which}{_HOW[change.choice]}?"


def confirm(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        click.echo(err=True)
        raise click.UsageError(
            "nobody is there to confirm this, so nothing changed; pass --yes"
        ) from None


def _apply(link: Link, change: Change, chosen: Targets, dry_run: bool) -> Result:
    with output.progress_bar() as bar:
        total = len(chosen.ids)
        row = bar.add_task(change.verb.capitalize(), total=total, visible=total > _AT_ONCE)
        advance = partial(bar.advance, row)
        return link.run(
            changes.apply(change, chosen, actor(), dry_run=dry_run, on_progress=advance)
        )


def carry_out(
    link: Link,
    change: Change,
    ids: Sequence[str],
    selection: Selection,
    everything: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    *,
    takes_runs: bool = False,
) -> None:
    """With `takes_runs`, --run alone changes the run itself, and asks for no confirmation."""
    if takes_runs and not ids and (run := selection.whole_run):
        report(link.run(changes.apply_to_run(change, run, actor(), dry_run=dry_run)), as_json)
    if bool(ids) == bool(selection or everything):
        raise click.UsageError(
            f"say what to {change.verb}: either ids, or a filter such as --queue, or --all"
        )
    if ids:
        chosen = link.run(changes.named(change, ids))
    else:
        chosen = _find(link, change, selection)
        if (dry_run or not yes) and not as_json:
            _show_kinds(chosen, stderr=not dry_run)
        if chosen.left_out:
            words = f"Left out {plural(chosen.left_out, 'held task')}: {NO_CHOICE}."
            output.show(words, stderr=True)
            if not chosen.ids:
                report(Result(change.verb, [], {}, dry_run), as_json, status=1)
    must_ask = bool(chosen.ids) and not ids
    if change.from_step is not None and _show_rewinds(link, chosen.ids, change.from_step):
        must_ask |= sys.stdin.isatty()  # A script that names its tasks is never asked.
    if must_ask and not (yes or dry_run or confirm(_question(link, change, chosen))):
        sys.exit(1)
    report(_apply(link, change, chosen, dry_run), as_json)


def carry_out_listed(
    link: Link, change: Change, ids: Sequence[str], dry_run: bool, as_json: bool
) -> None:
    """A list from outside rtq may be empty, and may name tasks that have gone or have completed."""
    result = _apply(link, change, link.run(changes.named(change, ids)), dry_run)
    refused = dict(result.refused)
    for id, why in result.refused.items():
        if isinstance(why, TaskNotFound | changes.HasCompleted):
            because = "there is no such task" if isinstance(why, TaskNotFound) else "it completed"
            output.show(f"Passed over {id}: {because}.", stderr=True)
            del refused[id]
    report(replace(result, refused=refused), as_json)


def report(result: Result, as_json: bool, status: int = 0) -> NoReturn:
    refused = {id: str(why) for id, why in result.refused.items()}
    if as_json:
        fields = {"dry_run": result.dry_run, "changed": result.changed, "refused": refused}
        output.print_json(fields | {"kept": result.kept} if result.verb == "purge" else fields)
    elif result.changed or result.kept or not refused:
        output.show(result.words)
    for why in list(refused.values())[:_SHOWN]:
        complain(why)
    if len(refused) > _SHOWN:
        complain(f"{len(refused) - _SHOWN:,} more were refused; --json lists them")
    sys.exit(1 if refused else status)
