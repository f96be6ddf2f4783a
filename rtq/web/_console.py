"""What all of a console's visitors share. Pages run on threads, so it is locked."""

from __future__ import annotations

from functools import cached_property

from rtq._api.app import App
from rtq._store.link import Link

# A page should say that Redis is away rather than wait for it, as the script will ask again.
_TIMEOUT_SECONDS, _PATIENCE_SECONDS = 2.0, 0.3


class Console:
    def __init__(self, app: App, *, read_only: bool) -> None:
        self.read_only = read_only
        self._client = app._client

    @property
    def namespace(self) -> str:
        return self._client.namespace

    @cached_property
    def link(self) -> Link:
        """Its own, so that the host application's calls never wait behind a page's."""
        link = self._client.link.dedicated(_TIMEOUT_SECONDS)
        link.patience = _PATIENCE_SECONDS
        return link
