"""Serving the console by itself, for `rtq web`, `rtq dev --web` and `rtq demo --web`."""

from __future__ import annotations

import os
import secrets
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from starlette.types import ASGIApp, Receive, Scope, Send

from rtq import _serving
from rtq._api.app import App
from rtq.web import create
from rtq.web._routes import has_route

_SHUTDOWN_SECONDS = 2


def listen(host: str, port: int) -> socket.socket:
    return _serving.listen("the console", host, port)


def _under(root_path: str, console: ASGIApp) -> ASGIApp:
    """Serve the console under a prefix, whether or not a proxy strips that from each request.

    uvicorn's own `root_path` works only if the proxy does.
    """

    async def prefixed(scope: Scope, receive: Receive, send: Send) -> None:
        # A stripped path may still begin like the prefix, as /queue/pause does under /queue.
        if scope["type"] == "http" and has_route(scope["method"], scope["path"]):
            scope = {**scope, "path": root_path + scope["path"]}
        await console({**scope, "root_path": root_path}, receive, send)

    return prefixed


@contextmanager
def serve(
    app: App,
    listener: socket.socket,
    *,
    hosts: Iterable[str] = (),
    read_only: bool = False,
    root_path: str = "",
) -> Iterator[str]:
    """Serve on a thread, and yield the console's link.

    The link carries a random token, since nobody could sign in otherwise. It never carries
    $RTQ_WEB_TOKEN, a lasting secret that would end up in a container's log.
    """
    with listener:
        chosen = os.environ.get("RTQ_WEB_TOKEN")
        token = chosen or secrets.token_urlsafe(24)
        hosts = [_serving.local_host(listener), *hosts]
        console = create(app, token=token, hosts=hosts, read_only=read_only)
        server = _serving.server(_under(root_path, console), _SHUTDOWN_SECONDS)
        link = f"{_serving.local_url(listener)}{root_path}/" + ("" if chosen else f"?token={token}")
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield link
        finally:
            server.should_exit = True
            thread.join(2 * _SHUTDOWN_SECONDS)
