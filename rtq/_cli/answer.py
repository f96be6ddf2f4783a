"""Giving a task what it waits for: approve, reject and send."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import click

from rtq._api.actor import actor
from rtq._cli import output, params
from rtq._cli.change import carry_out, note_option, report, targets
from rtq._cli.value import read_value
from rtq._connections.link import Link
from rtq._core.errors import Damaged
from rtq._operator.changing import changes, controls
from rtq._operator.tasks import queries, waits

_QUESTIONS_SHOWN = 10
_question = click.option(
    "--question",
    type=params.NAME,
    metavar="ID",
    help="Only if the task still asks this question. `rtq why` gives its id.",
)


def _show_questions(link: Link, question: str | None, chosen: Mapping[str, Any]) -> None:
    """An answer counts only for the value that its question is about, so that value is shown."""
    with suppress(Damaged):  # The answer itself reports that.
        for info in link.run(queries.tasks(chosen["ids"][:_QUESTIONS_SHOWN])):
            posed = waits.question(info)
            if posed and posed.about is not None and question in (None, posed.subject):
                asks = f"Task {info.id} asks {waits.quoted(posed, 500)} about:"
                output.show(asks, *(f"  {line}" for line in waits.about_lines(posed)), stderr=True)


@click.command()
@targets
@note_option
@_question
@params.reporting
def approve(link: Link, note: str | None, question: str | None, **chosen: Any) -> None:
    """Answer a question with yes, or let an unapproved task run."""
    _show_questions(link, question, chosen)
    carry_out(link, changes.approve(note, question), **chosen)


@click.command()
@targets
@note_option
@_question
@params.reporting
def reject(link: Link, note: str | None, question: str | None, **chosen: Any) -> None:
    """Answer a question with no, or cancel an unapproved task."""
    _show_questions(link, question, chosen)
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
