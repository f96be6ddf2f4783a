"""The text by which a service outside rtq can recognise another try of the same step."""

from __future__ import annotations

from collections.abc import Mapping
from uuid import NAMESPACE_OID, uuid5

from rtq._replay.digests import digest
from rtq._replay.entries import Entry


def key_of(entry: Entry, task: Mapping[str, str]) -> str:
    """A UUID, since services differ in what else they take. `task` is the task's record."""
    # A retry from a step changes the task's `rewound_after`. A step that this retry has not
    # forgotten keeps the value that its row was made with.
    rewound_after = (entry.row.fields if entry.row else task).get("rewound_after")
    # The serial and the time tell the task from an earlier one that had its id.
    owner = task["id"], task["serial"], task["enqueued_at"], rewound_after
    return str(uuid5(NAMESPACE_OID, digest(owner, _path(entry))))


def _path(entry: Entry) -> list[object]:
    """What a replay finds the step by. A row's key would not do, since it depends on the
    arguments even of a step with a `key`."""
    identity = (entry.stored or entry).identity.for_lookup()
    above = _path(entry.outer) if entry.outer and identity.outer else []
    return [*above, identity.name, identity.key, identity.arguments, identity.nth]
