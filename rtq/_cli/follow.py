"""Following what a task prints and emits: logs and stream."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import click

from rtq._cli import output, params
from rtq._codec.values import to_json
from rtq._connections.link import Link
from rtq._models.sequences import SequenceEntry
from rtq._models.tasks import StreamEntry
from rtq._operator.advice import step
from rtq._operator.tasks import queries
from rtq._operator.tasks.transcript import (
    MaskingFollower,
    OutputChunk,
    OutputReader,
    Passage,
    Transcript,
    plain,
)

_follow = click.option("-f", "--follow", is_flag=True, help="Go on until the task has finished.")


def _remark(words: str) -> None:
    output.show(output.text(words, "dim"), stderr=True)


def _print_output(chunk: OutputChunk, as_json: bool) -> None:
    attempt, text, skipped, needs_heading = chunk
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
    while chunk := link.run(reader.next_chunk()):
        _print_output(chunk, as_json)
        has_printed = True
    if not (has_printed or as_json):
        next_step = output.next_step(step("show", id=id))
        output.show(output.line("No output is stored. ", next_step), stderr=True)


class Printer:
    """Prints entries for a person: text on stdout, and new attempts and gaps on stderr."""

    def __init__(self) -> None:
        self._transcript = Transcript()
        self._unfinished: Passage | None = None
        """The last passage, if it left the cursor in mid-line."""
        self._waiting: list[Passage] = []
        """Held back until that line ends: printed text during emitted text, or the reverse."""

    def print(self, entries: Sequence[StreamEntry | SequenceEntry]) -> None:
        for passage in self._transcript.add(entries):
            is_part_of_a_line = passage.continues or not passage.text.endswith("\n")
            if is_part_of_a_line and self._unfinished and self._unfinished.kind != passage.kind:
                self._waiting.append(passage)
                continue
            if not passage.continues:
                self.end_lines()
            self._write(passage)

    def _write(self, passage: Passage) -> None:
        if passage.kind in ("emit", "output"):
            click.echo(passage.text, nl=False)
            self._unfinished = None if passage.text.endswith("\n") else passage
        elif passage.text:
            _remark(passage.text.rstrip())
        if not self._unfinished:
            waiting, self._waiting = self._waiting, []
            for each in waiting:
                self._write(each)

    def end_lines(self) -> None:
        while self._unfinished:
            self._write(replace(self._unfinished, text="\n"))


def print_json_lines(entries: Sequence[StreamEntry | SequenceEntry]) -> None:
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

    Text runs on as it was emitted, and any other value gets a line of JSON. With --json, each entry
    is printed whole, one to a line.
    """
    follower, began = MaskingFollower(id, after), link.run(queries.now())
    printer = Printer()
    print_entries = print_json_lines if as_json else printer.print
    while not follower.done:
        entries = link.run(follower.next_entries() if follow else follower.read())
        print_entries(entries)
        # A task may emit as fast as this reads, so also stop at the first new entry.
        is_new = any(each.kind in ("emit", "output") and each.at > began for each in entries)
        if not follow and (is_new or not entries):
            break
    printer.end_lines()
