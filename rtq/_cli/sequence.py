"""`rtq sequence`."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

import click
from rich.console import RenderableType

from rtq._api.actor import actor
from rtq._cli import output, params
from rtq._cli.change import confirm
from rtq._cli.follow import Printer, print_json_lines
from rtq._codec.values import to_json
from rtq._connections.link import Link
from rtq._core.text import clip
from rtq._operator.tasks import queries, sequences, summaries
from rtq._wording.words import relative

_MAX_STATE_CHARS = 2000

_key = click.argument("key", type=params.Checked("key", sequences.check_key))


@click.group()
def sequence() -> None:
    """List, show, follow, cancel or delete sequences."""


@sequence.command("list")
@click.option("--tenant", type=params.NAME, help="Only this tenant's.")
@click.option(
    "--limit",
    type=click.IntRange(1, 1000),
    default=50,
    show_default=True,
    help="How many sequences to list.",
    metavar="N",
)
@params.reporting
def list_sequences(link: Link, tenant: str | None, limit: int, as_json: bool) -> None:
    """List sequences, the most recently active first."""
    total, found = link.run(sequences.page(limit, tenant=tenant))
    if as_json:
        listed = ("key", "current", "waiting_count", "coming_count", "tenant", "state_bytes")
        output.print_json([{n: getattr(it, n) for n in (*listed, "active_at")} for it in found])
        return
    now = link.run(queries.now())
    rows = [
        (
            *(each.key, each.current or "", each.waiting_count + each.coming_count or ""),
            *(f"{each.state_bytes:,}", each.tenant or "", relative(each.active_at or now, now)),
        )
        for each in found
    ]
    headers = ["SEQUENCE~", "CURRENT", ">WAITING", ">STATE BYTES", "TENANT~", "ACTIVE"]
    output.show(output.table(headers, rows) if rows else "There are no sequences.")
    if total > len(found):
        output.show(f"That is {len(found):,} of {total:,}.", stderr=True)


def _report(found: sequences.Timeline, now: datetime) -> Iterator[RenderableType]:
    yield output.prose(sequences.summary(found.info, now))
    states = [(each.task, each.ended_as or each.task.state) for each in found.turns]
    states += [(task, task.state) for task in found.waiting]
    rows = [(it.id, it.name, output.word(state), summaries.detail(it, now)) for it, state in states]
    if rows:
        title = "Its last turns" if found.has_earlier else "Its turns"
        yield output.section(title, output.table(["TASK", "HANDLER", "STATE", "DETAIL~"], rows))
    if found.info.state is not None:
        state = to_json(found.info.state, ascii_only=False)
        yield output.section("State", output.block(clip(state, _MAX_STATE_CHARS), 2))


@sequence.command("show")
@_key
@click.option(
    "--turns",
    type=click.IntRange(1, 100),
    default=10,
    show_default=True,
    help="How many of its latest tasks to show.",
    metavar="N",
)
@params.reporting
def show_sequence(link: Link, key: str, turns: int, as_json: bool) -> None:
    """Show a sequence's state, its latest tasks, and those that wait."""
    found = link.run(sequences.timeline(key, turns))
    listed = [{"task": each.task.id, "ended_as": each.ended_as} for each in found.turns]
    data = vars(found.info) | {"turns": listed}
    output.report(as_json, data, *_report(found, link.run(queries.now())))


@sequence.command("stream")
@_key
@click.option("-f", "--follow", is_flag=True, help="Wait for more, until interrupted.")
@click.option("--after", metavar="CURSOR", help="Begin after this entry. --json gives its cursor.")
@params.reporting
def stream_sequence(link: Link, key: str, follow: bool, after: str | None, as_json: bool) -> None:
    """Print what a sequence's tasks emit, print and ask, in order."""
    follower, began = sequences.MaskingSequenceFollower(key, after), link.run(queries.now())
    printer = Printer()
    while entries := link.run(follower.next_entries() if follow else follower.read()):
        (print_json_lines if as_json else printer.print)(entries)
        # Tasks may emit as fast as this reads, so also stop at the first new entry.
        if not follow and any(each.kind == "emit" and each.at > began for each in entries):
            break
    printer.end_lines()


@sequence.command("cancel")
@_key
@params.reporting
def cancel_sequence(link: Link, key: str, as_json: bool) -> None:
    """Cancel all of a sequence's unfinished tasks. Its state stays."""
    changed, words = link.run(sequences.cancel(key, actor()))
    output.report(as_json, {"key": key, "changed": changed}, words)


@sequence.command("delete")
@_key
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@params.reporting
def delete_sequence(link: Link, key: str, yes: bool, as_json: bool) -> None:
    """Cancel a sequence's tasks, and forget its state and its stream for good."""
    if not (yes or confirm(f"Cancel the tasks of {key}, and forget its state for good?")):
        raise click.exceptions.Exit(1)
    changed, words = link.run(sequences.delete(key, actor()))
    output.report(as_json, {"key": key, "changed": changed}, words)
