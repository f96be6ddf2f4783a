"""`rtq limits`."""

from __future__ import annotations

from collections.abc import Mapping

import click

from rtq._api.actor import actor
from rtq._cli import output, params
from rtq._connections.link import Link
from rtq._operator.changing import controls
from rtq._operator.fleet import resources


@click.group()
def limits() -> None:
    """Override a resource's limits, or clear the overrides."""


@limits.command("set")
@click.argument("name", type=params.NAME)
@click.option("--concurrency", type=int, metavar="N", help="How many may run at once.")
@click.option("--rate", metavar="RATE", help="Such as 50/min.")
@click.option("--budget", metavar="BUDGET", help="Such as 50/day or 500/month.")
@params.reporting
def set_limits(link: Link, name: str, as_json: bool, **given: object) -> None:
    """Override the declared limits of a resource or a pattern.

    An override lasts until it is cleared, whatever is deployed. `rtq config` lists them all.
    """
    stated = {limit: value for limit, value in given.items() if value is not None}
    if not stated:
        raise click.UsageError("give --concurrency, --rate or --budget")
    _change(link, name, stated, as_json)


@limits.command("clear")
@click.argument("name", type=params.NAME)
@click.option("--concurrency", is_flag=True, help="Only this limit.")
@click.option("--rate", is_flag=True, help="Only this limit.")
@click.option("--budget", is_flag=True, help="Only this limit.")
@params.reporting
def clear_limits(link: Link, name: str, as_json: bool, **flags: bool) -> None:
    """Go back to the declared limits."""
    chosen = [limit for limit, is_chosen in flags.items() if is_chosen]
    _change(link, name, dict.fromkeys(chosen or flags), as_json)


def _change(link: Link, name: str, stated: Mapping[str, object], as_json: bool) -> None:
    applied = link.run(controls.set_limits(name, stated, actor()))
    (found,) = link.run(resources.usage([name]))
    now = ", ".join(f"{limit.kind} {resources.size(limit)}" for limit in found.limits)
    output.report(as_json, found, applied.words, f"In force: {now or 'no limits'}.")
    if applied.warning:
        output.show(applied.warning, stderr=True)
