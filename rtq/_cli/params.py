"""Options that many commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import click

from rtq._api.client import Client
from rtq._core import units
from rtq._models.tasks import State
from rtq._wording import target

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
    with suppress(ValueError):
        parts = urlsplit(f"//{value}" if ":" in value else f"//:{value}")
        if parts.port is not None and not parts.path:
            return parts.hostname or "127.0.0.1", parts.port
    raise units.refuse(flag, "HOST:PORT, such as 127.0.0.1:9464 or [::1]:9464", value)


def _remember(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    """Note --url or --namespace for suggested commands. Either may precede the command's name."""
    root, name = ctx.find_root(), str(param.name)
    value = root.params.get(name) if value is None else value
    root.with_resource(target.given(name, value))
    return value


SECONDS = Checked("duration", lambda flag, value: units.duration_ms(flag, value) / 1000)
NAME = Checked("name", units.name)
RESOURCE = Checked("name", units.resource_name)
LISTEN = Checked("host:port", _listen_address)
STATE = click.Choice([state.value for state in State])


url = click.option(
    "--url",
    metavar="URL",
    callback=_remember,
    help="Redis to use. [default: $RTQ_URL, or redis://127.0.0.1:6379/0]",
)
namespace = click.option(
    "--namespace",
    metavar="NAME",
    callback=_remember,
    help="Which set of queues in that Redis. [default: $RTQ_NAMESPACE, or default]",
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
metrics = click.option(
    "--metrics", type=LISTEN, help="Serve /metrics, /livez, /readyz and /healthz there."
)
run = click.option(
    "--run",
    type=NAME,
    metavar="ID",
    help="A whole run: a task with its subtasks and follow-ups, or a plan.",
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
