"""`rtq attempt`: how a command task's program talks to its worker, from a shell."""

from __future__ import annotations

import json
import os
import socket
from typing import Any

import click

from rtq._cli.value import read_computed_value, read_value
from rtq._core.errors import InvalidInput, InvalidState


def _request(action: str, value: object) -> Any:
    path = os.environ.get("RTQ_SOCKET")
    if not path:
        raise InvalidState("this works only inside a command task, where $RTQ_SOCKET is set")
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(path)
            connection.sendall(json.dumps({action: value}).encode() + b"\n")
            answer = json.loads(connection.makefile("rb").readline())
    except (OSError, ValueError):
        raise InvalidState("the attempt has ended, or the request is over 8 MiB") from None
    if not answer["ok"]:
        raise InvalidInput(answer["error"])
    return answer


@click.group()
def attempt() -> None:
    """Checkpoint, emit, spend, return a result or add follow-ups.

    These are for the program of a command task. A VALUE is read as JSON if it is JSON, else as
    text; - reads it from stdin.
    """


@attempt.command()
@click.argument("value")
def checkpoint(value: str) -> None:
    """Store a value for later attempts."""
    _request("checkpoint", read_computed_value(value))


@attempt.command()
@click.argument("message")
def progress(message: str) -> None:
    """Say what the program is doing."""
    _request("progress", message)


@attempt.command()
@click.argument("value")
def emit(value: str) -> None:
    """Append a value to the task's stream."""
    _request("emit", read_computed_value(value))


@attempt.command()
@click.argument("amount")
def spend(amount: str) -> None:
    """Record a cost. Passing the budget ends the attempt."""
    _request("spend", amount)


@attempt.command()
@click.argument("value")
def result(value: str) -> None:
    """Set the result, which counts if the program exits with 0."""
    _request("result", read_computed_value(value))


@attempt.command()
@click.argument("task")
def then(task: str) -> None:
    """Add a follow-up, given as a plan's task in JSON, and print its id."""
    click.echo(_request("then", read_value(task))["id"])


@attempt.command()
@click.argument("resource")
def healthy(resource: str) -> None:
    """Say that a resource works."""
    _request("healthy", resource)


@attempt.command()
@click.argument("resource")
@click.option("--retry-after", metavar="WHEN", help="A duration, a date or an epoch time.")
@click.option("--now", is_flag=True, help="Tell the breaker at once, and let the attempt go on.")
def outage(resource: str, retry_after: str | None, now: bool) -> None:
    """When the program exits, blame an outage of this resource."""
    _request("outage", {"resource": resource, "retry_after": retry_after, "now": now})


@attempt.command()
@click.argument("delay", default="0")
@click.option("--approval", is_flag=True, help="Wait for a person.")
def defer(delay: str, approval: bool) -> None:
    """When the program exits, defer the task."""
    _request("defer", {"delay": delay, "approval": approval})


@attempt.command()
@click.argument("message")
def fatal(message: str) -> None:
    """When the program exits, fail the task with no retry."""
    _request("fatal", message)
