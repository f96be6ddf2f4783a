"""The two ways to sign in: with the console's token, or through the host application.

Each has `identify`, which returns the person's name, or else the response that turns them away.
"""

from __future__ import annotations

import hashlib
import hmac
import inspect
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq.web._links import LOOPBACK, Links
from rtq.web._render import refusal

_Verdict: TypeAlias = str | Response | None
Authenticate: TypeAlias = Callable[[Request], _Verdict | Awaitable[_Verdict]]

_TOKEN_HOLDER = "console"
_COOKIE_SECONDS = 30 * 86_400
_NOT_SECURE = ".plain"
"""Ends the value of a cookie that lacks `Secure`, since a browser sends back only the value."""


class HostLogin:
    def __init__(self, authenticate: Authenticate) -> None:
        if not callable(authenticate):
            raise units.refuse("authenticate", "a function that takes a request", authenticate)
        self._authenticate = authenticate

    async def identify(self, request: Request) -> str | Response:
        verdict = await run_in_threadpool(self._authenticate, request)
        if inspect.isawaitable(verdict):
            verdict = await verdict
        if not verdict:
            return refusal(request, 403, "You are not signed in, or may not use this console.")
        if not isinstance(verdict, str | Response):
            raise units.refuse("what authenticate returns", "a name, None or a response", verdict)
        return verdict


def _equal(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())


def _cookie_name(request: Request) -> str:
    """Each console has its own, since browsers share cookies among a host's ports and paths."""
    place = request.headers["host"] + Links(request).base
    return f"rtq-{hashlib.sha256(place.encode()).hexdigest()[:8]}"


def _browser_uses_https(request: Request) -> bool:
    """Trusts any sender's headers, since a false one affects only that sender's own cookie."""
    if request.scope["scheme"] == "https":
        return True
    if schemes := request.headers.get("x-forwarded-proto"):
        return schemes.lower().startswith("https")  # With several proxies, the first is outermost.
    if request.headers.get("sec-fetch-site") == "same-origin":  # Such as the form for the token.
        return request.headers.get("referer", "").startswith("https:")
    # No header names the scheme. But browsers send this one only over HTTPS and to loopback.
    return "sec-fetch-site" in request.headers and request.url.hostname not in LOOPBACK


class TokenLogin:
    """The token arrives once, in a link, and is swapped for a cookie."""

    def __init__(self, token: str | None) -> None:
        token = token.strip() if isinstance(token, str) else ""
        if not (token and token.isprintable()):
            raise InvalidInput("the console's token must be printable text, and not blank")
        self._token = token
        self._cookie = hmac.new(token.encode(), b"rtq console", "sha256").hexdigest()

    async def identify(self, request: Request) -> str | Response:
        token = request.query_params.get("token") if request.method == "GET" else None
        cookie = request.cookies.get(_cookie_name(request), "")
        has_cookie = _equal(cookie.removesuffix(_NOT_SECURE), self._cookie)
        if token is None and has_cookie:
            # A link's request may not tell the scheme, but a request from one of the pages does.
            if cookie.endswith(_NOT_SECURE) and _browser_uses_https(request):
                renewed = self._swap_for_cookie(request).headers["set-cookie"]
                request.scope["rtq.headers"] = {"Set-Cookie": renewed}
            return _TOKEN_HOLDER
        if token is not None and (has_cookie or _equal(token.strip(), self._token)):
            return self._swap_for_cookie(request)
        words = "That is not this console's token." if token else "This console needs its token."
        return refusal(request, 401, words, asks_for_token=True)

    def _swap_for_cookie(self, request: Request) -> Response:
        links, is_secure = Links(request), _browser_uses_https(request)
        response = RedirectResponse(links.here(token=None), 303)
        response.set_cookie(
            _cookie_name(request),
            self._cookie if is_secure else self._cookie + _NOT_SECURE,
            max_age=_COOKIE_SECONDS,
            path=links.base or "/",
            secure=is_secure,
            httponly=True,
            samesite="lax",  # With "strict", a link in a notification would arrive without it.
        )
        return response
