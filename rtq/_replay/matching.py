"""Which stored call a call matches, and which stored calls block a call that matches none.

docs/contributing/replay.md states the rule. Change it only under
tests/durable/test_random_handlers.py.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import takewhile
from operator import attrgetter
from typing import TypeAlias

from rtq._replay.entries import EFFECTS, Entry, Identity, Record

# Release 1.1 derived a step's start from its duration, so the start may be off by this much.
_SLACK_MS = 20


_Groups: TypeAlias = dict[Hashable, dict[Record, None]]
_number = attrgetter("number")


class Matcher:
    def __init__(self, records: Iterable[Record]) -> None:
        self.lock = threading.RLock()
        """Callers hold this, since a handler may make calls from several threads."""
        self.records = {each.row_key: each for each in records}
        self._by_identity: dict[Identity, Record] = {}
        self._met: set[Record] = set()
        self._lent: dict[tuple[str | None, str, str], Record] = {}
        """Stored calls that `--reuse` gave to a call of another name, by step, kind and name."""
        self._marks: dict[str | None, int] = {}
        """For each enclosing step, the number of the latest call that its own branch has met."""
        self._grouped: _Groups | None = None
        self._counts: Counter[Hashable] = Counter()
        self._row_keys: set[str] = set()
        self._by_number: dict[int, Record] = {}
        self._has_keys = False
        self._with_threads_inside: set[str | None] = set()
        self._index(self.records.values())

    def _index(self, records: Iterable[Record]) -> None:
        for record in records:
            self._row_keys.add(record.row_key)
            if record.row:
                self._by_number[record.number] = record
            self._has_keys |= bool(record.current.key)
            self._with_threads_inside.add(record.during)
            self._by_identity.setdefault(record.identity.for_lookup(), record)
            if record.alias:
                self._by_identity[record.alias.identity.for_lookup()] = record

    def replay_inside(self, steps: set[str], inside: set[str], records: list[Record]) -> None:
        """Start again inside `steps`, whose stored calls are `records`. `inside` has the row keys
        of the calls that were made there."""
        self._row_keys -= inside
        for key in inside:  # A call that was not stored gets the same row key again.
            del self._counts[key.rpartition("-")[0]]
        for old in [each for each in self.records.values() if each.identity.outer in steps]:
            del self.records[old.row_key]
            self._met.discard(old)
        self._by_identity = {i: r for i, r in self._by_identity.items() if i.outer not in steps}
        for counted in [e for e in self._counts if isinstance(e, Identity) and e.outer in steps]:
            del self._counts[counted]
        for step in steps:
            self._marks.pop(step, None)
        self.records.update((each.row_key, each) for each in records)
        self._index(records)
        if self._grouped is not None:
            self._regroup(self._grouped, steps, records)

    def _regroup(self, groups: _Groups, steps: set[str], records: list[Record]) -> None:
        for group, members in list(groups.items()):
            for old in [each for each in members if each.identity.outer in steps]:
                self._ungroup(old, [group])
        for record in sorted(records, key=_number):
            for group in _groups_of(record):
                groups.setdefault(group, {})[record] = None

    @property
    def _groups(self) -> _Groups:
        """The unmet calls, oldest first, grouped so that no new call has to look at them all.

        Most replays meet every stored call before they make a new one, and never need this.
        """
        if self._grouped is None:
            self._grouped = {}
            for record in sorted(filter(self._unmet, self.records.values()), key=_number):
                for group in _groups_of(record):
                    self._grouped.setdefault(group, {})[record] = None
        return self._grouped

    def match_key(self, identity: Identity) -> tuple[Identity, Record | None]:
        """Count a call that has a key. Returns it with its `nth`, and what it matches."""
        identity = identity._replace(nth=self._count(identity.for_lookup()))
        return identity, self._unmet(self._by_identity.get(identity.for_lookup()))

    def match_arguments(
        self, identity: Identity, digest: Callable[[], str]
    ) -> tuple[Identity, Record | None]:
        """Like `match_key`, for a call that has no key, or a key that is not stored."""
        plain = identity._replace(key=None, nth=0) if identity.key else identity
        while True:
            nth = self._count(plain)
            record = self._by_identity.get(plain._replace(nth=nth))
            record = record or self.records.get(f"{digest()}-{nth}")
            if not identity.key:
                return identity._replace(nth=nth), self._unmet(record) or self._keyed_like(identity)
            if not record:
                return identity, None
            if self._unmet(record) and not record.current.key:
                return identity, record

    def _keyed_like(self, identity: Identity) -> Record | None:
        """The first unmet call that has a key, and the arguments of this call, which has none."""
        outer, kind, name, _, arguments, _ = identity
        if not self._has_keys:
            return None
        alike = self._groups.get(("with arguments", outer, name, arguments), {})
        return next((each for each in alike if each.identity.kind == kind), None)

    def is_met(self, record: Record) -> bool:
        return record in self._met

    def has_unmet(self) -> bool:
        return bool(self._groups)

    def has_unkeyed(self, identity: Identity) -> bool:
        """May a call with a key still match a stored call that has none?"""
        name = "" if identity.kind == "ask" else identity.name
        return ("matchable", identity.outer, name) in self._groups or ("matchable",) in self._groups

    def new_row_key(self, digest: str, identity: Identity) -> str:
        """A row's key is the one that release 1.1 works out, so that its workers find the row."""
        nth = self._count(digest) if identity.key else identity.nth
        while f"{digest}-{nth}" in self._row_keys:
            nth = self._count(digest)
        self._row_keys.add(row_key := f"{digest}-{nth}")
        return row_key

    def lent_away(self, identity: Identity) -> Record | None:
        """A stored call with this one's name, which `--reuse` gave to a differently named call."""
        return self._lent.get(identity[:3])

    def meet(self, record: Record, by: Identity) -> None:
        self._met.add(record)
        if by.kind in EFFECTS and by.name != record.identity.name and not record.is_released:
            self._lent[record.identity[:3]] = record
        if self._grouped:
            self._ungroup(record, _groups_of(record))
        if record.row and record.row_key in self._with_threads_inside:
            for inner in list(self._group("during", record.row_key)):
                self.release(inner)
        if record.row and record.build is None and record.identity.kind == "step":
            self._doubt_older(record)

    def release(self, record: Record) -> None:
        """Stop a stored call from blocking new calls. A call can still match it."""
        self._lent.pop(record.identity[:3], None)
        self._ungroup(record, (each for each in _groups_of(record) if each[0] != "matchable"))

    def mark(self, outer: str | None) -> int:
        return self._marks.get(outer, 0)

    def move_mark(self, outer: str | None, record: Record) -> None:
        if not record.is_inserted:
            self._marks[outer] = max(self.mark(outer), record.number)

    def blockers(self, entry: Entry) -> Iterator[Record]:
        """The unmet calls that block a new call. One may be listed twice."""
        outer, kind, name, key, arguments, _ = entry.identity
        for record in self._blockers_by_order(outer, key):
            if not (kind == record.identity.kind == "ask"):
                yield record
        if kind in EFFECTS:
            yield from self._group("named", outer, name, False)
            yield from self._after_mark("named by 1.1", outer, name)
            if not key:
                yield from self._group("named", outer, name, True)
            elif arguments:
                yield from self._group("with arguments", outer, name, arguments)

    def earlier_question(self, entry: Entry) -> Record | None:
        """The unmet question, in the same branch, of which this new one is a rewording."""
        if entry.kind != "ask":
            return None
        key, path = entry.identity.key, entry.place.branch.path
        alike = [
            each
            for each in self._after_mark("questions", None)
            if each.branch in (path, None) and (each.current.key in (key, None) or not key)
        ]
        return min(alike, key=_number, default=None)

    def after_mark(self, outer: str | None) -> Iterator[Record]:
        """All the unmet calls that were stored after the mark."""
        return self._after_mark("all", outer)

    def _blockers_by_order(self, outer: str | None, key: str | None) -> Iterator[Record]:
        yield from self._after_mark("unkeyed", outer)
        if key:
            yield from self._after_mark("keyed", outer, key)

    def _doubt_older(self, step: Record) -> None:
        """Release 1.1 did not store which step a call was inside. A call that ended while this step
        ran may have been inside it, and would then never be met. So it blocks only by its name."""
        assert step.row
        started_at = int(step.row.fields["started_at"]) - _SLACK_MS
        for number in range(step.number - 1, 0, -1):
            if record := self._by_number.get(number):
                assert record.row
                if int(record.row.fields.get("ended_at", started_at)) < started_at:
                    return
                if record.identity.kind == "step":
                    self._ungroup(record, [("unkeyed", None), ("all", None)])

    def _count(self, what: Hashable) -> int:
        self._counts[what] += 1
        return self._counts[what]

    def _unmet(self, record: Record | None) -> Record | None:
        return None if record in self._met else record

    def _group(self, *group: Hashable) -> Iterator[Record]:
        return reversed(self._groups.get(group, {}))

    def _after_mark(self, kind: str, outer: str | None, *more: Hashable) -> Iterator[Record]:
        mark = self.mark(outer)
        return takewhile(lambda each: each.number > mark, self._group(kind, outer, *more))

    def _ungroup(self, record: Record, groups: Iterable[Hashable]) -> None:
        for group in groups:
            members = self._groups.get(group, {})
            members.pop(record, None)
            if not members:
                self._groups.pop(group, None)


def _groups_of(record: Record) -> Iterator[tuple[Hashable, ...]]:
    outer, kind, name, key, arguments, _ = record.current
    if not key and record.build is None:  # A call from release 1.1 matches only by its row's key.
        yield ("matchable",)
    elif not key:
        yield "matchable", outer, "" if kind == "ask" else name
    if record.is_released:
        return
    yield "all", outer
    if record.during:
        yield "during", record.during
    is_true_guard = kind == "changed" and record.row is not None and record.row.result()
    if kind in EFFECTS or kind == "ask" or is_true_guard:
        yield ("keyed", outer, key) if key else ("unkeyed", outer)
    if kind == "ask":
        yield "questions", outer
    elif kind in EFFECTS and record.build is None and not key:
        # Such a call blocks only if it is after the mark. An earlier one may be inside a met step.
        yield "named by 1.1", outer, name
    elif kind in EFFECTS:
        yield "named", outer, name, bool(key)
        if key:
            yield "with arguments", outer, name, arguments
