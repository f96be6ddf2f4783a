"""`rtq usage`."""

from __future__ import annotations

import click

from rtq._cli import output, params
from rtq._connections.link import Link
from rtq._operator.fleet import usage as stored


@click.command()
@click.option("--since", metavar="DATE", help="The first day, in UTC, such as 2027-01-01.")
@click.option("--until", metavar="DATE", help="The day after the last.")
@click.option(
    "--by",
    multiple=True,
    metavar="FIELDS",
    help="Any of day, tenant, handler and resource, with commas between them. [default: day]",
)
@click.option("--tenant", type=params.NAME, help="Only what this tenant's tasks spent.")
@click.option("--resource", type=params.NAME, help="Only what was charged to this resource.")
@params.reporting
def usage(
    link: Link,
    since: str | None,
    until: str | None,
    by: tuple[str, ...],
    tenant: str | None,
    resource: str | None,
    as_json: bool,
) -> None:
    """Show what was spent, by day, tenant, handler or resource.

    Each spend is in exactly one row. Usage is kept for 400 days, whatever the retention.
    """
    fields = stored.dimensions(",".join(by) or "day")
    rows = link.run(stored.read(since, until, fields, tenant, resource))
    if as_json:
        return output.print_json(rows)
    if not rows:
        return output.show("Nothing was spent.")
    amounts = [row.spent for row in rows]
    places = stored.places_for(amounts)
    lines = [
        [*(getattr(row, name) or "-" for name in fields), stored.amount_text(row.spent, places)]
        for row in rows
    ]
    if len(rows) > 1:
        total = stored.amount_text(stored.total(amounts), places)
        lines.append([output.text("total", "bold"), *[""] * (len(fields) - 1), total])
    headers = [name.upper() + "~" * (name != "day") for name in fields]
    return output.show(output.table([*headers, ">SPENT"], lines))
