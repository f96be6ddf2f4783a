"""Posting to a webhook. Its URL is a secret, so only its host is ever shown."""

from __future__ import annotations

import base64
import hashlib
import http.client
import urllib.error
import urllib.request
from urllib.parse import unquote, urlsplit

from rtq._core.errors import InvalidInput
from rtq._core.values import to_json

_TIMEOUT_SECONDS = 5


class Undelivered(Exception):
    def __init__(self, why: str, *, worth_retrying: bool = True) -> None:
        super().__init__(why)
        self.worth_retrying = worth_retrying


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow with a GET, and report success for a message that nobody got."""

    def redirect_request(self, *args: object, **kwargs: object) -> None:
        return None


class Webhook:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not (valid and url.isascii() and url.isprintable() and " " not in url):
            raise InvalidInput("--webhook must be an http:// or https:// URL, percent-encoded")
        login, _, self.host = parts.netloc.rpartition("@")
        self.digest = hashlib.sha256(url.encode()).hexdigest()[:32]
        self._url = parts._replace(netloc=self.host).geturl()
        self._headers = {"Content-Type": "application/json", "User-Agent": "rtq"}
        if login:
            self._headers["Authorization"] = (
                "Basic " + base64.b64encode(unquote(login).encode()).decode()
            )

    def post(self, body: object) -> None:
        request = urllib.request.Request(self._url, to_json(body).encode(), self._headers)
        try:
            urllib.request.build_opener(_NoRedirects).open(
                request, timeout=_TIMEOUT_SECONDS
            ).close()
        except urllib.error.HTTPError as error:
            error.close()
            again = error.code >= 500 or error.code in (408, 429)
            raise Undelivered(f"it answered {error.code}", worth_retrying=again) from None
        except (OSError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            raise Undelivered(getattr(cause, "strerror", None) or type(cause).__name__) from None
