"""A session whose reads and writes are steps."""

from __future__ import annotations

import copy
from typing import Any

from agents import Session, TResponseInputItem

from rtq._api import current
from rtq._api.context import Context
from rtq.contrib._agent_calls import resolved
from rtq.contrib._agent_runs import PerAttempt


def durable_session(session: Session) -> Session:
    """Inside a task, a replay then sees the history as it first was, and adds nothing twice.
    Outside a task, the session works as usual."""
    return _StepSession(session)


class _Histories(PerAttempt):
    """A history is stored once and then kept up to date, so that each run stores only its items."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.items: dict[tuple[type, str], list[TResponseInputItem]] = {}


class _StepSession:
    def __init__(self, own: Session) -> None:
        self._own, self._id = own, (type(own), own.session_id)
        self.session_id = own.session_id
        self.session_settings = getattr(own, "session_settings", None)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        if not current.find():
            return await self._own.get_items(limit)
        histories = _Histories.current().items
        if self._id not in histories:
            histories[self._id] = await self._call("get_items")
        items = histories[self._id]
        return copy.deepcopy(items if limit is None else items[max(len(items) - limit, 0) :])

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        await self._call("add_items", items)
        self._history().extend(copy.deepcopy(items))

    async def pop_item(self) -> TResponseInputItem | None:
        item: TResponseInputItem | None = await self._call("pop_item")
        del self._history()[-1:]
        return item

    async def clear_session(self) -> None:
        await self._call("clear_session")
        self._history().clear()

    def _history(self) -> list[TResponseInputItem]:
        return _Histories.current().items.get(self._id, []) if current.find() else []

    async def _call(self, method: str, *args: Any) -> Any:
        def call() -> Any:
            return resolved(getattr(self._own, method)(*args))

        if not (context := current.find_context()):
            return await call()
        return await context.astep(f"session.{method}", call, key=self.session_id, needs=[])
