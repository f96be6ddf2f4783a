"""Choosing tasks by filter, for lists and for bulk changes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rtq._connections.ops import Op
from rtq._models.tasks import UNFINISHED, State, TaskInfo
from rtq._operator.secrets import masked_tasks
from rtq._operator.tasks import errors, queries
from rtq._store.listing import Listing, check_state
from rtq._store.listing import Position as Position


@dataclass(frozen=True)
class Selection:
    states: tuple[str, ...] = ()
    queue: str | None = None
    name: str | None = None
    """The handler's."""
    error: str | None = None
    """Text that a task's error or reason holds, if it has failed or is being retried."""
    unapproved: bool = False
    """Only tasks that wait for approval, or ask a question."""
    run: str | None = None
    tenant: str | None = None
    held: bool | str = False
    """Only tasks that are held for a fix: all of them, or those with this cause."""
    retrying: bool = False
    """Only unfinished tasks whose last attempt failed."""
    sequence: str | None = None

    @property
    def reads_errors(self) -> bool:
        return bool(self.error or self.retrying)

    @property
    def states_with_errors(self) -> set[State]:
        """The states in which a task can pass the filters on errors."""
        if self.retrying:
            return set(UNFINISHED)
        return {*UNFINISHED, State.FAILED} if self.reads_errors else set(State)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @property
    def whole_run(self) -> str | None:
        """The run's id, if nothing else narrows the choice."""
        return None if replace(self, run=None) else self.run


class Search:
    """The tasks of a selection that are in the states `within`. Run `next_page` until `done`."""

    def __init__(
        self, selection: Selection, *, within: Iterable[State] = State, cursor: str | None = None
    ) -> None:
        wanted = {*map(check_state, selection.states)} or set(State)
        self._states = wanted.intersection(within, selection.states_with_errors)
        self._selection, self._unchecked_run = selection, selection.run
        self._listing = Listing(
            self._states,
            selection.queue,
            selection.name,
            Position.of_cursor(cursor) if cursor else None,
            unapproved=selection.unapproved,
            run=selection.run,
            tenant=selection.tenant,
            sequence=selection.sequence,
            held=selection.held,
            with_errors=selection.reads_errors,
        )

    @property
    def done(self) -> bool:
        return not self._unchecked_run and (not self._states or self._listing.done)

    def next_page(self, size: int = 100) -> Op[list[tuple[TaskInfo, Position]]]:
        """Up to `size` tasks; possibly none, though there are more to come.

        To resume after one of them, pass its position's `cursor()` to a new `Search`.
        """
        if self._unchecked_run:  # Raise for a mistyped run's id, rather than find no tasks.
            yield from queries.run(self._unchecked_run)
            self._unchecked_run = None
        page = [] if self.done else (yield from self._listing.next_page(size))
        infos = yield from masked_tasks([info for info, _ in page])
        return [
            (info, at) for info, (_, at) in zip(infos, page, strict=True) if self._matches(info)
        ]

    def take(self, count: int) -> Op[tuple[list[TaskInfo], str | None]]:
        """The next `count` tasks, and the cursor of the rest if there are more."""
        found: list[tuple[TaskInfo, Position]] = []
        while len(found) <= count and not self.done:
            found += yield from self.next_page(count + 1)
        cursor = found[count - 1][1].cursor() if len(found) > count else None
        return [info for info, _ in found[:count]], cursor

    def _matches(self, info: TaskInfo) -> bool:
        if not self._selection.reads_errors:
            return True
        found = errors.searchable(info)
        return bool(found) and (self._selection.error or "") in found
