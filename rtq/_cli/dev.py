"""`rtq dev`: a private Redis and a worker, for one's own machine."""

from __future__ import annotations

import importlib
import os
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from rtq._api.client import Client
from rtq._cli import params
from rtq._cli.run import work, worker_options
from rtq._connections import address
from rtq._core import extras
from rtq._operator.fleet import config

_PRINT_NAMESPACE = (
    "import os, sys; from rtq._runner.loader import load_app; "
    "print('\\n' + load_app(sys.argv[1]).namespace, flush=True); os._exit(0)"
)


def _namespace_of(app: str | None, url: str) -> str | None:
    """The app's own namespace. A child reads it, since a worker never imports the app's code.

    This is None if the app is broken. The worker will then say what is wrong.
    """
    if not app:
        return None
    asked = subprocess.run(
        [sys.executable, "-P", "-c", _PRINT_NAMESPACE, app],
        env=os.environ | {"RTQ_URL": url},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    return asked.stdout.split()[-1].decode() if asked.returncode == 0 else None


def _exports(url: str, namespace: str | None) -> str:
    """The variables that another shell needs to reach this queue."""
    exports = [] if url == address.default_url() else [f"RTQ_URL={url}"]
    if namespace and namespace != address.default_namespace():
        exports.append(f"RTQ_NAMESPACE={namespace}")
    return shlex.join(exports)


def _use_folder_for_blobs(url: str, folder: Path) -> str | None:
    """Returns the store's URL, unless the user has named another or lacks the extra."""
    if "RTQ_BLOBS" in os.environ or not extras.is_installed("obstore"):
        return None
    blobs = os.environ["RTQ_BLOBS"] = (folder.resolve() / "blobs").as_uri()
    with closing(Client(url, None).link) as link:
        link.run(config.announce_dev_blobs(blobs))
    return blobs


@click.command()
@worker_options
@click.option("--reload", is_flag=True, help="Restart the worker when a Python file changes.")
@click.option("--web", is_flag=True, help="Also serve the web console.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=".rtq",
    show_default=True,
    help="Where the server and the blobs keep their data.",
)
@click.option(
    "--url", metavar="URL", help="Where on loopback to listen. [default: port 6379, or a free one]"
)
@params.namespace
def dev(folder: Path, url: str | None, web: bool, **settings: Any) -> None:
    """Run a private local Redis, and a worker for your app.

    Tasks survive a restart. The server's URL is printed on stdout.
    """
    from rtq._cli import output
    from rtq._cli.local_server import local_server
    from rtq._cli.web import local_console

    if settings["reload"]:
        if not settings["app"]:
            raise click.UsageError("--reload needs an app, as in `rtq dev tasks:app --reload`")
        extras.require("reload", "watchfiles")
    if web:
        importlib.import_module("rtq.web")  # Before anything starts, in case the extra is missing.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with local_server(url, folder) as server, ExitStack() as stack:
            click.echo(server.url)
            output.show(server.description, stderr=True)
            if blobs := _use_folder_for_blobs(server.url, folder):
                words = (
                    f"Large values go to {blobs}. Only a second worker needs that as $RTQ_BLOBS."
                )
                output.show(words, stderr=True)
            if exports := _exports(server.url, settings["namespace"]):
                output.show(output.next_step(f"export {exports}"), stderr=True)
            if web:
                namespace = settings["namespace"] or _namespace_of(settings["app"], server.url)
                link = stack.enter_context(local_console(server.url, namespace))
                output.show(f"The console is at {link}", stderr=True)
            if settings["app"] or settings["allow_commands"]:
                work(url=server.url, **settings)
            else:
                output.show(
                    "No app was named, so there is no worker. Ctrl-C stops the server.", stderr=True
                )
                server.wait()
    except KeyboardInterrupt:
        pass
