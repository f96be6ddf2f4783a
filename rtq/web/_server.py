"""Serving the console by itself, for `rtq web`, `rtq dev --web` and `rtq demo --web`."""

from __future__ import annotations

import os
import secrets
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import urlencode

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from rtq._api.app import App
from rtq._core.errors import InvalidInput
from rtq.web import create
from rtq.web._routes import has_route

_EVERY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_SHUTDOWN_SECONDS = 2


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        cause = os.strerror(error.errno) if type(error) is OSError and error.errno else error
        raise InvalidInput(
            f"the console cannot listen on {host}:{port}: {cause}; choose another address"
        ) from None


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
    """Serve on a thread, and yield the link that lets a person in."""
    with listener:
        host, port = listener.getsockname()[:2]
        host = _EVERY_INTERFACE.get(host, host)
        token = os.environ.get("RTQ_WEB_TOKEN") or secrets.token_urlsafe(24)
        config = uvicorn.Config(
            _under(root_path, create(app, token=token, hosts=[host, *hosts], read_only=read_only)),
            access_log=False,  # It would record the token.
            log_config=None,
            log_level="warning",
            server_header=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            ws="none",
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            yield f"http://{authority}{root_path}/?{urlencode({'token': token})}"
        finally:
            server.should_exit = True
            thread.join(2 * _SHUTDOWN_SECONDS)
