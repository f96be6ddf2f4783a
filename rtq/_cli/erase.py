"""`rtq erase`."""

from __future__ import annotations

import sys
from collections import Counter

import click

from rtq._api.actor import actor
from rtq._cli import lists, output, params
from rtq._cli.change import confirm
from rtq._connections.link import Link
from rtq._core.errors import InvalidState
from rtq._core.text import plural, printable
from rtq._operator.changing import changes, controls
from rtq._operator.tasks.selection import Selection


def _words(counts: dict[str, int]) -> str:
    *first, last = (plural(n, kind.removesuffix("s")) for kind, n in counts.items())
    return f"{', '.join(first)} and {last}"


def _abandon_tasks(link: Link, tenant: str) -> None:
    change = changes.cancel(abandon=True)
    found = link.run(changes.find(change, Selection(tenant=tenant)))
    link.run(changes.apply(change, found, actor()))


@click.command()
@click.option("--tenant", type=params.NAME, help="Whose data to erase.")
@click.option("--tenants-from", type=lists.NAMES, help="A file with one tenant on each line.")
@click.option(
    "--abandon", is_flag=True, help="Run no undo or on_failure handler, as in `rtq cancel`."
)
@click.option(
    "--timeout",
    type=params.SECONDS,
    default="10m",
    show_default=True,
    help="How long to wait for attempts to stop and undos to end.",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@params.reporting
def erase(
    link: Link,
    tenant: str | None,
    tenants_from: list[str] | None,
    abandon: bool,
    timeout: float,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Cancel and remove all of a tenant's data, for good.

    That is its tasks, sequences, schedules and blobs. If this is interrupted, run it again.
    """
    if bool(tenant) == (tenants_from is not None):
        raise click.UsageError("give either --tenant NAME or --tenants-from FILE")
    tenants = [tenant] if tenant else tenants_from
    if not tenants:
        output.report(as_json, {"dry_run": dry_run}, "The list is empty, so nothing was erased.")
        return
    # A wrong namespace or database would look like a tenant that has nothing.
    place = f"the namespace {link.namespace} at {link.address}"
    if dry_run or not yes:
        found = Counter[str]()
        for each in tenants:
            found.update(link.run(controls.count_for_erasure(link.prefix, each)))
        unfinished = found.pop("unfinished")
        whose = (
            f"The tenant {tenant}" if tenant else f"The list of {plural(len(tenants), 'tenant')}"
        )
        words = (
            f"{whose} has {_words(found)}. Unfinished tasks: {unfinished:,}. That is in {place}."
        )
        if dry_run:
            output.report(as_json, {**found, "unfinished": unfinished, "dry_run": True}, words)
            return
        if not confirm(printable(f"{words} Erase all of it, for good?")):
            sys.exit(1)
    if abandon:
        for each in tenants:
            _abandon_tasks(link, each)
    removed = Counter[str]()
    try:
        for each in tenants:
            removed.update(link.run(controls.erase(link.prefix, each, actor(), timeout)))
    except TimeoutError as error:
        raise InvalidState(str(error)) from None
    output.report(as_json, {**removed, "dry_run": False}, f"Erased {_words(removed)} from {place}.")
