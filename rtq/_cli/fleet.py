"""Reports on the fleet: workers, events, resources and doctor."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import click
from rich.table import Table
from rich.text import Text

from rtq._cli import output, params
from rtq._cli.output import line, text
from rtq._connections.link import Link
from rtq._core.errors import Unavailable
from rtq._core.text import clip
from rtq._core.units import format_duration
from rtq._declarations.resources import covering, name_or_pattern
from rtq._models.fleet import Event, WorkerInfo
from rtq._operator.advice import step
from rtq._operator.fleet import memory, status
from rtq._operator.fleet.resources import size, usage
from rtq._operator.tasks import queries
from rtq._store import blob_sweep, checks
from rtq._wording.tones import event_tone
from rtq._wording.words import relative, stamp

_POLL_SECONDS = 0.3


def worker_table(found: Sequence[WorkerInfo], now: datetime) -> Table:
    rows = [
        (
            worker.id,
            worker.version,
            worker.build or "-",
            f"{worker.busy}/{worker.slots}",
            format_duration((now - worker.joined_at).total_seconds()),
            relative(worker.heartbeat_at, now),
            ", ".join(worker.queues),
            clip(", ".join(worker.handlers), 120),
        )
        for worker in found
    ]
    return output.table(
        ["WORKER~", "VERSION", "BUILD~", ">BUSY", ">UP", ">HEARTBEAT", "QUEUES~", "HANDLERS~"], rows
    )


@click.command()
@params.reporting
def workers(link: Link, as_json: bool) -> None:
    """List live workers, with their builds, slots, queues and handlers."""
    found = link.run(status.workers())
    if as_json:
        output.print_json(found)
    elif found:
        output.show(worker_table(found, link.run(queries.now())))
    else:
        output.show(line("No worker is alive. ", output.next_step(step("worker", app=None))))


def _event_line(event: Event) -> Text:
    style = output.STYLES.get(event_tone(event.kind), "")
    return line(text(stamp(event.at), "dim"), " ", text(status.event_text(event), style))


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Go on printing new ones.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 10_000),
    metavar="N",
    default=50,
    show_default=True,
    help="How many recent events to print.",
)
@params.reporting
def events(link: Link, follow: bool, limit: int, as_json: bool) -> None:
    """Print recent failures, breaker changes, lost workers and more.

    --json prints an array; with --follow, one object to a line.
    """
    found, last = link.run(status.events(None, limit)), "0-0"
    if as_json and not follow:
        output.print_json(found)
        return
    if not (found or follow):
        output.show("No events yet.")
    with suppress(KeyboardInterrupt):
        while found or follow:
            for event in found:
                output.report(as_json, event, _event_line(event))
                last = event.id
            found = []
            if follow:
                time.sleep(_POLL_SECONDS)
                with suppress(Unavailable):  # Events are stored, so the next poll will find them.
                    found = link.run(status.events(last, 1000))


def _name_or_pattern(option: str, value: object) -> str:
    return name_or_pattern(value)


@click.command()
@click.argument(
    "names", metavar="[NAME...]", type=params.Checked("name", _name_or_pattern), nargs=-1
)
@params.reporting
def resources(link: Link, names: tuple[str, ...], as_json: bool) -> None:
    """Show resources' limits, and how much of each is in use.

    Without a NAME, it shows those that are declared. For a pattern, it also shows some of the names
    that are in use, or that tasks wait for.
    """
    found = link.run(usage(names))
    if patterns := [name for name in names if "*" in name]:
        others = (each for each in link.run(usage()) if each.name not in names)
        found += (each for each in others if covering(patterns, each.name))
    rows: list[tuple[object, ...]] = []
    for each in found:
        note = text("tasks wait" * each.holds_tasks, "yellow")
        rows += [
            (each.name, it.kind, "" if it.used is None else f"{it.used:,.15g}", size(it), note)
            for it in each.limits
        ] or [(each.name, text("none", "dim"), "", "", "")]
    headers = ["RESOURCE~", "LIMIT", ">USED", "OF", ""]
    table = output.table(headers, rows) if rows else "No worker has declared a resource."
    output.report(as_json, found, table)


@click.command()
@params.reporting
def doctor(link: Link, as_json: bool) -> None:
    """Check Redis's settings, and that $RTQ_BLOBS works.

    The exit status is 1 if Redis cannot run rtq, refuses writes, or may evict keys.
    """
    link.patience = 0.1  # Report a refusal at once, rather than retry it.
    findings = link.run(checks.examine(link.prefix)) + link.run(memory.findings())
    findings += link.run(blob_sweep.findings())
    rows = [(output.word(each.level), each.check, each.message) for each in findings]
    output.report(as_json, findings, output.table(["", "", "~"], rows))
    grave = {("eviction", "warning"), ("writes", "warning")}
    sys.exit(int(any(f.level == "error" or (f.check, f.level) in grave for f in findings)))
