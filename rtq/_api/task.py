"""A handle on one task."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, TypeVar

from rtq._api.client import Client
from rtq._api.context import refuse_inside_handler, refuse_to_block_the_loop
from rtq._core import units
from rtq._core.models import TaskInfo
from rtq._core.text import no_attribute
from rtq._store import actions, tasks
from rtq._store.ops import Op

R_co = TypeVar("R_co", covariant=True)

_INSTEAD = {
    **dict.fromkeys(["get", "wait"], ".result()"),
    **dict.fromkeys(["state", "status"], ".info().state"),
    "revoke": ".cancel()",
}


class Task(Generic[R_co]):
    """A task, by its id. Every call raises `TaskNotFound` if no such task is stored."""

    __slots__ = ("_client", "_id")

    def __init__(self, client: Client, id: str) -> None:
        self._client = client
        self._id = id

    @property
    def id(self) -> str:
        return self._id

    def __repr__(self) -> str:
        return f"<Task {self._id}>"

    if not TYPE_CHECKING:  # Or type checkers would accept any name.

        def __getattr__(self, name: str) -> Any:
            raise no_attribute(self, name, _INSTEAD)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and (other._client, other._id) == (self._client, self._id)

    def __hash__(self) -> int:
        return hash(self._id)

    def info(self) -> TaskInfo:
        """The task as it is now."""
        return self._client.link.run(tasks.info(self._id))

    async def ainfo(self) -> TaskInfo:
        return await self._client.link.arun(tasks.info(self._id))

    def result(self, timeout: units.Duration | None = None) -> R_co:
        """Wait for the task to finish, by default for as long as it takes, and return its result.

        Raises `TaskFailed`, `TaskCancelled` or the built-in `TimeoutError`.
        """
        if timeout is None:
            refuse_to_block_the_loop()
        return self._client.link.run(self._result(timeout))

    async def aresult(self, timeout: units.Duration | None = None) -> R_co:
        return await self._client.link.arun(self._result(timeout))

    def cancel(self) -> bool:
        """Cancel the task and stop its attempt. Returns False if it had completed or failed."""
        return self._client.link.run(actions.cancel_one(self._id))

    async def acancel(self) -> bool:
        return await self._client.link.arun(actions.cancel_one(self._id))

    def retry(self, note: str | None = None, *, budget: units.Amount | None = None) -> None:
        """Give a failed or cancelled task a new allowance, and revive what failed because of it.

        The next attempt finds `note` in its handoff. `budget` replaces the budget that was passed.
        Raises `InvalidState` in any other state, and inside a handler.
        """
        self._client.link.run(self._retry(note, budget))

    async def aretry(self, note: str | None = None, *, budget: units.Amount | None = None) -> None:
        await self._client.link.arun(self._retry(note, budget))

    def approve(self, note: str | None = None) -> None:
        """Let the task run. Raises `InvalidState` if it needs no approval, and inside a handler."""
        self._client.link.run(self._approve(note))

    async def aapprove(self, note: str | None = None) -> None:
        await self._client.link.arun(self._approve(note))

    def _result(self, timeout: units.Duration | None) -> Op[R_co]:
        seconds = None if timeout is None else units.signed_duration_ms("timeout", timeout) / 1000
        result: Op[Any] = tasks.result(self._id, seconds)
        return result

    def _retry(self, note: str | None, budget: units.Amount | None) -> Op[None]:
        refuse_inside_handler("retry")
        return actions.one(actions.retry([self._id], note, budget))

    def _approve(self, note: str | None) -> Op[None]:
        refuse_inside_handler("approve")
        return actions.one(actions.approve([self._id], note))
