"""`rtq handlers`."""

from __future__ import annotations

from collections.abc import Sequence

import click
from rich.console import RenderableType

from rtq._cli import output, params
from rtq._cli.output import line, text
from rtq._codec.values import to_json
from rtq._connections.link import Link
from rtq._operator.advice import step
from rtq._operator.fleet.handlers import PublishedHandler, named, published
from rtq._wording.words import one_line, value_text


def _workers(handler: PublishedHandler) -> object:
    return text(f"{handler.workers:,}", "" if handler.workers else "yellow")


def _table(found: Sequence[PublishedHandler]) -> RenderableType:
    if not found:
        start = output.next_step(step("worker", app=None))
        return line("No worker has published a handler. ", start)
    rows = [
        (each.signature, each.queue, _workers(each), one_line(each.doc.partition("\n\n")[0], 100))
        for each in found
    ]
    return output.table(["HANDLER~", "QUEUE", ">WORKERS", "DOES~"], rows)


def _in_detail(handler: PublishedHandler) -> list[RenderableType]:
    facts = {"queue": handler.queue, "workers": _workers(handler)}
    for name, value in handler.options.items():
        facts[name] = value if isinstance(value, str) else value_text(value, 500)
    schema = to_json(handler.schema, ascii_only=False, indent=2)
    return [
        text(handler.signature, "bold"),
        *([output.block(handler.doc, 2)] if handler.doc else []),
        "",
        output.table(["", "~"], [(text(name, "dim"), value) for name, value in facts.items()]),
        output.section("Arguments", output.block(schema, 0)),
    ]


@click.command()
@click.argument("name", type=params.NAME, required=False)
@params.reporting
def handlers(link: Link, name: str | None, as_json: bool) -> None:
    """List the handlers that workers have published, or describe one."""
    if name:
        handler = link.run(named(name))
        output.report(as_json, handler, *_in_detail(handler))
    else:
        found = link.run(published())
        output.report(as_json, found, _table(found))
