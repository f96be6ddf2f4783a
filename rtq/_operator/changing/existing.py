"""Which tasks are stored already, since a submit leaves those as they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rtq._calls.calls import Call
from rtq._codec import values
from rtq._connections.ops import Op, chunks
from rtq._core.text import plural
from rtq._models.tasks import State, TaskInfo
from rtq._store import tasks

_SHOWN = 20

Existing = dict[str, list[str]]
"""Ids that are stored, each with the fields in which the stored task differs."""


def _approval_agrees(wanted: bool, stored: TaskInfo) -> bool:
    """`TaskInfo` has no `approval` field, so infer it from the task's waits and actions. That is
    impossible once the task has run or was stopped, and then any value agrees."""
    if stored.attempts or stored.state in (State.FAILED, State.CANCELLED):
        return True
    awaited = any(wait.kind == "approval" for wait in stored.waiting_on)
    return wanted == (awaited or any(action.kind == "approve" for action in stored.actions))


def _differences(call: Call[Any], stored: TaskInfo) -> list[str]:
    template, options = call._template, call._template.options
    same = {
        "handler": template.name == stored.name,
        "arguments": stored.trimmed
        or values.decode_arguments(call._payload) == (stored.args, stored.kwargs),
        "queue": template.queue == stored.queue,
        "priority": template.priority == stored.priority,
        "needs": set(options.get("needs", ())) <= set(stored.needs),  # An outage adds to them.
        "tenant": options.get("tenant") == stored.tenant,
        "after": set(template.after) == set(stored.parents),
        "approval": _approval_agrees(bool(options.get("approval")), stored),
    }
    for bound in ("max_failures", "max_deferrals", "budget"):
        same[bound] = options.get(bound) is None or float(options[bound]) == getattr(stored, bound)
    return [field for field, agrees in same.items() if not agrees]


def find(calls: Sequence[Call[Any]]) -> Op[Existing]:
    by_id = {call.id: call for call in calls if call._template.options.get("id")}
    found: Existing = {}
    for ids in chunks(list(by_id)):
        for stored in (yield from tasks.infos(ids, values.MAX_BYTES)):
            found[stored.id] = _differences(by_id[stored.id], stored)
    return {id: [] for id in (yield from tasks.dropped(list(by_id)))} | found


def describe(existing: Existing, *, dry_run: bool) -> list[str]:
    if not existing:
        return []
    outcome = "would stay" if dry_run else "stayed"
    lines = [f"{plural(len(existing), 'task')} existed already, and {outcome} unchanged:"]
    for id in sorted(existing, key=lambda id: not existing[id])[:_SHOWN]:
        fields = ", ".join(existing[id])
        lines.append(f"  {id} differs from the stored task in: {fields}" if fields else f"  {id}")
    if len(existing) > _SHOWN:
        lines.append(f"  and {len(existing) - _SHOWN:,} more")
    if any(existing.values()):
        lines.append(
            "For a change to take effect, use a new id, or purge the stored task and its run."
        )
    return lines
