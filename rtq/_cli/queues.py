"""Pausing and resuming queues."""

from __future__ import annotations

import click

from rtq._api.actor import actor
from rtq._cli import output, params
from rtq._connections.link import Link
from rtq._operator.changing import controls


def _pause(link: Link, queue: str, as_json: bool, *, paused: bool) -> None:
    changed, words, warning = link.run(controls.set_paused(queue, paused, actor()))
    if as_json:
        output.print_json({"queue": queue, "paused": paused, "changed": changed})
    else:
        output.show(words)
    if warning:
        output.show(warning, stderr=True)


@click.command()
@click.argument("queue", type=params.NAME)
@params.reporting
def pause(link: Link, queue: str, as_json: bool) -> None:
    """Stop workers from claiming a queue's tasks."""
    _pause(link, queue, as_json, paused=True)


@click.command()
@click.argument("queue", type=params.NAME)
@params.reporting
def resume(link: Link, queue: str, as_json: bool) -> None:
    """Let workers claim a paused queue's tasks again."""
    _pause(link, queue, as_json, paused=False)
