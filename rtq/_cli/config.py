"""`rtq config`."""

from __future__ import annotations

import click
from rich.console import RenderableType

from rtq._api.actor import actor
from rtq._cli import output, params
from rtq._connections.link import Link
from rtq._models.config import EARLIER, Config
from rtq._operator.fleet import config as stored
from rtq._wording.words import stamp


def _report(found: Config) -> list[RenderableType]:
    apps = [
        (
            each.name + " (releases before 2.0)" * (each.name == EARLIER),
            each.workers,
            ", ".join(each.builds),
            f"no worker since {stamp(each.idle_since)}" if each.idle_since else "",
        )
        for each in found.apps
    ]
    retention = [(it.option, it.value, it.sources) for it in found.retention]
    resources = [(it.resource, it.option, it.value, it.sources) for it in found.resources]
    parts: list[RenderableType] = [
        output.table(["APP~", ">WORKERS", "BUILDS~", ""], apps) if apps else "No app has declared.",
        "",
        output.table(["RETENTION", "IN FORCE", "DECLARED BY~"], retention),
    ]
    if resources:
        parts += "", output.table(["RESOURCE~", "OPTION", "IN FORCE", "DECLARED BY~"], resources)
    if idle := [(each.idle_since, each.name) for each in found.apps if each.idle_since]:
        command = stored.forget_command(min(idle)[1])
        parts += "", f"An app with no worker keeps its limits. If it has retired: {command}"
    return parts


@click.command()
@click.option(
    "--forget",
    type=params.NAME,
    metavar="APP",
    help="First forget the limits and retention of an app that no longer runs.",
)
@params.reporting
def config(link: Link, forget: str | None, as_json: bool) -> None:
    """Show the limits and retention in force, and who declared them.

    Where apps differ, the lowest limit and the longest retention apply. An app with no worker keeps
    its last ones until --forget. Finished tasks that only its retention kept are then erased.
    """
    if forget:
        link.run(stored.forget(forget, actor()))
    found = link.run(stored.read())
    forgotten = [f"Forgot the app {forget}.", ""] if forget else []
    output.report(as_json, found, *forgotten, *_report(found))
