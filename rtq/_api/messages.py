"""What a handler sends to other tasks: signals, and tasks that it enqueues.

Outside a step, a replay makes these calls again. So they are counted, and one that an earlier
attempt made before a wait is skipped.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from rtq._api import current
from rtq._attempts.endings import Suspended
from rtq._calls.calls import Call
from rtq._codec import values
from rtq._connections.ops import Op, Sleep
from rtq._core.errors import RedisFull
from rtq._replay import full_redis
from rtq._replay.steps import with_stored_parents
from rtq._store import actions
from rtq._store import enqueue as store

if TYPE_CHECKING:
    from rtq._api.client import Client
    from rtq._api.context import Context


def send(
    context: Context, client: Client, id: str, name: str, value: object, key: str | None
) -> Op[None]:
    sender = (context.id, context.attempt) if client is context._host.client else ()
    sending = actions.send(id, name, value, key, sender)
    if not _is_counted(context):
        return (yield from sending)
    target = " ".join(filter(None, ["send", client.namespace, id, name, key]))
    encoded = values.encode("value", [id, name, value])
    if _recall(context, target, encoded, "") is None:
        with _in_flight(context):
            yield from sending
        context._effects.note(target, encoded, "")


def enqueue(context: Context, client: Client, calls: Sequence[Call[Any]]) -> Op[list[str]]:
    """The tasks inherit the attempt's tenant and headers. Returns their ids."""
    is_counted, known = _is_counted(context), context._stored_ids
    targets = [_target_of(client, call) for call in calls]
    ids = [
        _recall(context, target, call._payload, call.id) if is_counted else None
        for target, call in zip(targets, calls, strict=True)
    ]
    known |= {call.id: id for call, id in zip(calls, ids, strict=True) if id}
    new = [at for at, id in enumerate(ids) if not id]
    drafts = [_with_tenant(with_stored_parents(known, calls[at]), context.tenant) for at in new]
    made: list[str] = []
    try:
        with _in_flight(context), client.registry.hooks.sending(drafts, context.headers) as final:
            if final:
                yield from _enqueue_when_room(context, final, made)
    finally:  # Redis may have taken only the first calls, which a replay must not repeat.
        for at, id in zip(new, made, strict=False):
            ids[at] = id
            if is_counted:
                context._effects.note(targets[at], calls[at]._payload, id)
    return [id for id in ids if id]


class LaterEnqueue:
    """An enqueue, in a handler or outside one, that happens only if a transaction commits.

    It is counted at the commit, since one that was rolled back must not be skipped in a replay.
    """

    def __init__(self, client: Client, call: Call[Any]) -> None:
        self._client, self._call, self._target = client, call, _target_of(client, call)
        self._context = context = current.find()
        self._counter = context if context and _is_counted(context) else None

    @property
    def may_be_a_repeat(self) -> bool:
        """Is `recall` likely to find it? Unlike `recall`, this counts nothing."""
        if not (context := self._counter):
            return False
        effects = context._effects
        is_known = effects._lacks_messages or bool(effects._earlier_messages.get(self._target))
        return context._host.is_checking or (is_known and not effects._is_past)

    @contextmanager
    def final_call(self) -> Iterator[Call[Any]]:
        """The call as the hooks leave it, with the attempt's tenant and headers."""
        call, headers = self.with_parents(self._call), None
        if context := self._context:
            call, headers = _with_tenant(call, context.tenant), context.headers
        with self._client.registry.hooks.sending([call], headers) as (final,):
            yield final

    def with_parents(self, call: Call[Any]) -> Call[Any]:
        return with_stored_parents(self._context._stored_ids, call) if self._context else call

    def recall(self) -> str | None:
        """The id of its task, if an earlier attempt enqueued it."""
        context, call = self._counter, self._call
        if context and (id := _recall(context, self._target, call._payload, call.id)):
            context._stored_ids[call.id] = id
            return id
        return None

    def in_flight(self) -> AbstractContextManager[None]:
        return _in_flight(self._context) if self._context else nullcontext()

    def note(self, id: str) -> None:
        if self._counter:
            self._counter._effects.note(self._target, self._call._payload, id)


def _enqueue_when_room(context: Context, calls: Sequence[Call[Any]], made: list[str]) -> Op[object]:
    pauses = iter(full_redis.PAUSES)
    while True:
        try:
            return (yield from store.enqueue(calls, made))
        except RedisFull:
            if not _is_open(context):
                raise
        if (seconds := next(pauses, None)) is None:
            full_redis.end_attempt(context._open_journal())
        yield Sleep(seconds)


def _is_open(context: Context) -> bool:
    return not context._over and os.getpid() == context._pid


def _target_of(client: Client, call: Call[Any]) -> str:
    """An `id` or a `unique` key names the task, so it is never taken for another of its handler."""
    options = call._template.options
    parts = ["enqueue", client.namespace, call.name, options.get("id"), options.get("unique")]
    return " ".join(filter(None, parts))


def _with_tenant(call: Call[Any], tenant: str | None) -> Call[Any]:
    if tenant is None or "tenant" in call._template.options:
        return call
    return Call(call._template.replacing({"tenant": tenant}), call._payload, call.id)


def _is_counted(context: Context) -> bool:
    if not _is_open(context):
        return False
    if context._journal and context._journal.activity.is_suspended and not context._is_in_step():
        raise Suspended  # A `finally` runs at every suspension.
    return not context._is_in_step()


def _recall(context: Context, target: str, value: bytes, receipt: str) -> str | None:
    in_branch = not context._origin.is_here()
    found = context._effects.recall(target, value, receipt, in_branch=in_branch)
    return receipt if found is None and context._host.is_checking else found


def _in_flight(context: Context) -> AbstractContextManager[None]:
    return context._journal.activity.in_flight() if context._journal else nullcontext()
