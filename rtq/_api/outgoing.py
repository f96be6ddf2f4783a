"""What a handler sends to other tasks: signals, and tasks that it enqueues.

Outside a step, a replay makes these calls again. So they are counted, and one that an earlier
attempt made before a wait is skipped.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rtq._api import current
from rtq._api.execution import Execution
from rtq._api.job import AppView
from rtq._attempts.endings import Suspended
from rtq._calls.calls import Call
from rtq._codec import values
from rtq._connections.ops import Blocking, Op, Sleep
from rtq._core.errors import RedisFull
from rtq._replay.idempotency import seed_of, with_field
from rtq._replay.safe_points import FULL_REDIS, FULL_REDIS_PAUSES
from rtq._replay.spawns import with_stored_parents
from rtq._store import actions
from rtq._store import enqueue as store


def send(
    execution: Execution, app: AppView, id: str, name: str, value: object, key: str | None
) -> Op[None]:
    sender = (execution.job.id, execution.job.attempt) if app is execution.host.app else ()
    sending = app.vault.within_limit(actions.send, id, name, value, key, sender)
    if not _is_counted(execution):
        return (yield from sending)
    target = " ".join(filter(None, ["send", app.namespace, id, name, key]))
    encoded = app.vault.within_limit(values.encode, "value", [id, name, value])
    if _recall(execution, target, encoded, "") is None:
        with execution.in_flight():
            yield from sending
        execution.effects.note(target, encoded, "")


def enqueue(execution: Execution, app: AppView, calls: Sequence[Call[Any]]) -> Op[list[str]]:
    """The tasks inherit the attempt's tenant and headers. Returns their ids."""
    enqueues = [CountedEnqueue(app, call) for call in calls]
    ids = {each: each.recall() for each in enqueues}
    new = [each for each in enqueues if not ids[each]]
    if any(each.needs_a_read for each in new):
        with execution.in_flight():
            yield Blocking([lambda: execution.record])  # Or `draft` would block an event loop.
    drafts = [each.draft() for each in new]
    made: list[str] = []
    try:
        with execution.in_flight(), app.registry.hooks.sending(drafts, execution.headers) as final:
            if final:
                yield from _enqueue_when_room(execution, final, made)
    finally:  # Redis may have taken only the first calls, which a replay must not repeat.
        for each, id in zip(new, made, strict=False):
            ids[each] = id
            each.note(id)
    return [id for id in ids.values() if id]


class CountedEnqueue:
    """One enqueue. Call `recall` when it is about to be made, and `note` once it has been.

    Django's outbox does both at the commit, since an enqueue that was rolled back must not be
    skipped in a replay. It may be outside any handler, and then nothing is counted.
    """

    def __init__(self, app: AppView, call: Call[Any]) -> None:
        self._app, self._call = app, call
        self._execution = execution = current.find()
        self._counter = execution if execution and _is_counted(execution) else None
        options = call._template.options
        parts = ["enqueue", app.namespace, call.name, options.get("id"), options.get("unique")]
        self._target = " ".join(filter(None, parts))
        """The name by which a replay recognises this enqueue."""
        self._made_as = execution.enqueued_as(call, app.namespace) if execution else None

    @property
    def needs_a_read(self) -> bool:
        """Would `draft` have to read the record of the attempt's task?"""
        return bool(self._made_as and self._execution and not self._execution.has_record)

    @property
    def may_be_a_repeat(self) -> bool:
        """Is `recall` likely to find it? Unlike `recall`, this counts nothing."""
        if not (execution := self._counter):
            return False
        return execution.host.is_checking or execution.effects.may_recall(self._target)

    def draft(self) -> Call[Any]:
        """The call with its seed and the attempt's tenant, before the hooks have seen it."""
        call, execution = self.with_parents(self._call), self._execution
        if not execution:
            return call
        if self._made_as and execution.record:
            seed = seed_of(execution.host.app.namespace, execution.record, self._made_as)
            call = with_field(call, "key_seed", seed)
        if execution.tenant is None or "tenant" in call._template.options:
            return call
        return with_field(call, "tenant", execution.tenant)

    def sending(self) -> AbstractContextManager[list[Call[Any]]]:
        headers = self._execution.headers if self._execution else None
        return self._app.registry.hooks.sending([self.draft()], headers)

    def with_parents(self, call: Call[Any]) -> Call[Any]:
        return with_stored_parents(self._execution.stored_ids, call) if self._execution else call

    def recall(self) -> str | None:
        """The id of its task, if an earlier attempt enqueued it."""
        execution, call = self._counter, self._call
        if execution and (id := _recall(execution, self._target, call._payload, call.id)):
            execution.stored_ids[call.id] = id
            return id
        return None

    def in_flight(self) -> AbstractContextManager[None]:
        return self._execution.in_flight() if self._execution else nullcontext()

    def note(self, id: str) -> None:
        if self._counter:
            self._counter.effects.note(self._target, self._call._payload, id)


def _enqueue_when_room(
    execution: Execution, calls: Sequence[Call[Any]], made: list[str]
) -> Op[object]:
    pauses = iter(FULL_REDIS_PAUSES)
    while True:
        try:
            return (yield from store.enqueue(calls, made))
        except RedisFull:
            if not execution.is_open:
                raise
        if (seconds := next(pauses, None)) is None:
            safe_points = execution.open_journal().safe_points
            safe_points.end_with(FULL_REDIS)
            safe_points.unwind()
        yield Sleep(seconds)


def _is_counted(execution: Execution) -> bool:
    if not execution.is_open:
        return False
    if execution.is_suspended and not execution.is_in_step():
        raise Suspended  # Otherwise a send in a `finally` would be made at every suspension.
    return not execution.is_in_step()


def _recall(execution: Execution, target: str, value: bytes, receipt: str) -> str | None:
    in_branch = not execution.origin.is_here()
    found = execution.effects.recall(target, value, receipt, in_branch=in_branch)
    return receipt if found is None and execution.host.is_checking else found
