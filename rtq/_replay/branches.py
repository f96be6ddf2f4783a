"""The branches of an attempt: the asyncio tasks and threads in which its handler makes calls."""

from __future__ import annotations

import asyncio
import itertools
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary, WeakSet, ref

Strand: TypeAlias = "asyncio.Task[Any] | threading.Thread"
"""What a branch runs on."""

enclosing_step: ContextVar[str | None] = ContextVar("rtq_step", default=None)
"""The row key of the step whose function is running."""

origin: ContextVar[Origin | None] = ContextVar("rtq_origin", default=None)

# After a branch fails, asyncio cancels its siblings within this many iterations of the loop.
_RECENT_ITERATIONS = 8
# How long a handler has to end, once `Suspended` has ended one of its branches.
_UNWIND_SECONDS = 5.0

_clock = itertools.count(1).__next__
_thread_lock = threading.Lock()
_watched_loops = WeakSet[asyncio.AbstractEventLoop]()


@dataclass(eq=False, slots=True)
class Branch:
    strand: ref[Strand]
    parent: Branch | None
    path: str
    """Names the branch alike in every attempt: "" is the handler's own, "0" the first task that it
    starts, "0.2" the third task that "0" starts, and "t0" the first thread."""
    born_at: int
    step: str | None = None
    """The step inside which it was started."""
    handling: BaseException | None = None
    """The exception that its parent was handling when it was started."""
    children: Counter[str | None] = field(default_factory=Counter)
    calls: int = 0
    """How many of rtq's calls it has made."""
    open_calls: int = 0
    is_parked: bool = False
    """It is waiting inside one of rtq's calls, as for a signal or for another branch."""

    @property
    def is_thread(self) -> bool:
        return self.path.startswith("t") and "." not in self.path

    @property
    def task(self) -> asyncio.Task[Any] | None:
        strand = self.strand()
        return strand if isinstance(strand, asyncio.Task) else None

    @property
    def has_ended(self) -> bool:
        strand = self.strand()
        return not strand or (
            strand.done() if isinstance(strand, asyncio.Task) else not strand.is_alive()
        )

    def line(self) -> Iterator[Branch]:
        """This branch, and then those above it."""
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent


class Place(NamedTuple):
    """A point in the handler's run: a branch, and a time."""

    branch: Branch
    at: int

    def seen_from_above(self) -> Iterator[Place]:
        """This place, and then the place in each ancestor where it started the branch below."""
        at = self.at
        for branch in self.branch.line():
            yield Place(branch, at)
            at = branch.born_at

    def meeting(self, other: Place) -> Place:
        """This place, as seen from the nearest common ancestor of the two places' branches."""
        shared = set(other.branch.line())
        return next(place for place in self.seen_from_above() if place.branch in shared)

    def always_follows(self, earlier: Place) -> bool:
        """Would every replay reach `earlier` before it reaches this place?"""
        meeting = self.meeting(earlier)
        if meeting.branch is self.branch:
            return earlier.branch is self.branch or earlier.branch.has_ended
        # A pool's thread may have been given its work at any time.
        return meeting.at > earlier.at and not any(each.is_thread for each in self.branch.line())


class Origin:
    """Where an attempt began. Its tree is made only when needed, as most attempts need none."""

    def __init__(self, older_threads: Sequence[threading.Thread] | None = None) -> None:
        """`older_threads` is given if the attempt has the process to itself."""
        # An asyncio task refers to this through its context. With a strong reference back, every
        # attempt's objects would be left for the garbage collector.
        self._strand, self._older_threads = ref(_strand()), older_threads
        self._tree: Tree | None = None
        self.is_over = False

    @property
    def tree(self) -> Tree:
        if self._tree is None:
            with _thread_lock:
                self._tree = self._tree or Tree(self._strand() or _strand(), self._older_threads)
        return self._tree

    def move_here(self) -> None:
        """Move the origin to the caller's asyncio task, in which the async handler will run."""
        self._strand = ref(strand := _strand())
        if self._tree:
            self._tree._move_root(strand)

    def is_here(self) -> bool:
        return _strand() is self._strand()


class Tree:
    def __init__(self, first: Strand, older_threads: Sequence[threading.Thread] | None) -> None:
        self.root = Branch(ref(first), None, "", 0)
        """The branch that the handler itself runs in."""
        self.threads: dict[str, Branch] = {}
        self.cancelled_paths: set[str] = set()
        self.is_unwinding = self.has_handler_ended = False
        self._older_threads = older_threads
        self._branches = WeakKeyDictionary[Strand, Branch]({first: self.root})
        self._live: dict[str | None, set[Branch]] = {}
        self._has_calls = False
        self._recent: list[tuple[int, Branch, asyncio.Task[Any] | None]] = []
        """Branches that have just ended or failed: the iteration, the branch, its ended task."""
        self._iteration = 0

    def place(self) -> Place:
        self._has_calls = True
        return Place(self.here(), _clock())

    def here(self) -> Branch:
        root, strand = self.root, _strand()
        if strand not in self._branches:
            if isinstance(strand, threading.Thread):
                self._add_threads(strand)
            elif strand.get_loop() in _watched_loops:
                self._add_task(strand, root)
            else:  # The handler runs a loop of its own. Tasks are numbered as they are created.
                watch(strand.get_loop())
                for task in sorted(asyncio.all_tasks(), key=_order_of_creation):
                    self._add_task(task, root)
        return self._branches[strand]

    def continue_in(self, strand: Strand, branch: Branch) -> None:
        """From now on, calls made on this strand belong to that branch."""
        self._branches[strand] = branch

    def live_tasks(self, step: str | None) -> list[Branch]:
        """The branches on asyncio tasks that were started inside this step, or outside any."""
        return list(self._live.get(step, ()))

    def is_alone(self, branch: Branch, step: str | None) -> bool:
        """Is this the handler's own branch, with no other beside it?"""
        return branch is self.root and not (
            self.threads or self._live.get(None) or self._live.get(step)
        )

    def note_failure(self, branch: Branch) -> None:
        """One of rtq's calls is about to raise in this branch."""
        if _running_loop():
            self._remember(branch, None)

    def is_cancelled_for_a_failure(self, branch: Branch) -> bool:
        """Is the branch being cancelled because another has just failed, as a TaskGroup does?

        The alternative is that the handler has given up on it, by a timeout or in a race.
        """
        line = list(branch.line())
        for _, failed, task in self._recent:
            error = task.exception() if task and not task.cancelled() else None
            group = failed.parent if task else failed
            if (task and not error) or failed is branch or not group or group not in line:
                continue
            if task and failed in line:  # If its main task fails, `asyncio.run` cancels the rest.
                return True
            # Siblings that share a timeout all reach it at once, so one did not cancel another.
            top = line.index(group) - (not isinstance(error, TimeoutError))
            if all(_is_cancelling(each) for each in line[: max(top, 0) + 1]):
                return True
        return False

    def _move_root(self, strand: Strand) -> None:
        if (branch := self._branches.get(strand)) and branch is not self.root:
            self._live[branch.step].discard(branch)
            self.root.children[branch.step] -= 1
        self._branches[strand], self.root.strand = self.root, ref(strand)

    def _add_task(self, task: asyncio.Task[Any], parent: Branch) -> None:
        step = enclosing_step.get()  # Replays skip steps, so a step's tasks are numbered apart.
        path = f"{parent.path}.{parent.children[step]}".removeprefix(".")
        parent.children[step] += 1
        branch = Branch(ref(task), parent, path, _clock(), step, sys.exception())
        if self._branches.setdefault(task, branch) is branch:
            self._live.setdefault(step, set()).add(branch)
            task.add_done_callback(partial(self._note_end, branch))

    def _add_threads(self, caller: threading.Thread) -> None:
        """Number all the attempt's threads by age, including those that have made no call yet."""
        older = self._older_threads
        others = [t for t in threading.enumerate() if older and t not in older and not t.daemon]
        with _thread_lock:
            for thread in (*others, caller):
                if thread not in self._branches:
                    path = f"t{len(self.threads)}"
                    self.threads[path] = Branch(ref(thread), self.root, path, _clock())
                    self._branches[thread] = self.threads[path]

    def _note_end(self, branch: Branch, task: asyncio.Task[Any]) -> None:
        self._live[branch.step].discard(branch)
        branch.handling = None
        if not self._has_calls:
            return
        self._remember(branch, task)
        if task.cancelled():
            self.cancelled_paths.add(branch.path)
        elif self.is_unwinding:
            task.exception()  # Otherwise asyncio logs each branch's `Suspended` as unretrieved.
            task.get_loop().call_later(_UNWIND_SECONDS, self._cancel_handler)

    def _cancel_handler(self) -> None:
        """The handler may be stuck, waiting on a queue or an event for a branch that has ended."""
        task = self.root.strand()
        if isinstance(task, asyncio.Task) and not (self.has_handler_ended or task.cancelling()):
            task.get_loop().call_soon_threadsafe(task.cancel)

    def _remember(self, branch: Branch, task: asyncio.Task[Any] | None) -> None:
        if not self._recent:
            asyncio.get_running_loop().call_soon(self._forget_old)
        self._recent.append((self._iteration, branch, task))

    def _forget_old(self) -> None:
        self._iteration += 1
        self._recent = [
            each for each in self._recent if self._iteration - each[0] < _RECENT_ITERATIONS
        ]
        if self._recent:
            asyncio.get_running_loop().call_soon(self._forget_old)


def watch(loop: asyncio.AbstractEventLoop) -> None:
    """Note which task starts which on this loop, since asyncio does not say."""
    if loop in _watched_loops:
        return
    own_factory: Any = loop.get_task_factory()

    def factory(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = (
            own_factory(loop, work, **options)
            if own_factory
            else asyncio.Task(work, loop=loop, **options)
        )
        if (found := origin.get()) and not found.is_over:
            found.tree._add_task(task, found.tree.here())
        return task

    _watched_loops.add(loop)
    loop.set_task_factory(factory)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def current_task() -> asyncio.Task[Any] | None:
    loop = _running_loop()
    return asyncio.current_task(loop) if loop else None


def _strand() -> Strand:
    return current_task() or threading.current_thread()


def _order_of_creation(task: asyncio.Task[Any]) -> int:
    with suppress(ValueError):
        return int(task.get_name().removeprefix("Task-"))
    return 0


def _is_cancelling(branch: Branch) -> bool:
    return bool((task := branch.task) and task.cancelling())
