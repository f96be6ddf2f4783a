"""The commands that run until stopped: worker, monitor and mcp."""

from __future__ import annotations

import signal
from contextlib import closing
from typing import Any

import click

from rtq._api.client import Client
from rtq._cli import params
from rtq._connections.link import Link
from rtq._core import extras, units
from rtq._mcp.policy import GRANTS, Policy
from rtq._wording import logs


def _heartbeat_ttl(flag: str, value: object) -> float:
    seconds = units.duration_ms(flag, value) / 1000
    if not 0.1 <= seconds <= 86_400:
        raise units.refuse(flag, "from 100ms to 24h", value)
    return seconds


def _max_memory(flag: str, value: object) -> int:
    if (size := units.size(flag, value)) < 1_000_000:
        raise units.refuse(flag, "a size of 1MB or more, such as 500MB or 2GiB", value)
    return size


def _build(flag: str, value: object) -> str:
    from rtq._runner import builds

    return builds.checked(f"{flag} or $RTQ_BUILD", value)


worker_options = params.together(
    click.argument("app", metavar="[MODULE:APP]", required=False),
    click.option(
        "-q",
        "--queue",
        "queues",
        type=params.NAME,
        multiple=True,
        help="Take tasks from this queue; repeatable. [default: all that the handlers name]",
    ),
    click.option(
        "-c",
        "--concurrency",
        type=click.IntRange(1, 100_000),
        metavar="N",
        default=10,
        show_default=True,
        help="How many tasks to run at once.",
    ),
    click.option(
        "--build",
        type=params.Checked("name", _build),
        envvar="RTQ_BUILD",
        help="Name this version of your code. [default: $RTQ_BUILD, or a digest of the source]",
    ),
    click.option(
        "--heartbeat-ttl",
        type=params.Checked("duration", _heartbeat_ttl),
        default="30s",
        show_default=True,
        help="After this long with no heartbeat, the attempts of this worker count as failed.",
    ),
    click.option(
        "--grace",
        type=params.SECONDS,
        default="25s",
        show_default=True,
        help="At shutdown, how long running attempts have to finish.",
    ),
    click.option(
        "--max-tasks",
        type=click.IntRange(1),
        metavar="N",
        help="Replace a runner (a process that runs handlers) after this many attempts.",
    ),
    click.option(
        "--max-memory",
        type=params.Checked("size", _max_memory),
        help="Replace a runner that uses more memory than this after an attempt, such as 500MB.",
    ),
    click.option(
        "--allow-commands",
        is_flag=True,
        help="Run command tasks. Whoever can enqueue can then run any program here.",
    ),
    params.metrics,
    params.logging,
)


def work(**settings: Any) -> None:
    from rtq._maintenance.log_writer import LogWriter
    from rtq._worker import main
    from rtq._worker.settings import Settings

    with closing(LogWriter()) as writer:
        logs.configure(settings["log_level"], settings["log_format"], writer)
        main.run(Settings(**settings))


@click.command()
@worker_options
@click.option("--burst", is_flag=True, help="Exit when there is no task left that can start now.")
@params.url
@params.namespace
def worker(**settings: Any) -> None:
    """Run tasks.

    MODULE:APP names your app, as in `rtq worker tasks:app`. --url and --namespace override the
    app's own. SIGTERM or Ctrl-C lets running attempts finish within --grace. A handler that uses
    steps stops at its next step or wait, and resumes on another worker.
    """
    if not (settings["app"] or settings["allow_commands"]):
        raise click.UsageError(
            "name an app, as in `rtq worker tasks:app`, or pass --allow-commands"
        )
    Client(settings["url"], settings["namespace"])  # Checks them before anything starts.
    work(**settings)


@click.command()
@params.metrics
@click.option(
    "--webhook",
    "webhooks",
    metavar="URL",
    multiple=True,
    envvar="RTQ_WEBHOOK",
    help="Post notifications there; repeatable. [default: $RTQ_WEBHOOK]",
)
@click.option(
    "--web-url",
    metavar="URL",
    envvar="RTQ_WEB_URL",
    help="The console's address, for notifications to link to. [default: $RTQ_WEB_URL]",
)
@params.logging
@params.url
@params.namespace
def monitor(
    metrics: tuple[str, int] | None,
    webhooks: tuple[str, ...],
    web_url: str | None,
    log_level: str,
    log_format: str,
    url: str | None,
    namespace: str | None,
) -> None:
    """Serve metrics, post notifications, recover lost workers' tasks.

    It needs no handler code, and any number may run at once. With $RTQ_WEBHOOK_SECRET, it signs
    its notifications.
    """
    from rtq._maintenance.log_writer import LogWriter
    from rtq._monitor import monitor

    client = Client(url, namespace)
    with closing(LogWriter()) as writer:
        logs.configure(log_level, log_format, writer)
        monitor.run(client.address, client.namespace, metrics, webhooks, web_url)


@click.command()
@click.option(
    "--allow",
    type=click.Choice(GRANTS),
    multiple=True,
    help="Also let the assistant retry, approve and reject, submit programs, change schedules, "
    "or pause handlers; repeatable.",
)
@click.option(
    "--max-budget",
    type=params.Checked("amount", units.amount),
    help="The budget of each run that the assistant submits.",
)
@click.option("--read-only", is_flag=True, help="Offer only the tools that read.")
@params.connected
def mcp(link: Link, allow: tuple[str, ...], max_budget: str | None, read_only: bool) -> None:
    """Serve tools to an AI assistant, by MCP over stdio.

    The assistant's client starts this command. The assistant can submit plans, wait for them and
    learn why one failed. It cannot loosen a handler's options.
    """
    if read_only and allow:
        raise click.UsageError("--read-only and --allow contradict each other")
    extras.require("mcp", "mcp")
    from rtq._mcp.server import serve

    # Python's own handler would wait for the thread that is blocked on stdin.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    serve(link, Policy(frozenset(allow), max_budget, read_only))
