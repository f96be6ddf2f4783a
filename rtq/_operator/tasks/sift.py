"""Searching tasks in pieces, each of which costs about the same however many tasks there are."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

from rtq._calls.calls import COMMAND
from rtq._calls.published import Published
from rtq._codec import values
from rtq._connections.ops import SLICE, Op, parse_lane, read_hash
from rtq._core.errors import InvalidInput
from rtq._models.tasks import Reason, State, TaskInfo
from rtq._operator.secrets import Masker, parameters_of
from rtq._operator.tasks import errors, excerpts, queries
from rtq._operator.tasks.failures import cause_key
from rtq._operator.tasks.selection import Selection
from rtq._store import holds, sweep
from rtq._store.listing import Position, check_state
from rtq._store.sweep import Brief, Sweep

# A piece's work, in units of passing over one entry of an index.
_BUDGET = 10_000
_PER_CALL, _PER_BRIEF, _PER_WHOLE_TASK, _BYTES_PER_UNIT = 100, 4, 30, 500
_NAMES = 200
_RANDOM_ID, _LEAST_OF_A_RANDOM_ID = re.compile("[0-9a-f]{20}"), 8


@dataclass(frozen=True)
class Filter(Selection):
    text: str | None = None
    """In the id or the arguments, in any case."""
    needs: str | None = None
    """A resource."""
    cause: str | None = None
    """A `failures.cause_key`."""
    other_than: tuple[str, ...] = ()
    """Only failures that have none of these causes."""
    until_ms: int | None = None
    """Only tasks that were enqueued by then, and have not finished since."""
    own_failures: bool = False
    """Leaves out tasks that failed because another did."""

    @property
    def reads_errors(self) -> bool:
        return super().reads_errors or bool(self.cause or self.other_than)

    @property
    def possible_states(self) -> list[State]:
        states = [*map(check_state, self.states)] or list(State)
        only = self.states_with_errors & holds.states_of(self.held)
        only &= {State.PENDING} if self.unapproved else set(State)
        return [state for state in states if state in only]


class Piece(NamedTuple):
    ids: list[str]
    passed: int
    """About how many tasks it went through."""
    cursor: str | None
    """Where the next piece begins, unless this is the last."""


def totals(wanted: Filter) -> Op[dict[str, int]]:
    """By state, the tasks of a filter's run, or else of its queue, or else all."""
    if wanted.run:
        return (yield from queries.run(wanted.run)).counts
    found = dict.fromkeys(map(str, State), 0)
    for field, count in (yield from read_hash("counts")).fields.items():
        queue, state = field.split(" ")
        found[state] = found.get(state, 0) + int(count) * (wanted.queue in (None, queue))
    return found


def names() -> Op[dict[str, list[str]]]:
    """Some of the queues and handlers that there are to filter by."""
    queues = {field.split(" ")[0] for field in (yield from read_hash("counts")).fields}
    handlers = (yield from read_hash("handlers")).fields
    return {"queue": sorted(queues)[:_NAMES], "handler": sorted(handlers)[:_NAMES]}


def extent(wanted: Filter) -> Op[int]:
    """About how many tasks a whole search goes through."""
    counts = yield from totals(Filter(run=wanted.run))
    return sum(counts[state] for state in (State if wanted.run else wanted.possible_states))


def next_piece(wanted: Filter, cursor: str | None, most: int) -> Op[Piece]:
    """Up to `most` tasks; possibly none, though there are more to come."""
    if not (states := wanted.possible_states):
        return Piece([], 0, None)
    start = Position.of_cursor(cursor) if cursor else None
    tasks = Sweep(
        states,
        wanted.queue,
        wanted.name,
        start,
        unapproved=wanted.unapproved,
        run=wanted.run,
        held=wanted.held,
        with_errors=wanted.reads_errors,
    )
    sieve, found = _Sieve(wanted), list[str]()
    while not tasks.done and tasks.passed + sieve.work < _BUDGET:
        # First read only a page and one more task, which is all that an unfiltered list needs.
        count = sieve.batch if tasks.passed else min(most + 1, SLICE)
        ids = yield from tasks.upcoming(count)
        for id, matches in zip(ids, (yield from sieve.judge(ids)), strict=False):
            if matches and len(found) == most:
                return Piece(found, tasks.passed, tasks.cursor)
            found += [id] if matches else []
            tasks.pass_one()
    return Piece(found, tasks.passed, tasks.cursor)


def matching(wanted: Filter, ids: Sequence[str]) -> Op[set[str]]:
    """Those of `ids` that a search would find, given that they are in the filter's run."""
    sieve, found, done = _Sieve(wanted), set[str](), 0
    while batch := ids[done : done + sieve.batch]:
        verdicts = yield from sieve.judge(batch)
        found.update(compress(batch, verdicts))
        done += len(verdicts)
    return found


class _Sieve:
    def __init__(self, wanted: Filter) -> None:
        self.work = 0
        self.batch = SLICE if wanted.reads_errors else 4 * SLICE
        self._wanted = wanted
        self._states = set(wanted.possible_states) if wanted.states or wanted.reads_errors else None
        self._text = (wanted.text or "").casefold()

    def judge(self, ids: Sequence[str]) -> Op[list[bool]]:
        """Whether each matches, for as many of the first `ids` as one call reads."""
        self.work += _PER_CALL
        if not ids:
            return []
        briefs = yield from sweep.briefs(ids, with_payloads=bool(self._text))
        self.work += sum(_PER_BRIEF + len(b.payload) // _BYTES_PER_UNIT for b in briefs if b)
        read = dict(zip(ids, briefs, strict=False))
        fitting = {id: brief for id, brief in read.items() if brief and self._fits(id, brief)}
        if self._text:
            # Look again with secrets masked, or one could be guessed, a letter at a time.
            published = yield from parameters_of(map(_handler_of, fitting.values()))
            fitting = {id: b for id, b in fitting.items() if self._has_the_text(id, b, published)}
        if fitting and (self._wanted.reads_errors or self._wanted.held):
            self.work += _PER_WHOLE_TASK * len(fitting)
            whole = yield from excerpts.tasks(list(fitting))
            fitting = {info.id: fitting[info.id] for info in whole if self._has_the_cause(info)}
        return [id in fitting for id in read]

    def _fits(self, id: str, task: Brief) -> bool:
        wanted = self._wanted
        is_asking = task.place == "unapproved" or task.suspended == "question"
        is_dependant = task.reason == Reason.DEPENDENCY_FAILED and task.cause
        changed_at = int(task.finished_at or task.enqueued_at)
        queue, _, handler, needs = parse_lane(task.lane)
        return (
            (self._states is None or task.state in self._states)
            and wanted.queue in (None, queue)
            and wanted.name in (None, handler)
            and wanted.tenant in (None, task.tenant)
            and wanted.sequence in (None, task.sequence)
            and (not wanted.needs or wanted.needs in needs)
            and (is_asking or not wanted.unapproved)
            and (task.place == "held" or task.state == State.READY or not wanted.held)
            and not (is_dependant and wanted.own_failures)
            and (wanted.until_ms is None or changed_at <= wanted.until_ms)
            and (not self._text or self._has_the_text(id, task))
        )

    def _has_the_text(self, id: str, task: Brief, published: Published | None = None) -> bool:
        # A short text such as "42" occurs in many random ids by chance, which is no match.
        is_coincidence = len(self._text) < _LEAST_OF_A_RANDOM_ID and _RANDOM_ID.fullmatch(id)
        return (self._text in id.casefold() and not is_coincidence) or any(
            self._text in each.casefold() for each in _texts_of(task, published)
        )

    def _has_the_cause(self, info: TaskInfo) -> bool:
        """Does it pass the filters on holds and on errors?"""
        wanted = self._wanted
        return holds.matches(info, wanted.held) and (
            not wanted.reads_errors or self._has_the_error(info)
        )

    def _has_the_error(self, info: TaskInfo) -> bool:
        wanted, key = self._wanted, cause_key(info)
        found = errors.searchable(info).casefold()
        return (
            bool(found)
            and (wanted.error or "").casefold() in found
            and wanted.cause in (None, key)
            and key not in wanted.other_than
        )


def _handler_of(task: Brief) -> str:
    return parse_lane(task.lane)[2]


def _texts_of(task: Brief, published: Published | None) -> Iterator[str]:
    """The texts in a task's arguments. With `published` they are masked, which is slower."""
    try:
        args, kwargs = values.decode_arguments(task.payload)
    except InvalidInput:
        return
    if published is not None:
        args, kwargs = Masker().call(published.parameters(_handler_of(task)), args, kwargs)
    if _handler_of(task) == COMMAND:
        kwargs.pop("env", None)
        yield from (" ".join(map(str, argv)) for argv in args if isinstance(argv, list))
    left: list[object] = [args, kwargs]
    while left:
        match value := left.pop():
            case list():
                left += value
            case dict():
                left += (*value, *value.values())
            case bytes():
                yield value.decode(errors="replace")
            case _:
                yield str(value)
