"""`rtq mcp`."""

from __future__ import annotations

import signal

import click

from rtq._cli import params
from rtq._connections.link import Link
from rtq._core import extras, units
from rtq._mcp.policy import GRANTS, Policy


@click.command()
@click.option(
    "--allow",
    type=click.Choice(GRANTS),
    multiple=True,
    help="Also let it retry, approve and reject, or submit programs; repeatable.",
)
@click.option(
    "--max-budget",
    type=params.Checked("amount", units.amount),
    help="The most that each run which it submits may spend.",
)
@click.option("--read-only", is_flag=True, help="Offer only the tools that read.")
@params.connected
def mcp(link: Link, allow: tuple[str, ...], max_budget: str | None, read_only: bool) -> None:
    """Serve tools to an AI assistant, by MCP over stdio.

    The assistant's client starts this. It can submit plans, wait for them and learn why one failed,
    but cannot loosen what a handler declares.
    """
    if read_only and allow:
        raise click.UsageError("--read-only and --allow contradict each other")
    extras.require("mcp", "mcp")
    from rtq._mcp.server import serve

    # Python's own handler would wait for the thread that is blocked on stdin.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    serve(link, Policy(frozenset(allow), max_budget, read_only))
