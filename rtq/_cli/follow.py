"""Following what a task prints and emits: logs and stream."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from rtq._cli import output, params
from rtq._codec.values import to_json
from rtq._models.tasks import StreamEntry
from rtq._operator.advice import step
from rtq._operator.tasks import queries
from rtq._operator.tasks.transcript import Follower, OutputReader, Piece, emitted_text, plain

if TYPE_CHECKING:
    from rtq._connections.link import Link

_follow = click.option("-f", "--follow", is_flag=True, help="Go on until the task has finished.")


def _remark(words: str) -> None:
    output.show(output.text(words, "dim"), stderr=True)


def _print_output(piece: Piece, as_json: bool) -> None:
    attempt, text, skipped, needs_heading = piece
    if as_json:
        output.print_json({"attempt": attempt, "skipped_bytes": skipped, "text": text})
        return
    if needs_heading:
        _remark(f"--- attempt {attempt} ---")
    if skipped:
        _remark(f"[{skipped:,} bytes are no longer stored]")
    click.echo(plain(text), nl=False)


@click.command()
@click.argument("id", type=params.NAME)
@_follow
@click.option("--attempt", "only", type=click.IntRange(1), metavar="N", help="Only this attempt.")
@params.reporting
def logs(link: Link, id: str, follow: bool, only: int | None, as_json: bool) -> None:
    """Print what a task's handler or program has printed and logged.

    The last 256 KiB of each of the last five attempts are stored, and more attempts of a task that
    has steps.
    """
    reader, has_printed = OutputReader(id, only, follow=follow), False
    while piece := link.run(reader.next_piece()):
        _print_output(piece, as_json)
        has_printed = True
    if not (has_printed or as_json):
        next_step = output.next_step(step("show", id=id))
        output.show(output.line("No output is stored. ", next_step), stderr=True)


class _Transcript:
    """Prints entries for a person. An emitted value gets a line of its own."""

    def __init__(self) -> None:
        self._unprinted: list[str] = []
        self._is_in_line = False

    def _end_line(self) -> None:
        self._add("\n" if self._is_in_line else "")

    def _add(self, text: str) -> None:
        if text:
            self._unprinted.append(text)
            self._is_in_line = not text.endswith("\n")

    def _flush(self) -> None:
        click.echo("".join(self._unprinted), nl=False)
        self._unprinted.clear()

    def _remark(self, words: str) -> None:
        self._end_line()
        self._flush()
        _remark(words)

    def print(self, entries: Sequence[StreamEntry]) -> None:
        for entry in entries:
            if entry.kind == "output":
                self._add(plain(entry.value))
            elif entry.kind == "emit":
                self._end_line()
                self._add(emitted_text(entry.value) + "\n")
            elif entry.kind == "gap":
                self._remark("[some entries are no longer stored]")
            elif entry.attempt > 1:
                self._remark(f"--- attempt {entry.attempt} ---")
        self._flush()


def _print_json_lines(entries: Sequence[StreamEntry]) -> None:
    click.echo("".join(f"{to_json(entry)}\n" for entry in entries), nl=False)


@click.command()
@click.argument("id", type=params.NAME)
@_follow
@click.option(
    "--after",
    type=click.IntRange(0, 2**53),
    metavar="CURSOR",
    help="Begin after this entry. --json gives each one's cursor.",
)
@params.reporting
def stream(link: Link, id: str, follow: bool, after: int | None, as_json: bool) -> None:
    """Print what a task emits and prints, in order.

    With --json, each entry is printed whole, one to a line.
    """
    follower, began = Follower(id, after), link.run(queries.now())
    print_entries = _print_json_lines if as_json else _Transcript().print
    while not follower.done:
        entries = link.run(follower.next_entries() if follow else follower.read())
        print_entries(entries)
        # A task may emit as fast as this reads, so catching up is not the only way out.
        is_new = any(each.kind in ("emit", "output") and each.at > began for each in entries)
        if not follow and (is_new or not entries):
            return
