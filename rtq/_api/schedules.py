"""`app.schedules`: schedules that are made at run time."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import Any

from rtq._api import current
from rtq._api.actor import actor
from rtq._api.client import Client
from rtq._calls.calls import Call
from rtq._connections.ops import Op
from rtq._core.units import Duration
from rtq._declarations.schedules import Schedule
from rtq._models.schedules import ScheduleInfo
from rtq._store import schedules as store


class Schedules:
    """A namespace's schedules. Those that apps declare in code can also be read and paused here.

    `get`, `pause` and `resume` raise `ScheduleNotFound` for an unknown name.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    def put(
        self,
        name: str,
        call: Call[Any],
        *,
        cron: str | None = None,
        timezone: str | None = None,
        every: Duration | None = None,
        overlap: bool = False,
    ) -> ScheduleInfo:
        """Make or replace a schedule, which stays until it is deleted. See `App.schedule`.

        Raises `InvalidInput` for a bad timetable, and `InvalidState` if an app's code declares
        the name. A schedule that is replaced stays paused, if it was.
        """
        schedule = Schedule.checked(name, call, cron, timezone, every, overlap)
        return self._client.link.run(self._put(schedule))

    async def aput(
        self,
        name: str,
        call: Call[Any],
        *,
        cron: str | None = None,
        timezone: str | None = None,
        every: Duration | None = None,
        overlap: bool = False,
    ) -> ScheduleInfo:
        schedule = Schedule.checked(name, call, cron, timezone, every, overlap)
        return await self._client.link.arun(self._put(schedule))

    def _put(self, schedule: Schedule) -> Op[ScheduleInfo]:
        if schedule.name in self._client.registry.schedules:
            raise store.in_code(schedule.name)
        call, execution = schedule.call, current.find()
        if execution and execution.tenant and "tenant" not in call._template.options:
            template = call._template.replacing({"tenant": execution.tenant})
            schedule = replace(schedule, call=Call(template, call._payload))
        return store.put(schedule)

    def get(self, name: str) -> ScheduleInfo:
        return self._client.link.run(store.get(name))

    async def aget(self, name: str) -> ScheduleInfo:
        return await self._client.link.arun(store.get(name))

    def list(
        self, *, search: str | None = None, tenant: str | None = None
    ) -> Iterator[ScheduleInfo]:
        """The schedules that match, in order of id, read a page at a time.

        `search` is part of an id, a handler's name or a tenant, in any case.
        """
        last: str | None = ""
        while last is not None:
            found, last = self._client.link.run(store.page(last, search=search, tenant=tenant))
            yield from found

    async def alist(
        self, *, search: str | None = None, tenant: str | None = None
    ) -> AsyncIterator[ScheduleInfo]:
        link = self._client.link
        last: str | None = ""
        while last is not None:
            found, last = await link.arun(store.page(last, search=search, tenant=tenant))
            for each in found:
                yield each

    def pause(self, name: str) -> None:
        """Fire no more ticks. Tasks that the schedule has made go on."""
        self._client.link.run(store.change(name, "pause", actor()))

    async def apause(self, name: str) -> None:
        await self._client.link.arun(store.change(name, "pause", actor()))

    def resume(self, name: str) -> None:
        """Go on from the next tick. Those that passed during the pause are not made up for."""
        self._client.link.run(store.change(name, "resume", actor()))

    async def aresume(self, name: str) -> None:
        await self._client.link.arun(store.change(name, "resume", actor()))

    def delete(self, name: str) -> bool:
        """Returns whether there was such a schedule. Tasks that it has made go on."""
        return self._client.link.run(store.change(name, "delete", actor()))

    async def adelete(self, name: str) -> bool:
        return await self._client.link.arun(store.change(name, "delete", actor()))
