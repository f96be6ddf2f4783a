"""Waiting for other tasks from inside a handler."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TypeVar

from rtq._api import current
from rtq._api.client import Client
from rtq._api.execution import Execution
from rtq._api.task import Task
from rtq._codec import values
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.units import Duration
from rtq._replay import waits
from rtq._replay.activity import Flow, mapped
from rtq._replay.journal import Journal

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Subtask(Task[R_co]):
    """What `ctx.spawn` returns. In its spawner's handler, `result` is a durable wait."""

    __slots__ = ("_handler", "_spawner")

    def __init__(self, client: Client, spawner: Execution, id: str, handler: str) -> None:
        super().__init__(client, id)
        self._spawner, self._handler = spawner, handler

    def result(self, timeout: Duration | None = None) -> R_co:
        if not self._is_in_spawner():
            return super().result(timeout)
        journal = self._spawner.open_journal()
        return journal.activity.run(waits.result(journal, self.id, timeout, self._rebuild))

    async def aresult(self, timeout: Duration | None = None) -> R_co:
        if not self._is_in_spawner():
            return await super().aresult(timeout)
        journal = self._spawner.open_journal()
        return await journal.activity.arun(waits.result(journal, self.id, timeout, self._rebuild))

    def _rebuild(self, encoded: bytes) -> R_co:
        stored = values.decode(encoded, typed=True)
        result: R_co = self._client.registry.rebuild_result(self._handler, stored)
        return result

    def _is_in_spawner(self) -> bool:
        return not self._spawner.is_over and current.find() in (self._spawner, None)


def wait_for_tasks(
    journal: Journal, tasks: Iterable[Task[R]], count: object, timeout: object
) -> Flow[list[Task[R]]]:
    if not isinstance(tasks, Iterable):
        raise units.refuse("what wait_for takes", "a list of tasks", tasks)
    listed = list(itertools.islice(tasks, waits.MAX_TASKS + 1))
    if len(listed) > waits.MAX_TASKS:
        raise InvalidInput(f"wait_for takes at most {waits.MAX_TASKS:,} tasks, and got more")
    for task in listed:
        if not isinstance(task, Task):
            raise units.refuse("each item of wait_for", "a task, as from ctx.spawn", task)
    by_id = {task.id: task for task in listed}

    def in_order(ended: list[str]) -> list[Task[R]]:
        wanted = set(ended)
        return [task for id, task in by_id.items() if id in wanted]

    return mapped(waits.wait_for(journal, list(by_id), count, timeout), in_order)
