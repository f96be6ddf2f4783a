"""Timetables: when a schedule ticks. Times are milliseconds on the server's clock."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim

from rtq._calls.calls import Call, from_plain, lines, require_call, to_plain
from rtq._codec import framing
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._declarations.cron import read_cron

_MAX_ID = units.MAX_NAME - 30  # The id of each of its tasks is this id and the tick's time.
_MAX_NAME = 100


@lru_cache(maxsize=1024)  # Schedules that are due together mostly share their timetables.
def _next_cron_tick(cron: str, timezone: str, ms: int) -> int:
    ticks = CronSim(cron, units.from_ms(ms).astimezone(ZoneInfo(timezone)))
    # Within an hour that repeats, the next local time may be one that has already passed.
    return next(tick for moment in ticks if (tick := int(moment.timestamp()) * 1000) > ms)


@dataclass(frozen=True)
class Timetable:
    """A cron expression in a time zone, or an interval counted from the Unix epoch."""

    cron: str = ""
    timezone: str = "UTC"
    every_ms: int = 0

    @classmethod
    def checked(cls, cron: str | None, timezone: str | None, every: object) -> Timetable:
        if (cron is None) == (every is None):
            raise InvalidInput("a schedule takes either cron='0 9 * * *' or every='15m'")
        if cron is None:
            if timezone is not None:
                raise InvalidInput("timezone goes with cron; an interval is the same in every zone")
            every_ms = units.duration_ms("every", every)
            if every_ms < 1000:
                raise units.refuse("every", "1 second or longer", every)
            return cls(every_ms=every_ms)
        return cls(*read_cron(cron, timezone))

    @classmethod
    def parse(cls, text: str) -> Timetable:
        first, _, rest = text.partition(" ")
        return cls(rest, first) if rest else cls(every_ms=int(first))

    def encoded(self) -> str:
        return f"{self.timezone} {self.cron}" if self.cron else str(self.every_ms)

    def __str__(self) -> str:
        if self.cron:
            return f"{self.cron} ({self.timezone})"
        return f"every {units.format_duration(self.every_ms / 1000)}"

    def after(self, ms: int) -> int:
        """The first tick later than `ms`."""
        if not self.cron:
            return (ms // self.every_ms + 1) * self.every_ms
        return _next_cron_tick(self.cron, self.timezone, ms)

    def latest(self, since: int, now: int) -> int | None:
        """The last tick after `since` and up to `now`. Bisection copes with a long gap."""
        if (first := self.after(since)) > now:
            return None
        if self.after(first) > now:
            return first
        low, high = since, now
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.after(middle) <= now else (low, middle)
        return self.after(low)


@dataclass(frozen=True)
class Schedule:
    name: str
    timetable: Timetable
    call: Call[Any]
    overlap: bool

    @classmethod
    def checked(
        cls,
        name: str,
        call: Call[Any],
        cron: str | None,
        timezone: str | None,
        every: object,
        overlap: bool,
    ) -> Schedule:
        if len(name := units.name("a schedule's name", name)) > _MAX_NAME:
            raise units.refuse("a schedule's name", f"at most {_MAX_NAME} characters", name)
        if require_call("schedule", call)._template.options.keys() & {"id", "after"}:
            raise InvalidInput("a scheduled call takes no id or after: each tick is a new task")
        if overlap not in (True, False, None):
            raise units.refuse("overlap", "True or False", overlap)
        return cls(name, Timetable.checked(cron, timezone, every), call, bool(overlap))

    def _ids(self, app: str) -> list[str]:
        """Candidates for its id. Redis picks the first that no other handler's schedule has."""
        handler = self.call._template.name
        digest = hashlib.sha256(f"{handler} {app}".encode()).hexdigest()[:8]
        ids = [self.name, f"{self.name}~{handler}", f"{self.name}~{digest}"]
        return [id for id in ids if len(id) <= _MAX_ID]

    def declaration(self, app: str) -> str:
        """See lua/storage/schedules.lua."""
        template = self.call._template
        has_queue = not template.by_name or "queue" in template.options
        fields = {
            "name": self.name,
            "ids": " ".join(self._ids(app)),
            "timetable": self.timetable.encoded(),
            "overlap": int(self.overlap),
            "handler": template.name,
            "queue": template.queue if has_queue else "",
            "app": app,
            "app_handler": template.name,
        }
        return lines(fields)


def pack_call(call: Call[Any]) -> bytes:
    """A schedule's call as it is stored. It has no id, since each tick has its own."""
    return framing.pack(["", *to_plain(call)[1:]])


def unpack_call(packed: bytes, id: str) -> Call[Any]:
    return from_plain([id, *framing.unpack(packed)[1:]])


def tick_id(schedule: str, tick: int) -> str:
    return f"{schedule}@{units.from_ms(tick):%Y-%m-%dT%H:%M:%SZ}"
