"""A handle on one run."""

from __future__ import annotations

from rtq._api.actor import actor
from rtq._api.client import Client
from rtq._api.current import refuse_inside_handler, refuse_to_block_the_loop
from rtq._connections.ops import Op
from rtq._core import units
from rtq._models.tasks import RunInfo
from rtq._store import actions, runs


class Run:
    """A task with all its subtasks and follow-ups, or all that descends from one plan.

    Every call raises `TaskNotFound` if no such run is stored.
    """

    def __init__(self, client: Client, id: str) -> None:
        self._client = client
        self._id = id

    @property
    def id(self) -> str:
        return self._id

    def __repr__(self) -> str:
        return f"<Run {self._id}>"

    def info(self) -> RunInfo:
        """The run as it is now. This costs the same for any size of run."""
        return self._client.link.run(runs.info(self._id))

    async def ainfo(self) -> RunInfo:
        return await self._client.link.arun(runs.info(self._id))

    def wait(self, timeout: units.Duration | None = None) -> RunInfo:
        """Wait until no task of it is unfinished. Raises the built-in `TimeoutError`."""
        if timeout is None:
            refuse_to_block_the_loop("wait", "await await_()")
        return self._client.link.run(runs.wait(self._id, units.timeout_seconds(timeout)))

    async def await_(self, timeout: units.Duration | None = None) -> RunInfo:
        """The twin of `wait`, since `await` is a keyword."""
        return await self._client.link.arun(runs.wait(self._id, units.timeout_seconds(timeout)))

    def cancel(self) -> bool:
        """Once this returns, no more of the run's tasks start. Returns False if it had finished."""
        return self._client.link.run(actions.cancel_run(self._id, actor()))

    async def acancel(self) -> bool:
        return await self._client.link.arun(actions.cancel_run(self._id, actor()))

    def retry(self) -> None:
        """Retry its held, failed and cancelled tasks, except failures that a spawner has handled.

        Raises `InvalidState` if it has none, and inside a handler. A task with `needs_from_step`
        is left failed: the others are retried, and then `InvalidState` names it.
        """
        self._client.link.run(self._retry())

    async def aretry(self) -> None:
        await self._client.link.arun(self._retry())

    def _retry(self) -> Op[None]:
        refuse_inside_handler("retry")
        return actions.act_on_run("retry", self._id, by=actor())
