"""`rtq web`, and the console that `rtq dev --web` and `rtq demo --web` serve."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from rtq._api.app import App
from rtq._cli import params
from rtq._core.errors import InvalidInput
from rtq._wording import logs

_HOST, _PORT = "127.0.0.1", 9465


@contextmanager
def local_console(url: str, namespace: str | None) -> Iterator[str]:
    """Yields its link. Like the private Redis, it takes a free port if its own is in use."""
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
@click.option("--read-only", is_flag=True, help="Refuse every change.")
@params.url
@params.namespace
def web(
    address: tuple[str, int],
    hosts: tuple[str, ...],
    read_only: bool,
    url: str | None,
    namespace: str | None,
) -> None:
    """Serve the web console.

    The link that it prints carries the token, which is $RTQ_WEB_TOKEN, or random.
    """
    from rtq.web._server import listen, serve

    app = App(url, namespace=namespace)
    logs.configure("warning", "text")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        serve(app, listen(*address), hosts=[address[0], *hosts], read_only=read_only) as link,
    ):
        click.echo(link)
        if address[0] not in (_HOST, "localhost", "::1"):
            click.echo("This is plain HTTP. Beyond this machine, put TLS in front.", err=True)
        signal.pause()
