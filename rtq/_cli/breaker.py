"""`rtq breaker`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

import click
from rich.table import Table

from rtq._api.actor import actor
from rtq._cli import output, params
from rtq._connections.link import Link
from rtq._connections.ops import Op
from rtq._core import units
from rtq._models.fleet import BreakerInfo
from rtq._operator.changing import controls
from rtq._operator.fleet import resources
from rtq._operator.tasks import queries
from rtq._wording import phrases
from rtq._wording.words import one_line, relative


def breaker_table(found: Sequence[BreakerInfo], now: datetime) -> Table:
    rows = [
        (
            info.name,
            output.word(info.state),
            relative(info.opened_at, now) if info.opened_at else "",
            phrases.breaker_cause(info.cause),
            resources.next_probe(info, now),
        )
        for info in found
    ]
    return output.table(["RESOURCE~", "STATE", "OPENED", "BY~", "NEXT~"], rows)


def _report(link: Link, found: list[BreakerInfo], as_json: bool) -> None:
    if as_json:
        output.print_json(found)
    elif found:
        output.show(breaker_table(found, link.run(queries.now())))
        for name, impact in link.run(resources.impacts(found)).items():
            error = f" Task {impact.load.opened_by} opened it with: {one_line(impact.error)}"
            waiting = f"Waiting for {name}: {impact.words}{impact.scope}."
            output.show(waiting + error if impact.error else waiting)
    else:
        output.show("Every breaker is closed.")


@click.group()
def breaker() -> None:
    """List, open or reset circuit breakers."""


@breaker.command("list")
@params.reporting
def list_breakers(link: Link, as_json: bool) -> None:
    """List breakers that are not closed, and those of declared resources."""
    _report(link, link.run(resources.breakers()), as_json)


@breaker.command("open")
@click.argument("name", type=params.RESOURCE)
@click.option(
    "--for",
    "duration",
    type=params.Checked("duration", units.positive_duration_ms),
    required=True,
    help="Such as 10m.",
)
@params.reporting
def open_breaker(link: Link, name: str, duration: int, as_json: bool) -> None:
    """Make every task that needs a resource wait, for a time."""
    _report_change(link, name, controls.open_breaker(name, duration / 1000, actor()), as_json)


@breaker.command("reset")
@click.argument("name", type=params.RESOURCE)
@params.reporting
def reset_breaker(link: Link, name: str, as_json: bool) -> None:
    """Close a breaker now. This also releases a build that is held."""
    _report_change(link, name, controls.reset_breaker(name, actor()), as_json)


def _report_change(link: Link, name: str, change: Op[controls.Applied], as_json: bool) -> None:
    warning = link.run(change).warning
    _report(link, [link.run(resources.breaker(name))], as_json)
    if warning:
        output.show(warning, stderr=True)
