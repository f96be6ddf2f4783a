"""A handle on one resource's circuit breaker."""

from __future__ import annotations

from rtq._api.actor import actor
from rtq._api.client import Client
from rtq._core import units
from rtq._store import actions, fleet


class Breaker:
    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self.name = units.resource_name("a breaker's name", name)

    def __repr__(self) -> str:
        return f"<Breaker {self.name}>"

    @property
    def state(self) -> str:
        """One of "closed", "open" and "probing", read from Redis each time."""
        return self._client.link.run(fleet.breakers([self.name]))[0].state

    async def astate(self) -> str:
        return (await self._client.link.arun(fleet.breakers([self.name])))[0].state

    def open(self, duration: units.Duration) -> None:
        """Hold back every task that needs the resource. After `duration`, one task probes it."""
        self._client.link.run(actions.open_breaker(self.name, duration, actor()))

    async def aopen(self, duration: units.Duration) -> None:
        await self._client.link.arun(actions.open_breaker(self.name, duration, actor()))

    def reset(self) -> None:
        """Close the breaker now, and forget its counts and its cooldown."""
        self._client.link.run(actions.reset_breaker(self.name, actor()))

    async def areset(self) -> None:
        await self._client.link.arun(actions.reset_breaker(self.name, actor()))
