"""`rtq move`."""

from __future__ import annotations

import click

from rtq._api.client import Client
from rtq._cli import output, params
from rtq._connections.link import Link
from rtq._core.text import plural
from rtq._operator.changing import controls


@click.command()
@click.option(
    "--to", metavar="URL", envvar="RTQ_MOVE_TO", help="The new Redis. [default: $RTQ_MOVE_TO]"
)
@click.option(
    "--cancel", is_flag=True, help="Give up an unfinished move, and use this Redis again."
)
@params.reporting
def move(link: Link, to: str | None, cancel: bool, as_json: bool) -> None:
    """Copy the namespace to another Redis, and close it on this one.

    Stop all workers first. A program that still has the old URL is then refused, so nothing is lost
    and nothing runs twice. If this is interrupted, run it again.
    """
    if cancel:
        words = f"The namespace {link.namespace} is open at {link.address}."
        if controls.cancel_move(link):
            words += " The other Redis keeps an unfinished copy until you delete it or move again."
        output.report(as_json, {"moved": False, "keys": 0}, words)
        return
    if not to:
        raise click.UsageError("give the new Redis as --to URL, or in $RTQ_MOVE_TO")
    destination = Client(to, link.namespace).link
    try:
        with output.progress_bar() as bar:
            row = bar.add_task("Copying keys")
            keys = controls.move(
                link, destination, lambda done, total: bar.update(row, completed=done, total=total)
            )
    except KeyboardInterrupt:
        click.echo(
            "Interrupted, so the namespace may be closed. Run the move again, or with --cancel.",
            err=True,
        )
        raise
    words = f"Moved {plural(keys, 'key')} of {link.namespace} to {destination.address}."
    output.report(as_json, {"moved": True, "keys": keys}, words)
