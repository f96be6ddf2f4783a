"""Links from notifications to the web console."""

from __future__ import annotations

from urllib.parse import urlencode, urlsplit

from rtq._core.errors import InvalidInput
from rtq._models.fleet import Event

_ABOUT_A_TASK = {
    "task_failed",
    "dependants_failed",
    "task_orphaned",
    "approval_needed",
    "signals_unread",
}


class ConsoleLinks:
    def __init__(self, url: str) -> None:
        """A login or a query is dropped: the link that `rtq web` prints has the token in it."""
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not (is_valid and url.isascii() and url.isprintable() and " " not in url):
            raise InvalidInput("--web-url must be an http:// or https:// URL, percent-encoded")
        self._base = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/"

    def to(self, event: Event) -> str:
        """Its task's page, or the overview, which has holds, breakers and missing workers."""
        if event.kind in _ABOUT_A_TASK:
            return f"{self._base}task?{urlencode({'id': event.subject})}"
        return self._base
