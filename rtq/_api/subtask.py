"""What `ctx.spawn` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from rtq._api import current
from rtq._api.task import Task
from rtq._core.units import Duration
from rtq._replay import waits

if TYPE_CHECKING:
    from rtq._api.context import Context

R_co = TypeVar("R_co", covariant=True)


class Subtask(Task[R_co]):
    """In its spawner's handler, `result` is a durable wait."""

    __slots__ = ("_handler", "_spawner")

    def __init__(self, spawner: Context, id: str, handler: str) -> None:
        super().__init__(spawner._host.client, id)
        self._spawner, self._handler = spawner, handler

    def result(self, timeout: Duration | None = None) -> R_co:
        if not self._is_in_spawner():
            return super().result(timeout)
        return self._rebuild(self._spawner._run(waits.result, self.id, timeout))

    async def aresult(self, timeout: Duration | None = None) -> R_co:
        if not self._is_in_spawner():
            return await super().aresult(timeout)
        return self._rebuild(await self._spawner._arun(waits.result, self.id, timeout))

    def _rebuild(self, stored: object) -> R_co:
        result: R_co = self._client.registry.rebuild_result(self._handler, stored)
        return result

    def _is_in_spawner(self) -> bool:
        return not self._spawner._over and current.find() in (self._spawner, None)
