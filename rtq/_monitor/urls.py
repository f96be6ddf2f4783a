"""Checking the URLs of a webhook, the console and the HTTP API."""

from __future__ import annotations

from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from rtq._core.errors import InvalidInput


def split(flag: str, url: str) -> tuple[str, SplitResult]:
    """An HTTP URL's login, and the URL without it. The error quotes neither: they may be secret."""
    with suppress(ValueError):
        parts = urlsplit(url)
        has_host = (parts.hostname or "").encode("idna") and parts.port != 0
        is_encoded = url.isascii() and url.isprintable() and " " not in url
        if parts.scheme in ("http", "https") and has_host and is_encoded:
            login, _, host = parts.netloc.rpartition("@")
            return login, parts._replace(netloc=host)
    raise InvalidInput(f"{flag} must be an http:// or https:// URL, percent-encoded")


def root_of(flag: str, url: str) -> str:
    """Drops a login or a query, since the link that `rtq web` prints has the token in it."""
    _, parts = split(flag, url)
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}/"
