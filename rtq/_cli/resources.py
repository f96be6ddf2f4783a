"""`rtq resources`."""

from __future__ import annotations

import click

from rtq._cli import output, params
from rtq._connections.link import Link
from rtq._operator.fleet.resources import size, usage


@click.command()
@click.argument("names", metavar="[NAME...]", type=params.RESOURCE, nargs=-1)
@params.reporting
def resources(link: Link, names: tuple[str, ...], as_json: bool) -> None:
    """Show resources' limits, and how much of each is in use.

    Without a NAME, it shows those that are declared, and some of a pattern's names that are in use.
    """
    found = link.run(usage(names))
    if as_json:
        output.print_json(found)
        return
    rows: list[tuple[object, ...]] = []
    for each in found:
        note = output.text("tasks wait" * each.holds_tasks, "yellow")
        rows += [
            (each.name, it.kind, "" if it.used is None else f"{it.used:,.15g}", size(it), note)
            for it in each.limits
        ] or [(each.name, output.text("none", "dim"), "", "", "")]
    headers = ["RESOURCE~", "LIMIT", ">USED", "OF", ""]
    output.show(output.table(headers, rows) if rows else "No worker has declared a resource.")
