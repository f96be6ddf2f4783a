"""`rtq web`, and the console that `rtq dev --web` and `rtq demo --web` serve."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from rtq._api.app import App
from rtq._cli import params
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._wording import logs

_HOST, _PORT = "127.0.0.1", 9465


def _root_path(flag: str, value: str) -> str:
    """Both "rtq" and "/rtq/" give "/rtq", and "/" gives ""."""
    path = f"/{value.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", path, re.ASCII):
        raise units.refuse(flag, "a path of letters, digits and .-_~, such as /ops/rtq", value)
    return path


@contextmanager
def local_console(url: str, namespace: str | None) -> Iterator[str]:
    """Serve a console on loopback, and yield its link. If its port is in use, take a free one."""
    from rtq.web._server import listen, serve

    try:
        listener = listen(_HOST, _PORT)
    except InvalidInput:
        listener = listen(_HOST, 0)
    with serve(App(url, namespace=namespace), listener) as link:
        yield link


@click.command()
@click.option(
    "--listen",
    "address",
    type=params.LISTEN,
    default=f"{_HOST}:{_PORT}",
    show_default=True,
    help="Where to serve it.",
)
@click.option(
    "--allow-host",
    "hosts",
    metavar="NAME",
    multiple=True,
    help="Another name by which people reach it; repeatable.",
)
@click.option(
    "--root-path",
    type=params.Checked("path", _root_path),
    default="/",
    help="The prefix under which a proxy serves it, such as /rtq.",
)
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@params.url
@params.namespace
def web(
    address: tuple[str, int],
    hosts: tuple[str, ...],
    root_path: str,
    read_only: bool,
    url: str | None,
    namespace: str | None,
) -> None:
    """Serve the web console.

    People sign in with $RTQ_WEB_TOKEN. Without that, the printed link carries a random token.
    """
    from rtq.web._server import listen, serve

    app = App(url, namespace=namespace)
    logs.configure("warning", "text")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    listener, hosts = listen(*address), (address[0], *hosts)
    with (
        suppress(KeyboardInterrupt),
        serve(app, listener, hosts=hosts, read_only=read_only, root_path=root_path) as link,
    ):
        click.echo(link)
        if address[0] not in (_HOST, "localhost", "::1"):
            click.echo("This is plain HTTP. Beyond this machine, put TLS in front.", err=True)
        signal.pause()
