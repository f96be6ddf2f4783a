"""Paging through tasks. A page costs the same however many tasks there are."""

from __future__ import annotations

import base64
import json
import re
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from rtq._connections.ops import Argument, Op, Script, pairs, parse_lane, text
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.text import suggest
from rtq._models.tasks import UNFINISHED, State, TaskInfo
from rtq._store import holds, outline, sequences, tasks

_PAGE = 500
# Each index, with the states of the tasks in it. They are in the order in which a task passes
# through them, so a task that changes state during a listing is still found later in it.
_INDEXES = {
    # A task in this one is also in one of the indexes below.
    "retrying": set(UNFINISHED),
    "blocked": {State.PENDING},
    "unapproved": {State.PENDING},
    "suspended": {State.PENDING},
    "held": {State.PENDING},
    "gated": {State.PENDING},
    "lanes": {State.READY},
    # A cancelled or retried task stays here until its attempt has stopped.
    "running": set(State) - {State.READY, State.COMPLETED},
    "failed": {State.FAILED},
    "cancelled": {State.CANCELLED},
    "completed": {State.COMPLETED},
    "kept": {State.FAILED, State.CANCELLED, State.COMPLETED},
    # A task in either of these two is also in one of the indexes above.
    "asking": {State.PENDING},
    "run": set(State),
}
_NEWEST_FIRST = {"retrying", "failed", "cancelled", "completed", "kept"}
_ORDER = list(_INDEXES)
_EVERY_TASK = _ORDER[1:-2]
# The fields of a `Position`, one to a line.
_POSITION = re.compile(
    r"""(lanes|run) \n .* \n \d{0,18} \n .*
      | \w+ \n\n\n                                # the start of an index
      | \w+ \n\n \d{1,18} \n [0-9a-f]{12}\ .*     # an entry of an index""",
    re.VERBOSE | re.ASCII,
)


class Position(NamedTuple):
    source: str
    lane: str = ""
    score: str = ""
    member: str = ""

    def cursor(self) -> str:
        return base64.urlsafe_b64encode(json.dumps(self).encode()).decode().rstrip("=")

    @classmethod
    def of_cursor(cls, cursor: str) -> Position:
        with suppress(TypeError, ValueError, RecursionError):
            position = cls(*json.loads(base64.urlsafe_b64decode(cursor + "==")))
            lines = "\n".join(position).encode().decode()  # This refuses a lone surrogate.
            if position.source in _INDEXES and _POSITION.fullmatch(lines):
                return position
        raise units.refuse("the cursor", "one that `rtq list` printed, or that a page gave", cursor)


def check_state(state: object) -> State:
    if state not in list(State):
        hint = suggest(str(state), map(str, State)) or f"; the states are {', '.join(State)}"
        raise InvalidInput(f"unknown state {state!r}{hint}")
    return State(str(state))


class Listing:
    """The tasks that match a filter. Run `next_page` until `done`."""

    def __init__(
        self,
        states: Iterable[object] = (),
        queue: str | None = None,
        name: str | None = None,
        start: Position | None = None,
        *,
        unapproved: bool = False,
        held: bool | str = False,
        with_errors: bool = False,
        run: str | None = None,
        tenant: str | None = None,
        sequence: str | None = None,
    ) -> None:
        self._states = {check_state(state) for state in states} or set(State)
        self._queue = None if queue is None else units.name("queue", queue)
        self._name = None if name is None else units.name("name", name)
        self._start = start or Position(_ORDER[0])
        self._run = None if run is None else units.name("run", run)
        self._tenant = None if tenant is None else units.name("tenant", tenant)
        self._sequence = None if sequence is None else sequences.check_key("sequence", sequence)
        self._unapproved = unapproved
        self._held = held if isinstance(held, bool) else holds.check_cause("held", held)
        self._states &= holds.states_of(held) & ({State.PENDING} if unapproved else set(State))
        if run:
            indexes = ["run"]
        elif held:
            indexes = ["held", "lanes"]
        elif unapproved:
            indexes = ["unapproved", "asking"]
        else:
            indexes = ["retrying", "failed", "kept"] if with_errors else _EVERY_TASK
        wanted = [index for index in indexes if _INDEXES[index] & self._states]
        self._sources = deque(self._from_start(wanted))
        self._found: deque[tuple[str, Position]] = deque()
        self._seen: set[str] = set()

    @property
    def done(self) -> bool:
        return not (self._sources or self._found)

    def _from_start(self, sources: Sequence[str]) -> list[Position]:
        first = _ORDER.index(self._start.source)
        return [
            self._start if source == self._start.source else Position(source)
            for source in sources
            if _ORDER.index(source) >= first
        ]

    def _matches(self, lane: str) -> bool:
        queue, _, name, _ = parse_lane(lane)
        return self._queue in (None, queue) and self._name in (None, name)

    def _is_newest_first(self, index: str) -> bool:
        return index in _NEWEST_FIRST

    def _scan_lanes(self, at: Position) -> Op[Position | None]:
        args: list[Argument] = [self._queue or "", self._name or "", _PAGE, at.lane, at.score]
        reply = pairs((yield Script("scan_lanes", [*args, int(bool(self._held))])))
        for lane, flat in reply["lanes"]:
            for id, ticket in pairs(flat).items():
                self._found.append((id, Position(at.source, text(lane), text(ticket), id)))
        if "lane" not in reply:
            return None
        return Position(at.source, text(reply["lane"]), text(reply["ticket"]))

    def _scan_index(self, at: Position) -> Op[Position | None]:
        after = [at.score, at.member] if at.score else []
        reverse = int(self._is_newest_first(at.source))
        index = f"held:{self._held}" if isinstance(self._held, str) else at.source
        flat = yield Script("scan_index", [index, reverse, _PAGE, *after])
        for entry, score in pairs(flat).items():
            at = Position(at.source, "", text(score), entry)
            _, id, lane = entry.split(" ", 2)
            if self._matches(lane):
                self._found.append((id, at))
        return at if len(flat) == 2 * _PAGE else None

    def _scan_run(self, at: Position) -> Op[Position | None]:
        members, last = yield from outline.page(self._run or "", at.score)
        unwanted = set(State) - self._states
        for each in members:
            if each.state not in unwanted and self._matches(each.lane):
                self._found.append((each.id, Position(at.source, "", each.serial, each.id)))
        return Position(at.source, "", last) if last else None

    def _is_wanted(self, info: TaskInfo) -> bool:
        # A state that only a later release knows is never filtered out.
        if info.state in set(State) - self._states:
            return False
        if self._unapproved and not any(
            w.kind in ("approval", "question") for w in info.waiting_on
        ):
            return False
        if not holds.matches(info, self._held):
            return False
        if self._tenant not in (None, info.tenant) or self._sequence not in (None, info.sequence):
            return False
        return self._queue in (None, info.queue) and self._name in (None, info.name)

    def _scan(self) -> Op[None]:
        at = self._sources.popleft()
        scan = {"lanes": self._scan_lanes, "run": self._scan_run}.get(at.source, self._scan_index)
        if rest := (yield from scan(at)):
            self._sources.appendleft(rest)

    def next_page(self, size: int = 100) -> Op[list[tuple[TaskInfo, Position]]]:
        """Up to `size` tasks. An empty page is not the end; `done` tells that."""
        while self._sources and len(self._found) <= size:
            yield from self._scan()
        positions = dict(self._found.popleft() for _ in range(min(size, len(self._found))))
        found = yield from tasks.infos([id for id in positions if id not in self._seen])
        page = [(info, positions[info.id]) for info in found if self._is_wanted(info)]
        self._seen.update(info.id for info, _ in page)
        return page
