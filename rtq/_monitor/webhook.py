"""Posting to a webhook. Its URL is a secret, so only its host is ever shown."""

from __future__ import annotations

import asyncio
import base64
import hashlib
import http.client
import re
import threading
import urllib.error
import urllib.request
from concurrent.futures import Future
from urllib.parse import unquote

from rtq._codec.values import to_json
from rtq._http_errors.retry_after import retry_after_ms
from rtq._monitor import signing, urls

_SILENCE_SECONDS, _TIMEOUT_SECONDS = 5, 20
_MAX_WAIT_SECONDS = 600
_DISCORD = re.compile(
    r"^(https://(?:\w+\.)?discord(?:app)?\.com/api/(?:v\d+/)?webhooks/\d+/[\w-]+)/?(?=\?|$)"
)


class Undelivered(Exception):
    def __init__(self, why: str, *, worth_retrying: bool = True, wait_seconds: float = 0) -> None:
        super().__init__(why)
        self.worth_retrying = worth_retrying
        self.wait_seconds = wait_seconds
        """How long the receiver asked to be left alone."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow with a GET, and report success for a message that nobody got."""

    def redirect_request(self, *args: object, **kwargs: object) -> None:
        return None


class Webhook:
    def __init__(self, url: str) -> None:
        login, parts = urls.split("--webhook", url)
        self.host = parts.netloc
        self.digest = hashlib.sha256(url.encode()).hexdigest()[:32]
        # Discord accepts Slack's format only with /slack added to the URL that it hands out.
        self._url = _DISCORD.sub(r"\1/slack", parts.geturl())
        self._headers = {"Content-Type": "application/json", "User-Agent": "rtq"}
        self._secrets = signing.secrets()
        if login:
            self._headers["Authorization"] = (
                "Basic " + base64.b64encode(unquote(login).encode()).decode()
            )

    async def post(self, body: object) -> None:
        outcome = Future[None]()
        outcome.set_running_or_notify_cancel()

        def send() -> None:
            try:
                self._send(body)
                outcome.set_result(None)
            except Undelivered as error:
                outcome.set_exception(error)

        # A daemon thread, since urllib cannot abandon a receiver that answers byte by byte.
        threading.Thread(target=send, daemon=True).start()
        try:
            await asyncio.wait_for(asyncio.wrap_future(outcome), _TIMEOUT_SECONDS)
        except TimeoutError:
            raise Undelivered("it did not finish its answer") from None

    def _send(self, body: object) -> None:
        data = to_json(body).encode()
        headers = self._headers | signing.headers(self._secrets, data)
        request = urllib.request.Request(self._url, data, headers)
        opener = urllib.request.build_opener(_NoRedirects)
        try:
            opener.open(request, timeout=_SILENCE_SECONDS).close()
        except urllib.error.HTTPError as error:
            error.close()
            again = error.code >= 500 or error.code in (408, 429)
            asked_seconds = retry_after_ms(error.headers["Retry-After"]) / 1000
            raise Undelivered(
                f"it answered {error.code}",
                worth_retrying=again,
                wait_seconds=min(asked_seconds, _MAX_WAIT_SECONDS),
            ) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            raise Undelivered(getattr(cause, "strerror", None) or type(cause).__name__) from None
