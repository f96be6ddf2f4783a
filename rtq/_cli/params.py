"""Options that many commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import click

from rtq._api.client import Client
from rtq._cli import target
from rtq._core import units
from rtq._models.tasks import State

F = TypeVar("F", bound=Callable[..., Any])


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    return lambda function: functools.reduce(
        lambda f, each: each(f), reversed(decorators), function
    )


class Checked(click.ParamType):  # type: ignore[type-arg]
    """A value that one of `units`' functions checks, so its message names the flag."""

    def __init__(self, name: str, check: Callable[[str, Any], object]) -> None:
        self.name = name
        self._check = check

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        flag = max(param.opts, key=len) if param else self.name
        return self._check(flag if flag.startswith("-") else flag.upper(), value)


def _listen_address(flag: str, value: str) -> tuple[str, int]:
    host, _, port = value.rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 65536):
        raise units.refuse(flag, "HOST:PORT, such as 127.0.0.1:9464", value)
    return host.strip("[]") or "127.0.0.1", int(port)


SECONDS = Checked("duration", lambda flag, value: units.duration_ms(flag, value) / 1000)
NAME = Checked("name", units.name)
RESOURCE = Checked("name", units.resource_name)
LISTEN = Checked("host:port", _listen_address)
STATE = click.Choice([state.value for state in State])


url = click.option(
    "--url",
    metavar="URL",
    callback=target.remember,
    help="Redis to use. [default: $RTQ_URL, or redis://127.0.0.1:6379/0]",
)
namespace = click.option(
    "--namespace",
    metavar="NAME",
    callback=target.remember,
    help="[default: $RTQ_NAMESPACE, or default]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
logging = together(
    click.option(
        "--log-level",
        default="info",
        show_default=True,
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    ),
    click.option(
        "--log-format", default="text", show_default=True, type=click.Choice(["text", "json"])
    ),
)
metrics = click.option("--metrics", type=LISTEN, help="Serve /metrics, /healthz and /livez there.")
run = click.option(
    "--run", type=NAME, metavar="ID", help="A whole run, by its first task's id or its plan's."
)
task_or_run = together(click.argument("id", type=NAME, required=False), run)


def require_one(task: object, run: str | None) -> None:
    if bool(task) == bool(run):
        raise click.UsageError("give either a task's ID or --run ID")


def connected(function: Callable[..., object]) -> Callable[..., object]:
    """Take --url and --namespace, and pass a link as the first argument."""

    @functools.wraps(function)
    def command(url: str | None, namespace: str | None, **options: object) -> object:
        return function(Client(url, namespace).link, **options)

    return together(url, namespace)(command)


reporting = together(connected, as_json)
