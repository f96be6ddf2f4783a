"""What a handler sends to other tasks: signals, and tasks that it enqueues.

Outside a step, a replay makes these calls again. So they are counted, and one that an earlier
attempt made before a wait is skipped.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from rtq._core import values
from rtq._core.calls import Call
from rtq._core.endings import Suspended
from rtq._replay.steps import with_stored_parents
from rtq._store import actions
from rtq._store import enqueue as store
from rtq._store.ops import Op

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
    with _in_flight(context), client.registry.hooks.sending(drafts, context.headers) as final:
        made = (yield from store.enqueue(final)) if final else []
    for at, id in zip(new, made, strict=True):
        ids[at] = id
        if is_counted:
            context._effects.note(targets[at], calls[at]._payload, id)
    return [id for id in ids if id]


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
    if context._over or os.getpid() != context._pid:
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
