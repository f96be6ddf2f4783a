"""An attempt's view of its task's stored steps: finding them, adding to them, and ending."""

from __future__ import annotations

import asyncio
import json
import sys
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NoReturn

from rtq._core import values
from rtq._core.calls import lines
from rtq._core.endings import AttemptEnded, Fatal, Suspended
from rtq._core.errors import InvalidState
from rtq._core.reports import Report, failure_report
from rtq._core.text import describe
from rtq._replay import branches, failures, keys
from rtq._replay.activity import Activity, Flow
from rtq._replay.channel import Channel
from rtq._replay.effects import Effects, enclosing_step
from rtq._replay.failures import Failure
from rtq._store.ops import SLICE, Argument, chunks, pairs
from rtq._store.rows import Row
from rtq._store.step_rows import StepPage, StepRow

# Like spawns, or waits for the same tasks, can stand in for each other.
_IN_ORDER = ("step", "receive", "ask", "sleep")
# What a task is said to wait for, if it waits for several things.
_WAITS = ("question", "signal", "task", "sleep")
_NOT_DURABLE = "asyncio's timeouts and races are not durable; use timeout= or ctx.wait_for"


@dataclass
class Entry:
    """One durable call of the handler."""

    key: str
    kind: str
    name: str
    stored: StepRow | None

    def lines(self, **fields: object) -> str:
        return lines({"kind": self.kind, "name": json.dumps(self.name), **fields})


class Journal:
    def __init__(
        self,
        channel: Channel,
        job_id: int,
        id: str,
        attempt: int,
        task: Row,
        effects: Effects,
        root: branches.Branch,
        classify: Callable[[BaseException], Report],
    ) -> None:
        self.activity = Activity(root)
        self.classify = classify
        self.effects = effects
        self.attempt = attempt
        self.room: int = task.get("step_room", 1)
        self.has_checked_budget = False
        self.waits_going = 0
        self.has_cancelled_a_wait = False
        self.newly_spawned: set[str] = set()
        """The names of the handlers."""
        self.spawned_as: dict[str, str] = {}
        """The id of each spawned call's task. A call gets a new id at each replay."""
        self._channel, self._job_id, self._id = channel, job_id, id
        self._unvisited, self._next_page = StepPage.of(pairs(task.get("steps", ())))
        self._lock = threading.Lock()
        self._occurrences: Counter[str] = Counter()
        self._places: dict[str, branches.Place] = {}
        self._unstored_failures: dict[str, tuple[str, bytes]] = {}
        self._loose_ends = branches.LooseEnds()
        self._fatal: Fatal | None = None

    def load(self) -> Flow[None]:
        while self._next_page:
            reply = yield from self.read("steps", [self._id, self._next_page])
            rows, self._next_page = StepPage.of(reply)
            self._unvisited |= rows

    def find(self, kind: str, name: str, *identity: object) -> Entry:
        """The next occurrence of a call. The order of these calls is all that tells like ones
        apart, so an async call makes its own before it is awaited."""
        self.activity.require_open()
        outer = enclosing_step.get()
        if outer and kind != "step":
            raise InvalidState(
                f"a step's function cannot {kind.replace('result', 'wait')}, "
                "since it does not run in a replay; do that in the handler"
            )
        if self.has_cancelled_a_wait:
            self._fail(f"the handler cancelled a wait and went on; {_NOT_DURABLE}")
        if self._fatal:
            raise self._fatal
        digest = keys.digest(kind, outer, *identity)
        with self._lock:
            if kind in _IN_ORDER:
                self._require_order(digest, kind, name)
            self._loose_ends.note_call(self.activity.root)
            self._occurrences[digest] += 1
            self.waits_going += kind not in ("step", "spawn")
            key = f"{digest}-{self._occurrences[digest]}"
        for error, _ in failures.related(sys.exception()):
            if failure := failures.failure_of(error):
                failure.handled_with.append(key)
        return Entry(key, kind, name, self._unvisited.pop(key, None))

    def _require_order(self, digest: str, kind: str, name: str) -> None:
        place, earlier = branches.Place.here(self.activity.root), self._places.get(digest)
        self._places[digest] = place
        if earlier and not place.always_follows(earlier):
            self._fail(
                f"concurrent branches each have a {kind} {name!r}, which a replay could not tell "
                "apart; name them apart" + ", or pass different arguments" * (kind == "step")
            )

    def _fail(self, problem: str) -> NoReturn:
        """Catching it does not help."""
        self._fatal = Fatal(problem)
        raise self._fatal

    def end_wait(self) -> None:
        with self._lock:
            self.waits_going -= 1

    def read(self, question: str, subject: Any) -> Flow[Any]:
        return _answered(self._channel.read(self._job_id, question, subject))

    def write(self, kind: str, value: str | bytes, *more: Argument) -> Flow[dict[str, Any]]:
        reply: dict[str, Any] = yield from _answered(
            self._channel.ask(self._job_id, kind, value, more)
        )
        self.room = reply.get("room", self.room)
        return reply

    def note_failure(self, entry: Entry, detail: dict[str, Any], **fields: object) -> None:
        """It is stored only once the handler goes on from it, so most failures never are."""
        self.effects.pass_step(self.attempt)
        self.note_raised(entry)
        self._unstored_failures[entry.key] = entry.lines(failed=1, **fields), values.pack(detail)

    def note_raised(self, entry: Entry) -> None:
        """A failure, new or replayed, is about to be raised in the handler."""
        with self._lock:
            self._loose_ends.note_failure(entry.key, self.activity.root)

    def store_failures(self) -> Flow[None]:
        for key, (fields, detail) in list(self._unstored_failures.items()):
            yield from self.write("step", detail, key, fields)
            self._unstored_failures.pop(key, None)

    def close(self, error: BaseException | None) -> None:
        """The handler has returned, or raised `error`."""
        went_on = self.has_cancelled_a_wait or self.waits_going
        if went_on and error is None and not self.activity.has_stopped():
            self._fatal = Fatal(f"the handler went on without a wait that it began; {_NOT_DURABLE}")
        self.activity.close()

    async def aclose(self, error: BaseException | None) -> None:
        """Also let the steps in flight finish, since they are being paid for."""
        self.close(error)
        if not isinstance(error, asyncio.CancelledError | AttemptEnded):
            await self.activity.drain()

    def conclude(self, error: BaseException | None) -> Flow[Report | None]:
        """Store and forget what the ending calls for. May return a report that overrules it."""
        if isinstance(error, asyncio.CancelledError | AttemptEnded):
            return self._suspension() if self.activity.is_suspended else None
        escaping = failures.escaping_with(error)
        # The suspension may have come while a failure was on its way out.
        suspends = self.activity.is_suspended and (
            not escaping or any(isinstance(e, Suspended) for e, _ in failures.related(error))
        )
        yield from self._forget([] if suspends else escaping)
        yield from self.store_failures()
        if suspends or error is None:
            self._fatal = self._fatal or self._replaced_spawn()
        if self._fatal:
            return failure_report("error", describe(self._fatal), kind="Fatal", fatal=1)
        return self._suspension() if suspends else None

    def _forget(self, escaping: list[Failure]) -> Flow[None]:
        # Newest first, so that signals are put back in order.
        forgotten = [key for each in escaping for key in (*reversed(each.handled_with), each.key)]
        if escaping:  # Or each of them would fail an attempt of its own, without being tried again.
            forgotten += self._loose_ends.keys()
        for chunk in chunks(forgotten, SLICE):
            yield from self.write("forget", "", *chunk)
        for key in forgotten:
            self._unstored_failures.pop(key, None)

    def _replaced_spawn(self) -> Fatal | None:
        for row in self._unvisited.values() if self.newly_spawned else ():
            if row.fields["kind"] == "spawn" and row.name in self.newly_spawned:
                return Fatal(
                    f"a replay spawned {row.name} with other arguments than before; work out "
                    f"times and random values in a step, then retry from the step {row.name!r}"
                )
        return None

    def _suspension(self) -> Report:
        blocked = self.activity.blocked
        fields = {
            "waiting_for": min(blocked.values(), key=_WAITS.index, default="sleep"),
            "question": next((key for key in blocked if blocked[key] == "question"), None),
        }
        effects = self.effects.to_store(self.attempt, is_concurrent=self.activity.is_concurrent)
        return Report("suspended", effects, lines(fields))


def _answered(answer: Future[Any]) -> Flow[Any]:
    if (value := (yield answer)) is None:
        raise AttemptEnded
    return value
