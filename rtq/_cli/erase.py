"""`rtq erase`."""

from __future__ import annotations

import sys

import click

from rtq._api.actor import actor
from rtq._cli import output, params
from rtq._cli.change import confirm
from rtq._connections.link import Link
from rtq._core.errors import InvalidState
from rtq._core.text import plural, printable
from rtq._operator.changing import controls


def _words(counts: dict[str, int]) -> str:
    *first, last = (plural(n, kind.removesuffix("s")) for kind, n in counts.items())
    return f"{', '.join(first)} and {last}"


@click.command()
@click.option("--tenant", type=params.NAME, required=True, help="Whose data to erase.")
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
def erase(link: Link, tenant: str, timeout: float, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Cancel and remove all of a tenant's data, for good.

    That is its tasks, sequences, schedules and blobs. If this is interrupted, run it again.
    """
    # A wrong namespace or database would look like a tenant that has nothing.
    place = f"the namespace {link.namespace} at {link.address}"
    if dry_run or not yes:
        found = link.run(controls.count_for_erasure(link.prefix, tenant))
        unfinished = found.pop("unfinished")
        words = (
            f"The tenant {tenant} has {_words(found)}. Unfinished tasks: {unfinished:,}. "
            f"That is in {place}."
        )
        if dry_run:
            output.report(as_json, found | {"unfinished": unfinished, "dry_run": True}, words)
            return
        if not confirm(printable(f"{words} Erase all of it, for good?")):
            sys.exit(1)
    try:
        removed = link.run(controls.erase(link.prefix, tenant, actor(), timeout))
    except TimeoutError as error:
        raise InvalidState(str(error)) from None
    output.report(as_json, removed | {"dry_run": False}, f"Erased {_words(removed)} from {place}.")
