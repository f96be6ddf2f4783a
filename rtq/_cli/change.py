"""A change to tasks named by id or by filter: finding, confirming, applying and reporting it."""

from __future__ import annotations

import graphlib
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import click

from rtq._cli import complain, output, params
from rtq._cli.selection import matching, selecting
from rtq._core.errors import Damaged, InvalidState
from rtq._core.models import State, TaskInfo
from rtq._core.text import plural
from rtq._operator.selection import Search, Selection
from rtq._store import tasks
from rtq._store.actions import ParentFailed, Refusals
from rtq._store.ops import SLICE, Op, chunks

if TYPE_CHECKING:
    from rtq._store.link import Link

_SHOWN = 10


@dataclass(frozen=True)
class Change:
    verb: str
    past: str
    states: Sequence[State]
    """The states that a filter looks in."""
    apply: Callable[..., Op[Refusals]]
    """Takes the ids, and `dry_run`."""
    suits: Callable[[TaskInfo], bool] = lambda info: True
    children_first: bool = False
    on_listed: Callable[[TaskInfo], str] = lambda info: ""
    """Hears of each task that a filter finds, and returns what to add to its kind."""


class _Above(NamedTuple):
    parents: Sequence[str] = ()
    spawner: str | None = None

    @classmethod
    def of(cls, info: TaskInfo) -> _Above:
        return cls(info.parents, info.spawner)


targets = params.together(
    click.argument("ids", metavar="[ID...]", type=params.NAME, nargs=-1),
    selecting,
    click.option("--all", "everything", is_flag=True, help="Every task that it applies to."),
    click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing."),
    click.option("-y", "--yes", is_flag=True, help="Do not ask before a change by filter."),
)
note_option = click.option(
    "--note", metavar="TEXT", help="For the task to read, in its handoff or in its answer."
)


def _select(link: Link, change: Change, selection: Selection) -> tuple[list[str], Counter[str]]:
    wrong = [state for state in selection.states if state not in change.states]
    if wrong:
        raise click.UsageError(
            f"--state must be {' or '.join(change.states)} to {change.verb}, got {wrong[0]!r}"
        )
    found: list[tuple[datetime, str, _Above]] = []
    kinds: Counter[str] = Counter()
    with output.progress_bar() as bar:
        for info, _ in bar.track(
            matching(link, Search(selection, within=change.states)), description="Finding"
        ):
            if change.suits(info):
                found.append((info.enqueued_at, info.id, _Above.of(info)))
                kinds[f"{info.state} {info.name} in {info.queue}{change.on_listed(info)}"] += 1
    found.sort(key=lambda each: each[0])
    return _in_order(change, {id: above for _, id, above in found}), kinds


def _in_order(change: Change, above: dict[str, _Above]) -> list[str]:
    """A spawner always goes before its subtasks, or it would react to what befell them."""
    sorter = graphlib.TopologicalSorter[str](dict.fromkeys(above, ()))
    for id, (parents, spawner) in above.items():
        sorter.add(id, *(parent for parent in parents if parent in above))
        if spawner and spawner in above:
            sorter.add(spawner, id) if change.children_first else sorter.add(id, spawner)
    try:
        ids = list(sorter.static_order())
    except graphlib.CycleError:  # A completed task's parent has gone, and its id was used again.
        ids = list(above)
    return ids[::-1] if change.children_first else ids


def _confirm(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        click.echo(err=True)
        raise click.UsageError(
            "nobody is there to confirm this, so nothing changed; pass --yes"
        ) from None


def apply(link: Link, change: Change, ids: Sequence[str], dry_run: bool) -> Refusals:
    refusals: Refusals = {}
    changed: set[str] = set()
    with output.progress_bar() as bar:
        row = bar.add_task(change.verb.capitalize(), total=len(ids), visible=len(ids) > SLICE)
        for chunk in chunks(ids):
            found = link.run(change.apply(chunk, dry_run=dry_run))
            for id, why in found.items():
                # A dry run does not see what its earlier calls would have changed.
                if dry_run and isinstance(why, ParentFailed) and why.root_cause in changed:
                    changed.add(id)
                else:
                    refusals[id] = why
            changed.update(id for id in chunk if id not in found)
            bar.advance(row, len(chunk))
    return refusals


def carry_out(
    link: Link,
    change: Change,
    ids: Sequence[str],
    selection: Selection,
    everything: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    if bool(ids) == bool(selection or everything):
        raise click.UsageError(
            f"say what to {change.verb}: either ids, or a filter such as --queue, or --all"
        )
    change.apply([])  # Checks the note and the budget before anything is asked.
    if ids:
        ids = list(dict.fromkeys(ids))
        with suppress(Damaged):  # Only the change itself can set the damage aside.
            named = {info.id: _Above.of(info) for info in link.run(tasks.infos(ids))}
            ids = _in_order(change, {id: named.get(id, _Above()) for id in ids})
    else:
        ids, kinds = _select(link, change, selection)
        if (dry_run or not yes) and not as_json:
            shown = kinds.most_common(_SHOWN)
            if rest := len(ids) - sum(count for _, count in shown):
                shown.append(("others", rest))
            output.show(*(f"{count:>8,}  {kind}" for kind, count in shown), stderr=not dry_run)
        if ids and not (
            yes or dry_run or _confirm(f"{change.verb.capitalize()} {plural(len(ids), 'task')}?")
        ):
            sys.exit(1)
    report(change.verb, change.past, ids, apply(link, change, ids, dry_run), dry_run, as_json)


def report(
    verb: str,
    past: str,
    ids: Sequence[str],
    refusals: Refusals,
    dry_run: bool,
    as_json: bool,
    what: str | None = None,
) -> NoReturn:
    changed = [id for id in ids if id not in refusals]
    if as_json:
        output.print_json(
            {
                "dry_run": dry_run,
                "changed": changed,
                "refused": {id: str(why) for id, why in refusals.items()},
            }
        )
    elif changed or not refusals:
        what = what or (f"task {changed[0]}" if len(changed) == 1 else plural(len(changed), "task"))
        output.show(f"Would {verb} {what}." if dry_run else f"{past} {what}.")
    for why in list(refusals.values())[:_SHOWN]:
        complain(str(why))
    if len(refusals) > _SHOWN:
        complain(f"{len(refusals) - _SHOWN:,} more were refused; --json lists them")
    sys.exit(1 if refusals else 0)


def refuse_inside_task(action: str) -> None:
    if "RTQ_TASK_ID" in os.environ:
        raise InvalidState(f"{action} is for people and their tools; a task may not call it")
