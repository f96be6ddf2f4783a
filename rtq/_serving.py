"""Running an ASGI app on uvicorn, for the console and the HTTP API."""

from __future__ import annotations

import os
import socket

import uvicorn
from starlette.types import ASGIApp

from rtq._core.errors import InvalidInput

_EVERY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(what: str, host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        cause = os.strerror(error.errno) if type(error) is OSError and error.errno else error
        raise InvalidInput(
            f"{what} cannot listen on {host}:{port}: {cause}; choose another address"
        ) from None
    # Connections inherit this. Without it, a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def local_host(listener: socket.socket) -> str:
    """An address at which this machine reaches the listener."""
    host: str = listener.getsockname()[0]
    return _EVERY_INTERFACE.get(host, host)


def local_url(listener: socket.socket) -> str:
    host, port = local_host(listener), listener.getsockname()[1]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server(app: ASGIApp, shutdown_seconds: int) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        access_log=False,  # It would record tokens.
        log_config=None,
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=shutdown_seconds,
        ws="none",
    )
    return uvicorn.Server(config)
