"""`rtq resolve`."""

from __future__ import annotations

import click

from rtq._api.actor import actor
from rtq._cli import params
from rtq._cli.change import report
from rtq._cli.value import read_value
from rtq._connections.link import Link
from rtq._operator.changing import changes


@click.command()
@click.argument("id", type=params.NAME)
@click.argument("step")
@click.argument("result")
@params.reporting
def resolve(link: Link, id: str, step: str, result: str, as_json: bool) -> None:
    """Give a step in doubt its result, and retry the task.

    Use it when a step with once=True had its effect, such as a payment, but stored no result. The
    step does not run again.

    STEP is its name, or its number in `rtq show`. RESULT is what it would have returned. That is
    read as JSON if it is JSON, else as text; - reads it from stdin.
    """
    named = int(step) if step.isdecimal() else step
    report(link.run(changes.resolve(id, named, read_value(result), actor())), as_json)
