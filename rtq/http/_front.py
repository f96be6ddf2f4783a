"""What happens to every request before it is routed."""

from __future__ import annotations

import logging
import re
from urllib.parse import unquote

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_TOKEN = re.compile(r"(?<=[?&]token=)[^&\s]+")


def _path_to_route(scope: Scope) -> str:
    """The path, with each % and each / within a segment still escaped. A server unescapes them, and
    the router would then take an id such as "plan/fetch" for two segments."""
    raw = (scope.get("raw_path") or b"").decode("latin-1").partition("?")[0]
    segments = [*map(unquote, raw.split("/"))]
    if "/".join(segments) != scope["path"]:  # Something in front has rewritten the path.
        segments = scope["path"].split("/")
    return "/".join(each.replace("%", "%25").replace("/", "%2F") for each in segments)


class Front:
    def __init__(self, api: ASGIApp) -> None:
        self._api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "http":
            scope = {**scope, "path": _path_to_route(scope)}
        await self._api(scope, receive, with_headers)


def _hide_tokens(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(
            _TOKEN.sub("***", each) if isinstance(each, str) else each for each in record.args
        )
    return True


def hide_tokens_from_uvicorn() -> None:
    """The app in which the API is mounted may have uvicorn log each request's URL."""
    logging.getLogger("uvicorn.access").addFilter(_hide_tokens)
