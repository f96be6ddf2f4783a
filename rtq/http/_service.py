"""What all of an API's requests share."""

from __future__ import annotations

from functools import cached_property
from typing import TypeVar

from rtq._api.app import App
from rtq._connections.link import Link
from rtq._connections.ops import Op
from rtq.http._permits import ApiKeys

T = TypeVar("T")

# A client should get a 503 soon, and can then send its request again.
_TIMEOUT_SECONDS, _PATIENCE_SECONDS = 3.0, 0.5


class Service:
    """It has nothing to start or stop, since the lifespan of a mounted app never runs."""

    def __init__(self, app: App, max_body: int) -> None:
        self.keys = ApiKeys()
        self.client = app._client
        self.max_body = max_body
        self._links: tuple[Link, Link] | None = None

    @property
    def link(self) -> Link:
        """The API's own link, so that the host app's calls never wait behind a stream's."""
        apps = self.client.link  # A sandbox replaces it.
        if not (self._links and self._links[0] is apps):
            self._links = apps, apps.dedicated(_TIMEOUT_SECONDS)
            self._links[1].patience = _PATIENCE_SECONDS
        return self._links[1]

    async def run(self, op: Op[T]) -> T:
        return await self.link.arun(op)

    @cached_property
    def own_publications(self) -> dict[str, bytes]:
        """A mounted app's handlers, so that they can be called before any worker has started."""
        return {name: each.publication for name, each in self.client.registry.handlers.items()}
