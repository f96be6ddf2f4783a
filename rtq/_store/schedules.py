"""Firing and listing schedules."""

from __future__ import annotations

import os

from cronsim import CronSimError

from rtq._calls import calls
from rtq._codec import framing
from rtq._connections.ops import Argument, Op, Script, pairs, read_hash, text
from rtq._core import units
from rtq._core.errors import InvalidInput, InvalidState
from rtq._core.text import quote
from rtq._core.units import from_ms
from rtq._declarations.schedules import Schedule, ScheduleInfo, Timetable
from rtq._store import enqueue, requests
from rtq._store.requests import Intent

_REMEMBER_MS = 30 * 86_400_000
_OVERDUE_MS = 10_000


class Ticker:
    """One worker's view of one schedule."""

    def __init__(self, schedule: Schedule, app: str = "app") -> None:
        self.schedule = schedule
        self._declaration = schedule.declaration(app)
        self.is_declared = False
        self.problem: str | None = None
        """Why it could not fire at the last try."""
        self._last_tick: int | None = None
        self._looked_at = self._next_tick = 0

    def _tell(self, now: int, tick: int | None) -> Op[int]:
        schedule = self.schedule
        remember_ms = schedule.timetable.after(now) - now + _REMEMBER_MS
        args: list[Argument] = [self._declaration, remember_ms, self._last_tick or ""]
        if tick is None:
            args += "", schedule.packed_call()
        else:
            (call,) = yield from enqueue.complete([schedule.call_at(tick)])
            args += tick, *enqueue.encode(call)
        reply = pairs((yield Script("tick", args)))
        self._last_tick = reply["last_tick"]
        self.is_declared = tick is None or "is_new" not in reply  # A tick stores no call.
        return int(reply["now"])

    def advance(self, now: int) -> Op[int]:
        """Fire the latest tick that is due at `now`, if any. Returns when the next one is."""
        timetable = self.schedule.timetable
        if not self.is_declared:
            now = yield from self._tell(now, None)
        elif self._looked_at <= now < self._next_tick:
            return self._next_tick
        if tick := timetable.latest(self._last_tick or now, now):
            yield from self._tell(now, tick)
        self._looked_at, self._next_tick = now, timetable.after(now)
        return self._next_tick


def run_now(name: str, by: str, intent: Intent | None = None) -> Op[str]:
    """Enqueue the call of the schedule with this id, between its ticks. Returns the task's id."""
    unknown = InvalidInput(f"no worker has declared a schedule named {quote(name)}")
    now, stored = yield from read_hash("schedule_calls", [units.name("a schedule's name", name)])
    if name not in stored:
        raise unknown
    _, *plain = framing.unpack(stored[name])
    id = f"{name}@{from_ms(now):%Y-%m-%dT%H:%M:%SZ}~{os.urandom(3).hex()}"
    (call,) = yield from enqueue.complete([calls.from_plain([id, *plain])])
    args = [name, requests.options(by, intent), *enqueue.encode(call)]
    reply = yield Script("run_schedule", args, replicate=True)
    code, task = requests.outcome(f"schedule {name}", reply)
    if code == "unfinished":
        raise InvalidState(f"schedule {name} may not overlap, and its task {task} is unfinished")
    if code == "not_found":
        raise unknown
    return task


def listing(runs: int) -> Op[list[ScheduleInfo]]:
    now, stored = yield from read_hash("schedules")
    found = []
    for id, lines in sorted(stored.items()):
        fields = dict(line.split(" ", 1) for line in text(lines).split("\n"))
        if int(fields["forget_at"]) < now or fields.get("retired_with") == fields["forget_at"]:
            continue
        try:
            timetable, ticks = Timetable.parse(fields["timetable"]), [now]
            for _ in range(runs):
                ticks.append(timetable.after(ticks[-1]))
            words, due_at = str(timetable), timetable.after(int(fields["last_tick"]))
        except (ValueError, LookupError, CronSimError):  # A later release has declared it.
            words, due_at, ticks = fields["timetable"], now, []
        info = ScheduleInfo(
            id=id,
            name=fields.get("name", id),
            handler=fields["handler"],
            timetable=words,
            overlap=fields["overlap"] == "1",
            last_task=fields.get("last_task"),
            next_runs=[from_ms(tick) for tick in ticks[1:]],
            overdue=due_at + _OVERDUE_MS < now,
        )
        found.append(info)
    return found
