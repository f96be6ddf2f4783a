"""`rtq list`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime
from typing import TypeAlias

import click

from rtq._cli import output, params
from rtq._cli.selection import selecting
from rtq._connections.link import Link
from rtq._core.text import plural
from rtq._core.units import format_duration
from rtq._models.tasks import State, TaskInfo
from rtq._operator.advice import step
from rtq._operator.tasks import errors, queries
from rtq._operator.tasks.selection import Position, Search, Selection
from rtq._operator.tasks.summaries import cause, detail
from rtq._operator.tasks.waits import wait_for_fix
from rtq._wording.words import one_line

_LINES, _TASKS = 50, 1000

_Group: TypeAlias = tuple[str, Hashable]
"""The table in which some tasks share a line, and their cause."""


def _matching(link: Link, search: Search, page: int) -> Iterator[tuple[TaskInfo, Position]]:
    while not search.done:
        yield from link.run(search.next_page(page))


def _print_held(groups: Sequence[list[TaskInfo]]) -> None:
    rows = [
        (
            output.text(f"{len(group):,}", "yellow"),
            group[0].hold.cause if group[0].hold else "a held build",
            group[0].id,
            group[0].name,
            one_line(wait.text, 300),
        )
        for group in groups
        if (wait := wait_for_fix(group[0]))
    ]
    output.show(output.table([">HELD FOR A FIX", "CAUSE", "FIRST", "HANDLER~", "PROBLEM~"], rows))
    output.show(output.next_step(step("why", id=groups[0][0].id)), stderr=True)


def _group_of(info: TaskInfo, selection: Selection) -> _Group | None:
    """None for a task that gets a line of its own."""
    if info.state == State.FAILED:
        return "failed", cause(info)
    if selection.reads_errors and not info.hold:
        return "retrying", cause(info)
    # Whoever asks for one cause wants to see its tasks.
    if (wait := wait_for_fix(info)) and not isinstance(selection.held, str):
        return "held", wait.subject
    return None


def _print(tasks: Sequence[TaskInfo], alike: dict[_Group, list[TaskInfo]], now: datetime) -> None:
    held, failed, retried = (
        sorted((alike[key] for key in alike if key[0] == table), key=len, reverse=True)
        for table in ("held", "failed", "retrying")
    )

    def age(info: TaskInfo) -> str:
        return format_duration((now - (info.finished_at or info.enqueued_at)).total_seconds())

    if tasks:
        rows = [(i.id, output.word(i.state), i.name, age(i), detail(i, now)) for i in tasks]
        output.show(output.table(["ID", "STATE", "HANDLER~", ">AGE", "DETAIL~"], rows))
    has_printed = bool(tasks)
    for title, style, groups in ((">RETRYING", "yellow", retried), (">FAILED", "red", failed)):
        if not groups:
            continue
        causes = [
            (
                output.text(f"{len(group):,}", style),
                group[0].id,
                group[0].name,
                age(group[0]),
                one_line(errors.words(group[0])),
            )
            for group in groups
        ]
        output.show(
            *([""] if has_printed else []),
            output.table([title, "LATEST", "HANDLER~", ">AGE", "ERROR~"], causes),
        )
        output.show(output.next_step(step("why", id=groups[0][0].id)), stderr=True)
        has_printed = True
    if held:
        output.show(*([""] if has_printed else []))
        _print_held(held)
    if not (tasks or alike):
        output.show("No task matches.")


@click.command("list")
@selecting
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help=f"Tasks on a page; 0 for all. [default: {_TASKS:,}, or {_LINES} lines]",
)
@click.option("--cursor", metavar="TEXT", help="Where the last page ended.")
@click.option("--no-group", is_flag=True, help="Give each failed or held task a line of its own.")
@params.reporting
def list_tasks(
    link: Link,
    selection: Selection,
    limit: int | None,
    cursor: str | None,
    no_group: bool,
    as_json: bool,
) -> None:
    """List tasks. Failed or held tasks with one cause share a line.

    So do tasks that are being retried, with --error or --retrying.

    If there is another page, its --cursor is printed on stderr.
    """
    search, position = Search(selection, cursor=cursor), None
    max_tasks = _TASKS if limit is None else limit
    max_lines = _LINES if limit is None and not as_json else None
    single: list[TaskInfo] = []
    groups: dict[_Group, list[TaskInfo]] = defaultdict(list)
    count, more = 0, False
    for info, at in _matching(link, search, min(max_lines or max_tasks or 100, 100) + 1):
        if more := (count == max_tasks > 0 or len(single) + len(groups) == max_lines):
            break
        group = None if no_group or as_json else _group_of(info, selection)
        (groups[group] if group else single).append(info)
        count, position = count + 1, at
    if as_json:
        output.print_json(single)
    else:
        _print(single, groups, link.run(queries.now()))
    if more and position:
        output.show(
            f"That was {plural(count, 'task')}. For more, add --cursor {position.cursor()}",
            stderr=True,
        )
