"""Printing. Everything goes through `text`, so nothing from a task is read as markup or escapes."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

import click
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from rtq._codec.values import to_json
from rtq._core.text import printable
from rtq._operator.advice import NextStep
from rtq._wording.tones import tone

STYLES = {"good": "green", "busy": "cyan", "calm": "cyan", "wait": "yellow", "bad": "red"}
"""The colour of each tone."""
_PIPE_WIDTH = 2000  # A pipe gets whole lines.


def text(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(printable(str(value)), style)


def line(*parts: object) -> Text:
    return Text.assemble(*map(text, parts))


def word(state: str) -> Text:
    """A state or an outcome, in its colour."""
    return text(state, STYLES.get(tone(state), "dim"))


def block(value: str, indent: int, style: str = "") -> RenderableType:
    return Padding(
        Text(printable(value.rstrip(), keep="\n\t"), style), (0, 0, 0, indent), expand=False
    )


def prose(words: str, indent: int = 0) -> RenderableType:
    """A sentence that wraps between words, and keeps its indent."""
    return block(printable(words), indent)


def next_step(step: NextStep | str, label: str = "Next") -> Text:
    words = step if isinstance(step, str) else step.command_line()
    return line(text(f"{label}: ", "dim"), text(words, "bold"))


def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def show(*items: RenderableType, stderr: bool = False) -> None:
    """Print each item. The terminal wraps long lines, so that a command can be copied whole."""
    out = console(stderr=stderr)
    with out.capture() as captured:
        for item in items:
            out.print(
                text(item) if isinstance(item, str) else item,
                soft_wrap=isinstance(item, str | Text),
            )
    for each in captured.get().splitlines():
        click.echo(each.rstrip(), err=stderr, color=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A header that begins with ">" is aligned right. One that ends with "~" may wrap; the other
    columns keep their width, so that an id is never cut."""
    columns = [
        Column(
            header.strip(">~"),
            justify="right" if header.startswith(">") else "left",
            no_wrap=not header.endswith("~"),
            overflow="fold",
        )
        for header in headers
    ]
    shown = any(column.header for column in columns)
    result = Table(*columns, box=None, pad_edge=False, header_style="dim", show_header=shown)
    for row in rows:
        result.add_row(*map(text, row))
    return result


def section(title: str, body: RenderableType) -> RenderableType:
    return Group(Text(), text(title, "bold"), body)


def progress_bar() -> Progress:
    out = console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=out, transient=True, disable=not out.is_terminal)


def print_json(value: object) -> None:
    click.echo(to_json(value))


def report(as_json: bool, data: object, *for_people: RenderableType) -> None:
    if as_json:
        print_json(data)
    else:
        show(*for_people)
