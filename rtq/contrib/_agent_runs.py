"""The agent runs of one attempt, and how a replay knows each again.

A run with a `run_id` is known by that. Any other is known by its agent and its prompt, and if no
stored run has those, by its order. So a deploy may edit a prompt, or rename an agent.
"""

from __future__ import annotations

import json
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self, cast
from weakref import WeakValueDictionary

from rtq._api.context import Context
from rtq._api.current_context import current
from rtq._attempts.reports import failure_report
from rtq._core import units
from rtq._replay.activity import Flow
from rtq._replay.branches import Place, enclosing_step
from rtq._replay.digests import digest
from rtq._replay.entries import Record

_FOUND_AS = "agent"

_lock = threading.RLock()

agents_in_use = WeakValueDictionary[str, Any]()
"""The durable agents of this process, by name. One that is still here has not been renamed."""

_run_id: ContextVar[list[str] | None] = ContextVar("rtq_agent_run_id", default=None)


@contextmanager
def run_id(id: str | int) -> Iterator[None]:
    """A replay finds the first run that starts in this block by `id`, such as a row's, and not by
    its prompt or its order."""
    if isinstance(id, bool) or not isinstance(id, str | int) or id == "":
        raise units.refuse("run_id", "text or a whole number, such as str(row.id)", id)
    outer = _run_id.set([str(id)])
    try:
        yield
    finally:
        _run_id.reset(outer)


def take_run_id() -> str | None:
    """Only one run gets the id. The runs that its tools start must not share it."""
    unused = _run_id.get()
    return unused.pop() if unused else None


class _Label(NamedTuple):
    """A run as it was first stored. Its steps' keys begin with this."""

    agent: str
    prompt: str
    run_id: str
    """These three are digests. `run_id` is empty unless the handler chose one."""
    nth: str
    branch: str

    def __str__(self) -> str:
        return "/".join(self)


class RunIdentity(NamedTuple):
    label: _Label
    found_as: str
    """What its steps are found by, in place of their names."""
    call: str
    """A digest of the call that started it, and its number among identical calls."""


class PerAttempt:
    """State of which each attempt has its own."""

    def __init__(self, context: Context) -> None:
        self.context, self._journal = context, context._journal

    @classmethod
    def current(cls) -> Self:
        """Stored on the `Context`. A weak table would leak, since this refers to the context."""
        kept = vars(context := current())
        with _lock:
            if (name := f"_{cls.__name__}") not in kept:
                kept[name] = cls(context)
        return cast(Self, kept[name])


class RunFinder(PerAttempt):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.tokens: Counter[str] = Counter()
        """What the attempt's model calls have used of each resource."""
        self.stored_keys: dict[tuple[str, str], list[Record]] = {}
        """The stored calls that have keys, by their kind and their key."""
        self._places: dict[tuple[str | None, str], list[Place]] = {}
        self._unmet: dict[str | None, dict[_Label, int]] = {}
        """For each enclosing step: the stored runs that are yet to be met, with their order."""
        self._last_met: dict[tuple[str | None, str], int] = {}
        self._taken_by_order: set[tuple[str | None, _Label]] = set()
        self._note_stored(self._journal.matcher.records.values())
        self._journal.on_replay_inside.append(self._replay_inside)

    def _replay_inside(self, steps: set[str]) -> None:
        """A step is tried again, so the runs inside it are met anew."""
        with _lock:
            for table in (self._places, self._last_met):
                for key in [each for each in table if each[0] in steps]:
                    del table[key]
            self._taken_by_order = {each for each in self._taken_by_order if each[0] not in steps}
            for step in steps:
                self._unmet.pop(step, None)
            records = [*self._journal.matcher.records.values()]
            self._note_stored(each for each in records if each.identity.outer in steps)

    def _note_stored(self, records: Iterable[Record]) -> None:
        for record in records:
            outer, kind, name, key, *_ = record.current
            if key:
                self.stored_keys.setdefault((kind, json.loads(key)), []).append(record)
            if key and name.startswith(_FOUND_AS) and key.count("/") == len(_Label._fields) - 1:
                label = _Label(*json.loads(key).split(" ")[0].split("/"))
                self._unmet.setdefault(outer, {}).setdefault(label, record.number)

    def allow_siblings(self, key: str) -> None:
        """A graph's nodes share keys, so that a renamed one is blocked by its stored self. This
        build has renamed nothing that it stored, and such a node may just be waiting for a thread.
        """
        matcher = self._journal.matcher
        with matcher.lock:
            for each in self.stored_keys.get(("step", key), ()):
                if each.build == self._journal.build and not matcher.is_met(each):
                    matcher.release(each)

    def begin(
        self, agent: str, prompt: object, chosen_id: str | None, place: Place
    ) -> Flow[RunIdentity]:
        """`place` is where the handler started the run."""
        call = digest(enclosing_step.get(), agent, prompt, chosen_id)
        with _lock:
            places = self._places.setdefault((enclosing_step.get(), call), [])
            if places and not place.always_follows(places[-1]):
                self._journal.fail(
                    f"concurrent runs of the agent {agent!r} have the same prompt, so a replay "
                    "could not tell them apart; give each a run_id"
                )
            places.append(place)
            nth = len(places)
        own_id = _short(chosen_id) if chosen_id else ""
        new = _Label(_short(agent), _short(prompt), own_id, str(nth), place.branch.path)
        label, found_as = (yield from self._find(new, place)), _FOUND_AS
        is_unlike = label.agent != new.agent and label.prompt != new.prompt and not own_id
        if is_unlike and label.agent in map(_short, list(agents_in_use)):
            # The stored run's agent still exists, so this run may have been inserted before it.
            # Make its steps match nothing, so that the stored steps block them.
            found_as, self._unmet[enclosing_step.get()][label] = f"{_FOUND_AS} {agent}", 0
        return RunIdentity(label, found_as, f"{call}-{nth}")

    def _find(self, new: _Label, place: Place) -> Flow[_Label]:
        """The label of the stored run that matches this one. If none does, `new`."""
        outer = enclosing_step.get()
        unmet = self._unmet.setdefault(outer, {})
        found = next((each for each in unmet if _is_same(each, new)), None)
        if not found and any(o == outer and _is_same(e, new) for o, e in self._taken_by_order):
            self._hold_for_inserted_run()
        if not found and not new.run_id and self._next_in_order(outer, place):
            # In a pool, another branch may be about to meet that run by its prompt.
            yield from self._journal.divergence.wait_for_others(
                lambda: self._next_in_order(outer, place) is not None
            )
            if found := self._next_in_order(outer, place):
                self._taken_by_order.add((outer, found))
        if found:
            self._last_met[outer, place.branch.path] = unmet.pop(found)
        return found or new

    def _next_in_order(self, outer: str | None, place: Place) -> _Label | None:
        last = self._last_met.get((outer, place.branch.path), 0)
        later = [each for each, order in self._unmet[outer].items() if order > last]
        own = (each for each in later if not each.run_id and each.branch == place.branch.path)
        return next(own, None)

    def _hold_for_inserted_run(self) -> None:
        problem = (
            "A run of an agent was taken for a stored run with an edited prompt, but the handler "
            "still makes that stored run too. Give the inserted run a run_id."
        )
        cause = digest(self._journal.handler, "inserted run")[:12]
        self._journal.safe_points.end_with(failure_report("held", problem, cause=cause))


def _short(value: object) -> str:
    return digest(value)[:10]


def _is_same(stored: _Label, new: _Label) -> bool:
    if stored.run_id and new.run_id:
        return (stored.run_id, stored.nth) == (new.run_id, new.nth)
    return (stored.agent, stored.prompt, stored.nth) == (new.agent, new.prompt, new.nth)
