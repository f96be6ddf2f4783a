"""A handle on one task."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from rtq._api import current
from rtq._api.actor import actor
from rtq._api.client import Client
from rtq._api.current import refuse_inside_handler, refuse_to_block_the_loop
from rtq._codec import values
from rtq._connections.ops import Op
from rtq._core import units
from rtq._core.text import no_attribute
from rtq._models.tasks import Step, StreamEntry, TaskInfo
from rtq._store import actions, tasks
from rtq._store.step_rows import StepRow
from rtq._store.streams import Follower

R_co = TypeVar("R_co", covariant=True)

_INSTEAD = {
    **dict.fromkeys(["get", "wait"], ".result()"),
    **dict.fromkeys(["state", "status"], ".info().state"),
    "revoke": ".cancel()",
    "signal": ".send(name, value)",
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

    if not TYPE_CHECKING:  # Otherwise type checkers would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            raise no_attribute(self, name, _INSTEAD)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and (other._client, other._id) == (self._client, self._id)

    def __hash__(self) -> int:
        return hash(self._id)

    def info(self) -> TaskInfo:
        """The task as it is now. This loads any of its values that are in blobs."""
        return self._client.link.run(tasks.info(self._id, math.inf))

    async def ainfo(self) -> TaskInfo:
        return await self._client.link.arun(tasks.info(self._id, math.inf))

    def result(self, timeout: units.Duration | None = None) -> R_co:
        """Wait for the task to finish, by default for as long as it takes, and return its result.

        With `keep=False`, the result is None. Raises `TaskFailed`, `TaskCancelled` or the built-in
        `TimeoutError`.
        """
        if timeout is None:
            refuse_to_block_the_loop("result", "await aresult()")
        return self._client.link.run(self._result(timeout))

    async def aresult(self, timeout: units.Duration | None = None) -> R_co:
        return await self._client.link.arun(self._result(timeout))

    def cancel(self, *, abandon: bool = False) -> bool:
        """Cancel the task and stop its attempt. Returns False if it had completed or failed.

        `abandon=True` ends it for good, with its subtasks and all that wait for it. No undo or
        `on_failure` handler runs, and no retry is accepted. A failed task can be abandoned too.
        """
        return self._client.link.run(actions.cancel_one(self._id, actor(), abandon))

    async def acancel(self, *, abandon: bool = False) -> bool:
        return await self._client.link.arun(actions.cancel_one(self._id, actor(), abandon))

    def retry(
        self,
        note: str | None = None,
        *,
        budget: units.Amount | None = None,
        max_followups: int | None = None,
        from_step: str | int | None = None,
        reuse: bool = False,
        as_new: bool = False,
    ) -> None:
        """Give a failed or cancelled task a new allowance, and revive what failed because of it.

        The next attempt finds `note` in its handoff. `budget` replaces the budget that was passed,
        and `max_followups` the cap that was reached, even if that is an ancestor's.

        `from_step` forgets a step and all stored after it, so that they run again. Give the step's
        `number`, or a name for the first step of that name. `steps()` has each one's cost.

        A task that is held for a fix is offered to every build again, and keeps its failure count.
        `reuse` says that the calls at which it stopped are the stored ones, whose results they get.
        `as_new` says that they are other work, so they run.

        Raises `InvalidState` in any other state, and inside a handler. It also does if the task
        has `needs_from_step` and no `from_step` is given.
        """
        self._client.link.run(self._retry(note, budget, max_followups, from_step, reuse, as_new))

    async def aretry(
        self,
        note: str | None = None,
        *,
        budget: units.Amount | None = None,
        max_followups: int | None = None,
        from_step: str | int | None = None,
        reuse: bool = False,
        as_new: bool = False,
    ) -> None:
        await self._client.link.arun(
            self._retry(note, budget, max_followups, from_step, reuse, as_new)
        )

    def resolve(self, step: str | int, result: object) -> None:
        """Give a step with `once` the result that it never stored, and retry the task.

        Use it when the step is in doubt or raised, and you have found that it had its effect.
        `step` is its name or its number. Raises `InvalidState` inside a handler.
        """
        self._client.link.run(self._resolve(step, result))

    async def aresolve(self, step: str | int, result: object) -> None:
        await self._client.link.arun(self._resolve(step, result))

    def approve(self, note: str | None = None, *, question: str | None = None) -> None:
        """Answer the task's question with yes, or let it run. `question` is a question's id.

        Raises `InvalidState` if it waits for no person or asks another, and inside a handler.
        """
        self._client.link.run(self._approve(note, question))

    async def aapprove(self, note: str | None = None, *, question: str | None = None) -> None:
        await self._client.link.arun(self._approve(note, question))

    def reject(self, note: str | None = None, *, question: str | None = None) -> None:
        """Answer the task's question with no, or cancel one that waits for approval."""
        self._client.link.run(self._reject(note, question))

    async def areject(self, note: str | None = None, *, question: str | None = None) -> None:
        await self._client.link.arun(self._reject(note, question))

    def send(self, name: str, value: object = None, *, key: str | None = None) -> None:
        """Send a signal, which is kept until the handler receives it. A repeated `key` is dropped.

        Raises `InvalidState` if the task has finished, or has too many unread signals.
        """
        self._client.link.run(self._send(name, value, key))

    async def asend(self, name: str, value: object = None, *, key: str | None = None) -> None:
        await self._client.link.arun(self._send(name, value, key))

    def steps(self) -> list[Step]:
        """The steps, spawns and waits that the task has stored, oldest first."""
        return [row.info() for row in self._client.link.run(self._steps())]

    async def asteps(self) -> list[Step]:
        return [row.info() for row in await self._client.link.arun(self._steps())]

    def stream(self, after: int | str | None = None) -> Iterator[StreamEntry]:
        """What the task emits and prints, from the start or `after` a cursor, until it ends."""
        refuse_to_block_the_loop("stream", "use astream()")
        follower = Follower(self._id, after)

        def entries() -> Iterator[StreamEntry]:
            while not follower.done:
                yield from self._client.link.run(follower.next_entries())

        return entries()

    async def astream(self, after: int | str | None = None) -> AsyncIterator[StreamEntry]:
        follower = Follower(self._id, after)
        while not follower.done:
            for entry in await self._client.link.arun(follower.next_entries()):
                yield entry

    def _steps(self) -> Op[list[StepRow]]:
        return tasks.steps(self._id, blob_bytes=math.inf)

    def _result(self, timeout: units.Duration | None) -> Op[R_co]:
        execution = current.find()
        is_ours = execution and execution.host.app.namespace == self._client.namespace
        waiter = (execution.job.id, execution.job.attempt) if execution and is_ours else None
        seen = yield from tasks.completion(self._id, units.timeout_seconds(timeout), waiter)
        stored = values.decode(seen.result, typed=True)
        rebuild, vault = self._client.registry.rebuild_result, self._client.vault
        result: R_co = vault.within_limit(rebuild, seen.handler, stored, replayed=False)
        return result

    def _retry(
        self,
        note: str | None,
        budget: units.Amount | None,
        max_followups: int | None,
        from_step: str | int | None,
        reuse: bool,
        as_new: bool,
    ) -> Op[None]:
        refuse_inside_handler("retry")
        return actions.one(
            actions.retry(
                [self._id],
                note,
                budget,
                from_step,
                max_followups=max_followups,
                reuse=reuse,
                as_new=as_new,
                by=actor(),
            )
        )

    def _resolve(self, step: str | int, result: object) -> Op[None]:
        refuse_inside_handler("resolve")
        return actions.one(actions.resolve(self._id, step, result, by=actor()))

    def _approve(self, note: str | None, question: str | None) -> Op[None]:
        refuse_inside_handler("approve")
        return actions.one(actions.approve([self._id], note, question, by=actor()))

    def _reject(self, note: str | None, question: str | None) -> Op[None]:
        refuse_inside_handler("reject")
        return actions.one(actions.reject([self._id], note, question, by=actor()))

    def _send(self, name: str, value: object, key: str | None) -> Op[None]:
        if execution := current.find():
            from rtq._api import outgoing  # Only handlers need it, and it imports asyncio.

            return outgoing.send(execution, self._client, self._id, name, value, key)
        return self._client.vault.within_limit(actions.send, self._id, name, value, key)
