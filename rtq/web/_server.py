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

from rtq._api.app import App
from rtq._core.errors import InvalidInput
from rtq.web import create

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


@contextmanager
def serve(
    app: App, listener: socket.socket, *, hosts: Iterable[str] = (), read_only: bool = False
) -> Iterator[str]:
    """Serve on a thread, and yield the link that lets a person in."""
    with listener:
        host, port = listener.getsockname()[:2]
        host = _EVERY_INTERFACE.get(host, host)
        token = os.environ.get("RTQ_WEB_TOKEN") or secrets.token_urlsafe(24)
        config = uvicorn.Config(
            create(app, token=token, hosts=[host, *hosts], read_only=read_only),
            access_log=False,  # It would have the token.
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
            yield f"http://{authority}/?{urlencode({'token': token})}"
        finally:
            server.should_exit = True
            thread.join(2 * _SHUTDOWN_SECONDS)
