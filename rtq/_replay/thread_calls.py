"""Steps that are called from a thread which another step has started, or given work to.

Such a thread does not inherit context variables, so its calls are stored as if they were outside
any step. When that other step is tried again, its new try must still find them. So each call that
such a thread makes during a try is offered to an identical call during the next.
"""

from __future__ import annotations

import inspect
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from traceback import walk_stack
from types import FrameType
from typing import NamedTuple

from rtq._replay.entries import Entry, Identity, Record

_RUNS_THREADS = re.compile(r"(threading|concurrent\.futures|multiprocessing)\b")


class Offer(NamedTuple):
    entry: Entry
    """The call as the earlier try made it."""
    job: FrameType
    record: Record | None
    """None if it is not stored, so it is to run again."""


@dataclass(eq=False)
class _Tries:
    made: dict[str, tuple[Entry, FrameType]] = field(default_factory=dict)
    """Each call that was made during one of the step's tries, and its job, by its row's key."""
    offers: Mapping[Identity, dict[str, Offer]] = field(default_factory=dict)
    """Those that the current try has yet to repeat, by their rows' keys and in order."""


class ThreadCalls:
    def __init__(self) -> None:
        self._watched: dict[Entry, _Tries] = {}

    @contextmanager
    def watching(self, step: Entry) -> Iterator[None]:
        """The step, which may have several tries, runs inside this block."""
        self._watched[step] = _Tries()
        try:
            yield
        finally:
            del self._watched[step]

    def note(self, call: Entry) -> None:
        for tries in list(self._watched.values()):
            tries.made[call.row_key] = call, _job()

    def made_during(self, step: Entry) -> list[Entry]:
        return [call for call, _ in list(self._watched[step].made.values())]

    def offer(self, step: Entry, calls: list[Entry], stored: Mapping[str, Record]) -> None:
        """The step's next try begins. `calls` are from `made_during`."""
        tries, offers = self._watched[step], defaultdict[Identity, dict[str, Offer]](dict)
        for call in calls:
            key = call.row_key
            offers[_without_order(call.identity)][key] = Offer(*tries.made[key], stored.get(key))
        tries.offers = offers

    def take(self, identity: Identity) -> Offer | None:
        """The earlier call that this one repeats, if any."""
        by_step = [each.offers.get(_without_order(identity)) for each in [*self._watched.values()]]
        if not (open_offers := [each for each in by_step if each]):
            return None
        key, first = next(iter(open_offers[-1].items()))
        if first.job is _job():  # A job that goes on from one try to the next is not the step's.
            return None
        # Concurrent steps each offer the call, as it was stored when their own try ended.
        return max((each.pop(key) for each in open_offers if key in each), key=_progress)


def _progress(offer: Offer) -> int:
    """A call is stored as failed, is then forgotten, and at last completes."""
    row = offer.record and offer.record.row
    if not (row and row.has_ended):
        return 1
    return 0 if row.has_error else 2


def _without_order(identity: Identity) -> Identity:
    return identity.for_lookup()._replace(nth=0)


def _job() -> FrameType:
    """The frame of the function that the caller's thread, or its pool, was given to run."""
    return [
        frame
        for frame, _ in walk_stack(inspect.currentframe())
        if not _RUNS_THREADS.match(frame.f_globals.get("__name__", ""))
    ][-1]
