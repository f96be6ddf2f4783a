"""Links from notifications to the web console."""

from __future__ import annotations

from urllib.parse import urlencode

from rtq._models.fleet import Event
from rtq._monitor import urls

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
        _, parts = urls.split("--web-url", url)
        self._base = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}/"

    def to(self, event: Event) -> str:
        """The page of the event's task, or else the overview."""
        if event.kind in _ABOUT_A_TASK:
            return f"{self._base}task?{urlencode({'id': event.subject})}"
        return self._base
