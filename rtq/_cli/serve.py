"""`rtq serve`."""

from __future__ import annotations

import signal
from contextlib import suppress

import click

from rtq._api.app import App
from rtq._cli import params
from rtq._core import units
from rtq._wording import logs

_SHUTDOWN_SECONDS = 8


def _allow_many_connections() -> None:
    """Each open stream takes a file descriptor, and the usual soft limit is 1,024."""
    import resource

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it does not grant.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@click.command()
@click.option(
    "--listen",
    "address",
    type=params.LISTEN,
    default="127.0.0.1:9466",
    show_default=True,
    help="Where to serve it.",
)
@click.option(
    "--allow-origin",
    "origins",
    metavar="ORIGIN",
    multiple=True,
    help="A site whose pages may call it, such as https://app.example.com; repeatable.",
)
@click.option(
    "--max-body",
    type=params.Checked("size", units.size),
    default="1MiB",
    show_default=True,
    help="The largest request body.",
)
@params.url
@params.namespace
@params.logging
def serve(
    address: tuple[str, int],
    origins: tuple[str, ...],
    max_body: int,
    url: str | None,
    namespace: str | None,
    log_level: str,
    log_format: str,
) -> None:
    """Serve the HTTP API.

    Clients send $RTQ_API_KEY as a bearer token. /openapi.json describes the routes.
    """
    from rtq.http import create  # isort: skip  # First, since it names the extra to install.
    from rtq import _serving

    api = create(App(url, namespace=namespace), origins=origins, max_body=max_body)
    logs.configure(log_level, log_format)
    _allow_many_connections()
    # Once uvicorn has stopped, it raises the signal again. That is then no error.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _serving.listen("the API", *address) as listener:
        logs.log.info("the API is ready at %s", _serving.local_url(listener))
        if address[0] not in ("127.0.0.1", "localhost", "::1"):
            logs.log.warning("this is plain HTTP; beyond this machine, put TLS in front")
        _serving.server(api, _SHUTDOWN_SECONDS).run([listener])
