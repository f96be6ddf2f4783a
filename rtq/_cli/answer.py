"""Giving a task what it waits for: approve, reject and send."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from rtq._api.actor import actor
from rtq._cli import params
from rtq._cli.change import (
    carry_out,
    note_option,
    report,
    targets,
)
from rtq._cli.value import read_value
from rtq._operator import changes, controls

if TYPE_CHECKING:
    from rtq._store.link import Link

_question = click.option(
    "--question",
    type=params.NAME,
    metavar="ID",
    help="Only if the task still asks this question. `rtq why` gives its id.",
)


@click.command()
@targets
@note_option
@_question
@params.reporting
def approve(link: Link, note: str | None, question: str | None, **chosen: Any) -> None:
    """Answer a question with yes, or let an unapproved task run."""
    carry_out(link, changes.approve(note, question), **chosen)


@click.command()
@targets
@note_option
@_question
@params.reporting
def reject(link: Link, note: str | None, question: str | None, **chosen: Any) -> None:
    """Answer a question with no, or cancel an unapproved task."""
    carry_out(link, changes.reject(note, question), **chosen)


@click.command()
@click.argument("id", type=params.NAME)
@click.argument("name", type=params.NAME)
@click.argument("value", required=False)
@click.option("--key", metavar="KEY", help="A second signal with this key is dropped.")
@params.reporting
def send(link: Link, id: str, name: str, value: str | None, key: str | None, as_json: bool) -> None:
    """Send a task a signal, which is kept until it is received.

    VALUE is read as JSON if it is JSON, else as text; - reads it from stdin.
    """
    plain = None if value is None else read_value(value)
    report(link.run(controls.send(id, name, plain, actor(), key=key)), as_json)
