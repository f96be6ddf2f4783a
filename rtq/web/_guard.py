"""The checks on every request. They are made here so that no page can forget one."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from rtq._core import units
from rtq._core.text import quote
from rtq.web import _assets
from rtq.web._links import LOOPBACK, own_path
from rtq.web._login import HostLogin, TokenLogin
from rtq.web._render import refusal

_READING = ("GET", "HEAD")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_HOST_HEADER = re.compile(r"(?:([\w.-]+)|\[([0-9a-f:.]+)\])(?::\d+)?", re.ASCII)
_HOST_PATTERN = re.compile(r"\*|(\*\.)?[\w.-]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*", re.ASCII)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Hosts:
    """The host names that the console answers to.

    Others are refused, because a stranger's site can point its own name at the console's address.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._patterns = [*LOOPBACK]
        for name in [names] if isinstance(names, str) else names:
            if not (isinstance(name, str) and _HOST_PATTERN.fullmatch(name.lower().strip("[]"))):
                raise units.refuse("a host", "a name with no scheme or port", name)
            self._patterns.append(name.lower().strip("[]"))

    def allow(self, header: str) -> bool:
        match = _HOST_HEADER.fullmatch(header.lower())
        name = match and (match[1] or match[2])
        return any(name and fnmatchcase(name, pattern) for pattern in self._patterns)


def _origin_problem(request: Request) -> str | None:
    """Why a change may have come from another site's page. None if it came from the console's.

    Browsers send Sec-Fetch-Site only over HTTPS and to loopback. Elsewhere, Origin must match Host.
    """
    if site := request.headers.get("sec-fetch-site"):
        return None if site == "same-origin" else f"Its Sec-Fetch-Site header is {quote(site)}."
    origin, host = request.headers.get("origin"), request.headers["host"].lower()
    if not origin:
        return "It has no Origin header."
    scheme, _, authority = origin.partition("://")
    if host in (authority, authority + _DEFAULT_PORTS.get(scheme, "")):
        return None
    return (
        f"Its Origin header is {quote(origin)}, but its Host header is {quote(host)}. A proxy must "
        "pass on the browser's Host, with its port. In nginx: "
        "proxy_set_header Host $host:$server_port;"
    )


def _with_headers(scope: Scope, send: Send) -> Send:
    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in (_HEADERS | scope.get("rtq.headers", {})).items():
                headers.setdefault(name, value)
        await send(message)

    return sending


class Guard:
    def __init__(
        self, pages: ASGIApp, hosts: Hosts, login: HostLogin | TokenLogin, *, read_only: bool
    ) -> None:
        self._pages = pages
        self._hosts = hosts
        self._login = login
        self._read_only = read_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._pages(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        elif isinstance(verdict := await self._admit(Request(scope)), Response):
            await verdict(scope, receive, _with_headers(scope, send))
        else:
            await self._pages({**scope, "rtq.person": verdict}, receive, _with_headers(scope, send))

    async def _admit(self, request: Request) -> str | Response:
        """The person's name if the request may go on, or else the response to send."""
        path, host = own_path(request), request.headers.get("host", "")
        is_reading = request.method in _READING
        if is_reading and path == "/livez":
            return PlainTextResponse("ok\n")
        if not self._hosts.allow(host):
            words = f"The console does not answer to the name {quote(host)} in the Host header."
            fix = "Allow it with --allow-host, or with hosts= in rtq.web.create."
            return PlainTextResponse(f"{words} {fix}\n", 400)
        if is_reading and (asset := _assets.response(path)):
            return asset
        if not is_reading and (problem := _origin_problem(request)):
            words = f"This change does not seem to come from the console's own pages. {problem}"
            return refusal(request, 403, words)
        person = await self._login.identify(request)
        if isinstance(person, str) and self._read_only and not is_reading:
            fix = "Make the change in a console that is not, or with the rtq command."
            return refusal(request, 403, f"This console is read-only. {fix}")
        return person
