"""Giving a task what it waits for: approve, reject and send."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from rtq._cli import params
from rtq._cli.change import (
    Change,
    carry_out,
    note_option,
    refuse_inside_task,
    report,
    targets,
)
from rtq._cli.value import read_value
from rtq._core.errors import InvalidState, TaskNotFound
from rtq._core.models import State, TaskInfo
from rtq._operator import waits
from rtq._store import actions
from rtq._store.actions import Refusals
from rtq._store.ops import Op

if TYPE_CHECKING:
    from rtq._store.link import Link

_question = click.option(
    "--question",
    type=params.NAME,
    metavar="ID",
    help="Only if the task still asks this question. `rtq why` gives its id.",
)


class _Answer:
    """By filter, it answers only what was listed, though a task may have asked anew since."""

    def __init__(
        self, give: Callable[..., Op[Refusals]], note: str | None, question: str | None
    ) -> None:
        self._give, self._note, self._question = give, note, question
        self._listed: dict[str, str] = {}

    def suits(self, info: TaskInfo) -> bool:
        if self._question:
            return self._question in waits.subjects(info, "question")
        return bool(waits.subjects(info, "approval", "question"))

    def on_listed(self, info: TaskInfo) -> str:
        posed = waits.question(info)
        self._listed[info.id] = (posed and posed.subject) or actions.NO_QUESTION
        return f", asking {waits.quoted(posed, 200)}" if posed else ""

    def apply(self, ids: Sequence[str], *, dry_run: bool = False) -> Op[Refusals]:
        self._give([], self._note)  # Checks the note at once.
        return self._apply(ids, dry_run)

    def _apply(self, ids: Sequence[str], dry_run: bool) -> Op[Refusals]:
        refusals: Refusals = {}
        for question, alike in groupby(ids, lambda id: self._listed.get(id, self._question)):
            refusals |= yield from self._give(list(alike), self._note, question, dry_run=dry_run)
        return refusals


def _answer(link: Link, verb: str, past: str, answer: _Answer, chosen: dict[str, Any]) -> None:
    refuse_inside_task(verb)
    change = Change(
        verb,
        past,
        [State.PENDING],
        answer.apply,
        answer.suits,
        children_first=verb == "reject",  # It may cancel, which would fail the children.
        on_listed=answer.on_listed,
    )
    carry_out(link, change, **chosen)


@click.command()
@targets
@note_option
@_question
@params.reporting
def approve(link: Link, note: str | None, question: str | None, **chosen: Any) -> None:
    """Answer a question with yes, or let an unapproved task run."""
    _answer(link, "approve", "Approved", _Answer(actions.approve, note, question), chosen)


@click.command()
@targets
@note_option
@_question
@params.reporting
def reject(link: Link, note: str | None, question: str | None, **chosen: Any) -> None:
    """Answer a question with no, or cancel an unapproved task."""
    _answer(link, "reject", "Rejected", _Answer(actions.reject, note, question), chosen)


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
    sending = actions.send(id, name, None if value is None else read_value(value), key)
    refusals: Refusals = {}
    try:
        link.run(sending)
    except (InvalidState, TaskNotFound) as error:
        refusals[id] = error
    report("send", "Sent", [id], refusals, False, as_json, f"{name} to task {id}")
