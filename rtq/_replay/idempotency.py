"""The text by which a service outside rtq can recognise another try of the same step.

A step's key depends on its task, and on what a replay finds the step by. A task that a handler
makes has a `key_seed`, which depends on the handler's own task and on the call. So if the handler
makes that call again, as after Redis has lost it, the new task's steps get the same keys.

A spawn, a follow-up or an undo carries the line `made_as`, from which lua/storage/key_seeds.lua
works out the seed. An enqueue may go to another Redis, so it carries the seed itself.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar
from uuid import NAMESPACE_OID, uuid5

from rtq._calls.calls import Call
from rtq._replay.digests import digest
from rtq._replay.entries import Entry

R = TypeVar("R")

# The options that say whose work a task is, or which work. Two calls that differ only in others,
# such as a deadline or a trace's header, are the same work.
_NAMING_OPTIONS = ("id", "unique", "tenant", "sequence")


def key_of(step: Entry, namespace: str, task: Mapping[str, str]) -> str:
    """A UUID, since services differ in what else they take. `task` is the task's record."""
    return str(uuid5(NAMESPACE_OID, seed_of(namespace, task, _place(step, task))))


def seed_of(namespace: str, task: Mapping[str, str], made_as: object) -> str:
    # The serial and the time tell a task from an earlier one that had its id.
    owner = task.get("key_seed") or (task["id"], task["serial"], task["enqueued_at"])
    return digest(namespace, owner, made_as)


def spawned_as(spawn: Entry, task: Mapping[str, str], call: Call[Any]) -> str:
    """The arguments count even if the spawn has a `key`. Other arguments are other work, which a
    service must not take for a repeat."""
    return digest("spawn", _place(spawn, task), spawn.identity.arguments, _naming(call))


def undone_as(step: Entry, task: Mapping[str, str], handler: str, payload: bytes) -> str:
    return digest("undo", _place(step, task), handler, payload)


def with_field(call: Call[R], name: str, value: str) -> Call[R]:
    return Call(call._template.replacing({name: value}), call._payload, call.id)


class UnstoredCalls:
    """Names an attempt's follow-ups and enqueues, which have no rows to be found by.

    Identical calls are told apart by their order.
    """

    def __init__(self, task: Mapping[str, str], checkpoint: bytes) -> None:
        self._task = task
        self.checkpoint = checkpoint
        """The task's latest."""
        self._counts: Counter[Hashable] = Counter()
        self._lock = threading.Lock()

    def followed_up_as(self, call: Call[Any]) -> str:
        return self._numbered(None, "then", self._task.get("rewound_after"), *_work(call))

    def enqueued_as(self, call: Call[Any], namespace: str, step: Entry | None) -> str:
        """A failed try or attempt repeats its enqueues, so the next one gives them the same names.

        An enqueue after a new checkpoint or a `Defer` is new work, and gets another name.
        """
        place = _place(step, self._task) if step else self._task.get("rewound_after")
        this_try = step and (step, step.tries)
        progress = self.checkpoint, self._task.get("defer_count", "0")
        return self._numbered(this_try, "enqueue", place, progress, namespace, *_work(call))

    def _numbered(self, counted_in: Hashable, *parts: object) -> str:
        call = digest(*parts)
        with self._lock:
            self._counts[counted_in, call] += 1
            return digest(call, self._counts[counted_in, call])


def _work(call: Call[Any]) -> tuple[object, ...]:
    return call.name, call._payload, _naming(call)


def _naming(call: Call[Any]) -> list[object]:
    return [*map(call._template.options.get, _NAMING_OPTIONS)]


def _place(entry: Entry, task: Mapping[str, str]) -> tuple[object, ...]:
    # A retry from a step changes the task's `rewound_after`. A step that this retry has not
    # forgotten keeps the value that its row was made with.
    return (entry.row.fields if entry.row else task).get("rewound_after"), _path(entry)


def _path(entry: Entry) -> list[object]:
    """What a replay finds the step by. A row's key would not do, since it depends on the
    arguments even of a step with a `key`."""
    identity = (entry.stored or entry).identity.for_lookup()
    above = _path(entry.outer) if entry.outer and identity.outer else []
    return [*above, identity.name, identity.key, identity.arguments, identity.nth]
