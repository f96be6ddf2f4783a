"""Finding what an erased tenant has left outside its own tasks, schedules and sequences."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from rtq._connections.ops import Op, RawCommand, Script, chunks, pairs, split_row, text
from rtq._models.fleet import Event
from rtq._store import fleet, scans
from rtq._store.usage import is_named_for

_EVENTS_AT_ONCE = 500
# What an event's subject is, by the first word of its kind.
_SUBJECTS = {
    **dict.fromkeys(["task", "approval", "dependants", "record", "signals"], "task"),
    **dict.fromkeys(["schedule", "tick"], "schedule"),
    **dict.fromkeys(["breaker", "limits"], "resource"),
    "run": "run",
    "sequence": "sequence",
}
# Kinds of keys, `KIND:NAME`. A string of the first kinds may have tasks' ids in its value.
_STRINGS_WITH_IDS = ("alias", "request", "counted", "receipt")
_LISTS_OF_WAITERS = ("waited_by", "waiters")
_OF_A_RESOURCE = ("starts", "usage", "turn", "reserved", "trial_turn")


class Trace(NamedTuple):
    """As lua/entry_points/erase_traces.lua takes it."""

    verb: str
    subject: str
    detail: str = ""


def remove(traces: Iterable[Trace]) -> Op[None]:
    for chunk in chunks([*traces]):
        yield Script("erase_traces", [word for trace in chunk for word in trace])


def remove_copies(waiters: Iterable[str], erased: Collection[str]) -> Op[None]:
    """Take the results and errors of the `erased` tasks out of the steps of other tasks."""
    for id in waiters:
        yield from _remove_copies(id, erased)


def _remove_copies(id: str, erased: Collection[str]) -> Op[None]:
    number: int | None = 0
    while number is not None:
        page = pairs((yield Script("read_steps", [id, number])))
        rows = {key: split_row(row)[0] for key, row in pairs(page.get("rows", [])).items() if row}
        yield from remove(
            Trace("copy", id, key)
            for key, row in rows.items()
            if row["kind"] == "result" and "ended_at" in row and json.loads(row["name"]) in erased
        )
        number = int(page["next"]) if "next" in page else None


def _rewrite_events() -> Op[None]:
    """Free the bytes of deleted events; see lua/entry_points/rewrite_events.lua."""
    # Begin afresh. An interrupted erasure's copy may have events that have since been trimmed.
    yield from remove([Trace("key", "events_copy")])
    while (yield Script("rewrite_events")):
        pass


class Traces:
    """`shared` has the resources that apps declare, or that other tenants' tasks need."""

    def __init__(self, prefix: str, tenant: str, shared: Collection[str]) -> None:
        self._prefix, self._tenant, self._shared = prefix, tenant, shared
        self._erased: set[str] = set()
        """Such as "task a1" and "schedule digest"."""

    def remove(self) -> Op[None]:
        """The list of what was erased goes last, so that an interrupted erasure can go on."""
        listed = f"erased:{self._tenant}"
        self._erased = yield from scans.set_members(self._prefix + listed)
        keys = defaultdict[str, list[str]](list)
        for key in (yield from scans.keys(self._prefix)):
            kind, _, name = key.partition(":")
            keys[kind].append(name)
        yield from self._remove_from_breakers(keys["breaker"])  # This makes events.
        yield from self._remove_events()
        yield from remove(self._in_names(keys))
        for kind in _STRINGS_WITH_IDS:
            yield from self._remove_strings(kind, keys[kind])
        for key in (f"{kind}:{id}" for kind in _LISTS_OF_WAITERS for id in keys[kind]):
            waiters = yield from scans.sorted_set_members(self._prefix + key)
            own = (each for each in waiters if self._is_own("task", each.partition(" ")[0]))
            yield from remove(Trace("waiter", key, each) for each in own)
        yield from remove([Trace("key", listed)])

    def _is_own(self, kind: str, name: str) -> bool:
        if kind in ("resource", "breaker"):
            return is_named_for(self._tenant, name) and name not in self._shared
        # A run has the id of its first task.
        return f"{kind} {name}" in self._erased or (kind == "run" and self._is_own("task", name))

    def _names_a_task(self, value: bytes | None) -> bool:
        return any(self._is_own("task", word) for word in text(value or b"").split())

    def _remove_from_breakers(self, names: list[str]) -> Op[None]:
        found = []
        for name in names:
            if self._is_own("resource", name):
                found.append(Trace("breaker", name))
                continue
            values = b" ".join((yield RawCommand(("HVALS", f"{self._prefix}breaker:{name}"))))
            has_source = any(self._is_own("resource", word) for word in text(values).split())
            if has_source or self._names_a_task(values):
                found.append(Trace("errors", name))
        labels = yield from scans.set_members(self._prefix + "labels:resource")
        found += (Trace("label", name) for name in labels if self._is_own("resource", name))
        yield from remove(found)

    def _remove_events(self) -> Op[None]:
        events: list[Event] = []
        while page := (
            yield from fleet.events_before(events[-1].id if events else None, _EVENTS_AT_ONCE)
        ):
            events += page
        # An event that names the tenant may be about something that had gone before the erasure.
        gone = {
            f"{_subject_kind(each)} {each.subject}"
            for each in events
            if each.details.get("tenant") == self._tenant
        }
        yield from remove(Trace("note", self._tenant, name) for name in gone - self._erased)
        self._erased |= gone
        yield from remove(Trace("event", each.id) for each in events if self._is_own_event(each))
        yield from _rewrite_events()

    def _is_own_event(self, event: Event) -> bool:
        if "tenant" in event.details:
            return event.details["tenant"] == self._tenant
        is_about_own = self._is_own(_subject_kind(event), event.subject)
        return is_about_own or self._is_own("task", event.details.get("task", ""))

    def _in_names(self, keys: dict[str, list[str]]) -> Iterable[Trace]:
        for kind in _OF_A_RESOURCE:
            own = (name for name in keys[kind] if self._is_own("resource", name))
            yield from (Trace("key", f"{kind}:{name}") for name in own)
        for subject in keys["last_action"]:
            if self._is_own(*subject.partition(" ")[::2]):
                yield Trace("key", f"last_action:{subject}")
        for key in keys["token_stamp"]:
            if self._is_own("sequence", key):
                yield Trace("key", f"token_stamp:{key}")
        for key in keys["damaged"]:
            if self._is_own("task", key.partition(":")[2]):
                yield Trace("key", f"damaged:{key}")

    def _remove_strings(self, kind: str, names: list[str]) -> Op[None]:
        for chunk in chunks(names):
            values = yield RawCommand(("MGET", *(f"{self._prefix}{kind}:{name}" for name in chunk)))
            yield from remove(
                Trace("receipt", name) if kind == "receipt" else Trace("key", f"{kind}:{name}")
                for name, value in zip(chunk, values, strict=True)
                if self._names_a_task(value)
            )


def _subject_kind(event: Event) -> str:
    return _SUBJECTS.get(event.kind.partition("_")[0], "")
