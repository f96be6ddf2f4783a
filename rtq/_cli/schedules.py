"""`rtq schedules`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click
from rich.console import RenderableType
from rich.text import Text

from rtq._api.actor import actor
from rtq._cli import lists, output, params, submit
from rtq._connections.link import Link
from rtq._core.errors import ScheduleNotFound
from rtq._declarations.schedules import Schedule
from rtq._models.schedules import ScheduleInfo
from rtq._operator.fleet import schedules as stored
from rtq._operator.fleet.schedules import Change
from rtq._wording.words import stamp

_SHOWN = 100

_name = click.argument("name", type=params.NAME)
_runs = click.option(
    "-n",
    "--runs",
    type=click.IntRange(1, 100),
    metavar="N",
    default=3,
    show_default=True,
    help="How many runs of each to list.",
)
_listing = params.together(
    _runs,
    click.option("--search", metavar="TEXT", help="Part of a name, a handler or a tenant."),
    click.option("--tenant", type=params.NAME, help="Only this tenant's."),
    click.option(
        "--limit",
        type=click.IntRange(1),
        metavar="N",
        help=f"How many schedules to list. [default: {_SHOWN}, or all with --json]",
    ),
    params.reporting,
)


def _label(each: ScheduleInfo) -> Text:
    if each.overdue:
        return output.line(each.id, output.text(f" (overdue: {stored.why_overdue(each)})", "red"))
    return output.text(each.id)


def _table(found: Sequence[ScheduleInfo]) -> RenderableType:
    rows: list[tuple[object, ...]] = []
    for each in found:
        first, *later = [*map(stamp, each.next_runs)] or ["paused" if each.paused else "unknown"]
        rows.append((_label(each), each.handler, each.timetable, first))
        rows += (("", "", "", run) for run in later)
    return output.table(["SCHEDULE~", "HANDLER~", "WHEN~", "NEXT RUNS"], rows)


def _list(
    link: Link, runs: int, search: str | None, tenant: str | None, limit: int | None, as_json: bool
) -> None:
    limit = limit or (None if as_json else _SHOWN)
    found, has_more = link.run(stored.first(limit, search=search, tenant=tenant, runs=runs))
    nothing = "No schedule matches." if search or tenant else "There are no schedules."
    output.report(as_json, found, _table(found) if found else nothing)
    if has_more:
        output.show("There are more. Use --search or --tenant, or raise --limit.", stderr=True)


@click.group(invoke_without_command=True)
@_listing
def schedules(link: Link, **options: Any) -> None:
    """List, make, pause and delete schedules."""
    ctx = click.get_current_context()
    if ctx.invoked_subcommand is None:
        _list(link, **options)
    elif any(value for name, value in options.items() if name != "runs"):
        raise click.UsageError(f"put the options after {ctx.invoked_subcommand}")


@schedules.command("list")
@_listing
def list_schedules(link: Link, **options: Any) -> None:
    """List schedules and their next runs."""
    _list(link, **options)


@schedules.command()
@_name
@_runs
@params.reporting
def get(link: Link, name: str, runs: int, as_json: bool) -> None:
    """Show one schedule, and the call that each tick enqueues."""
    found, call = link.run(stored.with_call(name, runs))
    facts = [
        f"Each tick enqueues {call.text(2000)}.",
        "It is declared in code." if found.in_code else "It was made at run time.",
        found.tenant and f"Its tenant is {found.tenant}.",
        found.overlap and "Its tasks may overlap.",
        found.last_task and f"Its last task is {found.last_task}.",
    ]
    words = output.prose(" ".join(str(each) for each in facts if each))
    output.report(as_json, vars(found) | {"call": call}, _table([found]), words)


@schedules.command()
@_name
@click.argument("words", metavar="HANDLER [ARG...]", nargs=-1, required=True)
@click.option("--cron", metavar="EXPRESSION", help="Such as '0 9 * * MON-FRI'.")
@click.option("--timezone", metavar="ZONE", help="For --cron. [default: UTC]")
@click.option("--every", metavar="DURATION", help="Such as 15m.")
@click.option("--overlap", is_flag=True, help="Fire even while the last task is unfinished.")
@submit.call_options
@params.reporting
def put(
    link: Link,
    name: str,
    words: tuple[str, ...],
    cron: str | None,
    timezone: str | None,
    every: str | None,
    overlap: bool,
    kwarg: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Make or replace a schedule. Arguments and options are as for `rtq submit`.

    \b
      rtq schedules put digest:acme send_digest acme --cron '0 9 * * *' --tenant acme
    """
    call = submit.handler_call(link, words, kwarg, options)
    schedule = Schedule.checked(name, call, cron, timezone, every, overlap)
    found = link.run(stored.put(schedule, actor()))
    output.report(as_json, found, _table([found]))


def _change(link: Link, name: str, action: Change, as_json: bool) -> None:
    has_changed, words = link.run(stored.change(name, action, actor()))
    output.report(as_json, {"schedule": name, "changed": has_changed}, words)


@schedules.command()
@_name
@params.reporting
def pause(link: Link, name: str, as_json: bool) -> None:
    """Fire no more of a schedule's ticks."""
    _change(link, name, "pause", as_json)


@schedules.command()
@_name
@params.reporting
def resume(link: Link, name: str, as_json: bool) -> None:
    """Go on from a paused schedule's next tick."""
    _change(link, name, "resume", as_json)


@schedules.command()
@click.argument("names", metavar="[NAME...]", type=params.NAME, nargs=-1)
@click.option("--names-from", type=lists.NAMES, help="A file with one schedule on each line.")
@params.reporting
def skip(link: Link, names: Sequence[str], names_from: list[str] | None, as_json: bool) -> None:
    """Skip the ticks that schedules have missed, so that none is made up for.

    A paused schedule stays paused.
    """
    if bool(names) == (names_from is not None):
        raise click.UsageError("give either names or --names-from FILE")
    changed, said = {}, []
    for name in names_from or names:
        try:
            changed[name], words = link.run(stored.change(name, "skip", actor()))
        except ScheduleNotFound:
            if names:
                raise
            changed[name], words = False, f"Passed over {name}: there is no such schedule."
        said.append(words)
    output.report(as_json, {"changed": changed}, *said or ["The list is empty."])


@schedules.command()
@_name
@params.reporting
def delete(link: Link, name: str, as_json: bool) -> None:
    """Delete a schedule that was made at run time. Its tasks go on."""
    _change(link, name, "delete", as_json)
