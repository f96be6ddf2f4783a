"""Would a replay reach two calls in the same order? Not if concurrent branches made them."""

from __future__ import annotations

import asyncio
import itertools
import threading
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary, ref

Branch: TypeAlias = "asyncio.Task[Any] | threading.Thread"

_clock = itertools.count(1).__next__


class _Birth(NamedTuple):
    at: int
    parent: ref[asyncio.Task[Any]] | None


_births: WeakKeyDictionary[Branch, _Birth] = WeakKeyDictionary()
_watched_since: WeakKeyDictionary[asyncio.AbstractEventLoop, int] = WeakKeyDictionary()


def _watch(loop: asyncio.AbstractEventLoop) -> None:
    """asyncio does not say which task started which, or when."""
    own_factory: Any = loop.get_task_factory()

    def factory(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
        parent = asyncio.current_task(loop)
        birth = _Birth(_clock(), ref(parent) if parent else None)
        task: asyncio.Task[Any] = (
            own_factory(loop, work, **options)
            if own_factory
            else asyncio.Task(work, loop=loop, **options)
        )
        _births[task] = birth
        return task

    _watched_since[loop] = _clock()
    loop.set_task_factory(factory)


def current() -> Branch:
    loop = asyncio._get_running_loop()
    return (loop and asyncio.current_task(loop)) or threading.current_thread()


class Place(NamedTuple):
    """Where and when a call was made."""

    at: int
    line: list[tuple[Branch, int]]
    """The branch and when it began, then likewise those above it, short of the handler's own."""

    @classmethod
    def here(cls, root: Branch) -> Place:
        branch: Branch | None = current()
        began = 0
        if isinstance(branch, asyncio.Task):
            if branch.get_loop() not in _watched_since:
                _watch(branch.get_loop())
            began = _watched_since[branch.get_loop()]
        line = []
        while branch is not None and branch is not root:
            birth = _births.get(branch, _Birth(began, None))
            line.append((branch, birth.at))
            branch = birth.parent() if birth.parent else None
        return cls(_clock(), line)

    def always_follows(self, earlier: Place) -> bool:
        own, other = self.line[:], earlier.line[:]
        while own and other and own[-1][0] is other[-1][0]:
            del own[-1], other[-1]
        if own:
            return own[-1][1] > earlier.at
        return not other or _has_ended(other[0][0])


class LooseEnds:
    """Failures in branches after which the handler has made no call. `gather` raises only the first
    of its branches' failures, so nothing has handled the others."""

    def __init__(self) -> None:
        self._failures: dict[str, Place] = {}
        self._went_on_at: dict[Branch | None, int] = {}
        """When each branch last made a call, or began a branch that did. None is the root."""

    def note_failure(self, key: str, root: Branch) -> None:
        if (place := Place.here(root)).line:
            self._failures[key] = place

    def note_call(self, root: Branch) -> None:
        if not self._failures:
            return
        at, line = Place.here(root)
        for branch, began in (*line, (None, 0)):
            self._went_on_at[branch] = max(self._went_on_at.get(branch, 0), at)
            at = began

    def keys(self) -> list[str]:
        return [
            key
            for key, (at, line) in self._failures.items()
            if all(self._went_on_at.get(branch, 0) < at for branch, _ in (*line, (None, 0)))
        ]


def _has_ended(branch: Branch) -> bool:
    return branch.done() if isinstance(branch, asyncio.Task) else not branch.is_alive()
