"""What an app shares with its handlers and tasks: its link to Redis, and its declarations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rtq._api import current
from rtq._api.registry import Registry
from rtq._calls.calls import Call
from rtq._codec.vault import Vault
from rtq._connections import address
from rtq._connections.ops import Op
from rtq._core import units
from rtq._store import enqueue

if TYPE_CHECKING:
    from rtq._connections.link import Link


class Client:
    def __init__(self, url: str | None, namespace: str | None, vault: Vault | None = None) -> None:
        self.registry = Registry()
        self.vault = vault or Vault.of()
        self.point_at(
            address.default_url() if url is None else url,
            address.default_namespace() if namespace is None else namespace,
        )

    def point_at(self, url: str, namespace: str) -> None:
        self.address = address.parse(url)
        self.url, self.namespace = url, units.namespace(namespace)
        vars(self).pop("link", None)

    @cached_property
    def link(self) -> Link:
        # Imported late, since it is slow to import and runners and `--help` never need it.
        from rtq._connections.link import Link

        return Link(self.address, self.namespace, vault=self.vault)

    def enqueue(self, calls: Sequence[Call[Any]]) -> Op[list[str]]:
        if execution := current.find():
            from rtq._api import outgoing  # Only handlers need it, and it imports asyncio.

            return (yield from outgoing.enqueue(execution, self, calls))
        hooks = self.registry.hooks
        if not (hooks.on_enqueue or hooks.around_send):  # `sending` would copy every call.
            return (yield from enqueue.enqueue(calls))
        with hooks.sending(calls) as final:
            return (yield from enqueue.enqueue(final))
