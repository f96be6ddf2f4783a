"""One connection to one server, for threads and event loops alike.

hiredis packs the commands and parses the replies. An error reply is a value, `hiredis.ReplyError`.
"""

from __future__ import annotations

import os
import socket
import ssl
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import hiredis

from rtq._connections import faults, tls
from rtq._connections.address import Address, Node
from rtq._connections.login import Login
from rtq._connections.ops import Argument

Command: TypeAlias = tuple[Argument, ...]

WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

pack: Callable[[Any], bytes] = hiredis.pack_command

_CONNECT_SECONDS = 3.0
# The system's default of two hours is far longer than a NAT remembers an idle connection.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}

_open_sockets: set[socket.socket] = set()


def _close_inherited() -> None:
    """Close the sockets that a forked child inherits, or they would stay open after the parent has
    closed them."""
    while _open_sockets:
        _open_sockets.pop().close()


os.register_at_fork(after_in_child=_close_inherited)


class Connection:
    """Logs in as it is made, and is closed when it is dropped. It belongs to no event loop."""

    # At exit, Python may clear this module's globals before it drops the last connection.
    _forget = _open_sockets.discard

    def __init__(
        self,
        address: Address,
        node: Node,
        login: Login,
        timeout: float,
        db: int = 0,
        name: str = "",
    ) -> None:
        self.node = node
        self.idle_since = 0.0
        self._reader = hiredis.Reader()
        self._unsent = bytearray()
        self._replies: list[Any] = []
        # Fetch the credentials before connecting. A provider may be slow, and a server may hang up
        # on a client that is slow to log in.
        credentials = login.credentials()
        connect_timeout = address.connect_timeout or min(timeout, _CONNECT_SECONDS)
        self._socket = _dial(address, node, connect_timeout)
        _open_sockets.add(self._socket)
        try:
            if credentials:
                (reply,) = self.ask([("AUTH", *credentials)], timeout)
                if isinstance(reply, Exception):
                    raise faults.login_failure(reply, credentials[-1])
            if db:
                faults.checked(*self.ask([("SELECT", db)], timeout))
            if name:
                faults.checked(*self.ask([("CLIENT", "SETNAME", name)], timeout))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if hasattr(self, "_socket"):  # It is missing if connecting failed.
            self._forget(self._socket)
            self._socket.close()

    __del__ = close

    def fileno(self) -> int:
        return self._socket.fileno()

    def set_timeout(self, seconds: float) -> None:
        """A longer silence raises `TimeoutError`. With 0, any wait raises `WOULD_BLOCK`."""
        self._socket.settimeout(seconds)

    def ask(self, commands: Sequence[Command], timeout: float) -> list[Any]:
        self.set_timeout(timeout)
        self.write(b"".join(map(pack, commands)))
        return self.read(len(commands))

    def receive(self, timeout: float) -> Any:
        """The next message of a subscription, or None if none comes in time."""
        self.set_timeout(timeout)
        with suppress(TimeoutError):
            return self.read(1)[0]
        return None

    def write(self, data: bytes = b"") -> None:
        """After `WOULD_BLOCK`, call it again with no data."""
        self._unsent += data
        while self._unsent:
            del self._unsent[: self._socket.send(self._unsent)]

    def read(self, count: int) -> list[Any]:
        """After `WOULD_BLOCK`, call it again with the same count."""
        while len(self._replies) < count:
            if (reply := self._reader.gets()) is not False:
                self._replies.append(reply)
            elif data := self._socket.recv(65536):
                self._reader.feed(data)
            else:
                raise ConnectionResetError("the server closed the connection")
        replies, self._replies = self._replies, []
        return replies


def _dial(address: Address, node: Node, timeout: float) -> socket.socket:
    if address.kind == "unix":
        return _dial_unix(address.path, timeout)
    dial_tcp = partial(_dial_tcp, node, timeout, keepalive=address.keepalive)
    return tls.dial(address.tls, address, node, dial_tcp) if address.tls else dial_tcp()


def _dial_unix(path: str, timeout: float) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(timeout)
        sock.connect(path)
    except BaseException:
        sock.close()
        raise
    return sock


def _dial_tcp(node: Node, timeout: float, *, keepalive: bool) -> socket.socket:
    try:
        sock = socket.create_connection(node, timeout)
    except TimeoutError:
        raise faults.NoConnection from None
    with suppress(OSError):  # Not every system has every option.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, keepalive)
        for option, value in _KEEPALIVE.items():
            if hasattr(socket, option):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock
