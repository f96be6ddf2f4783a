"""Making, changing and reading schedules. ticks.py fires them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

from cronsim import CronSimError

from rtq._calls.calls import Call, lines
from rtq._connections.ops import Argument, Op, Script, pairs, read_hash, text
from rtq._core import units
from rtq._core.errors import InvalidInput, InvalidState, ScheduleNotFound
from rtq._core.text import quote
from rtq._core.units import from_ms
from rtq._declarations.schedules import Schedule, Timetable, pack_call, tick_id, unpack_call
from rtq._models.schedules import ScheduleInfo
from rtq._store import enqueue, fleet, requests
from rtq._store.requests import Intent

Change: TypeAlias = Literal["pause", "resume", "skip", "delete"]

NO_WORKER = "no live worker declares it"
NEXT_RUNS = 3
PAGE = 100
_OVERDUE_MS = 10_000


@dataclass(frozen=True)
class Stored:
    """A schedule's stored lines. docs/contributing/storage.md explains them."""

    id: str
    fields: dict[str, str]

    @classmethod
    def parse(cls, id: str, stored: bytes) -> Stored:
        return cls(id, dict(line.split(" ", 1) for line in text(stored).split("\n")))

    @property
    def last_tick(self) -> int:
        return int(self.fields["last_tick"])

    @cached_property
    def timetable(self) -> Timetable | None:
        """None if a later release has stored it, or this machine lacks its time zone."""
        try:
            timetable = Timetable.parse(self.fields["timetable"])
            timetable.after(self.last_tick)
        except (ValueError, LookupError, CronSimError):
            return None
        return timetable

    def info(self, now: int, runs: int = NEXT_RUNS) -> ScheduleInfo:
        fields, timetable, is_paused = self.fields, self.timetable, "paused" in self.fields
        ticking = None if is_paused else timetable
        ticks = [now]
        while ticking and len(ticks) <= runs:
            ticks.append(ticking.after(ticks[-1]))
        return ScheduleInfo(
            id=self.id,
            name=fields.get("name", self.id),
            handler=fields["handler"],
            tenant=fields.get("tenant"),
            timetable=str(timetable or fields["timetable"]),
            cron=timetable.cron if timetable and timetable.cron else None,
            timezone=timetable.timezone if timetable and timetable.cron else None,
            every=timetable.every_ms / 1000 if timetable and timetable.every_ms else None,
            overlap=fields["overlap"] == "1",
            in_code="is_put" not in fields,
            paused=is_paused,
            last_task=fields.get("last_task"),
            next_runs=[from_ms(tick) for tick in ticks[1:]],
            overdue=ticking is not None and ticking.after(self.last_tick) + _OVERDUE_MS < now,
            problem=fields.get("problem"),
        )


class Page(NamedTuple):
    schedules: list[ScheduleInfo]
    last: str | None
    """The id after which the next page begins, if there is one."""


def _checked_id(id: str) -> str:
    return units.name("a schedule's name", id)


def _unknown(id: str) -> ScheduleNotFound:
    return ScheduleNotFound(f"there is no schedule named {quote(id)}")


def in_code(id: str) -> InvalidState:
    return InvalidState(
        f"the schedule {id} is declared in an app's code; change it there, or pause it"
    )


def _read(id: str, *, with_call: bool = False) -> Op[tuple[Stored, int, bytes | None]]:
    """The schedule, the server's time, and the schedule's packed call."""
    reply = pairs((yield Script("read_schedule", [_checked_id(id), "with_call" * with_call])))
    if "lines" not in reply:
        raise _unknown(id)
    return Stored.parse(id, reply["lines"]), reply["now"], reply.get("call")


def get(id: str, runs: int = NEXT_RUNS) -> Op[ScheduleInfo]:
    stored, now, _ = yield from _read(id)
    return stored.info(now, runs)


def get_with_call(id: str, runs: int) -> Op[tuple[ScheduleInfo, Call[Any] | None]]:
    """The call's arguments are as they were stored. Release 1.0 stored no calls."""
    stored, now, packed = yield from _read(id, with_call=True)
    return stored.info(now, runs), unpack_call(packed, id) if packed else None


def put(schedule: Schedule) -> Op[ScheduleInfo]:
    """The call is completed now, so that a worker can fire it without reading its arguments."""
    (call,) = yield from enqueue.ready([schedule.call])
    template, now = call._template, (yield from fleet.now_ms())
    if template.options.get("expires_at"):
        raise InvalidInput("a schedule's expires must be a duration, which counts from each tick")
    fields = {
        "timetable": schedule.timetable.encoded(),
        "overlap": int(schedule.overlap),
        "handler": template.name,
        "queue": template.queue,
        "tenant": template.options.get("tenant"),
    }
    args: list[Argument] = [requests.new_id(), schedule.name, lines(fields), pack_call(call)]
    args += now, schedule.timetable.after(now)
    reply = yield Script("put_schedule", args, replicate=True)
    if reply == b"in_code":
        raise in_code(schedule.name)
    return Stored.parse(schedule.name, reply).info(now)


def change(
    id: str, action: Change, by: str, intent: Intent | None = None, *, tenant: str | None = None
) -> Op[bool]:
    """Returns whether anything changed. With `tenant`, another tenant's schedule is left alone."""
    more: dict[str, object] = {"tenant": tenant}
    if action in ("resume", "skip"):
        stored, now, _ = yield from _read(id)
        first_tick = stored.timetable.after(now) if stored.timetable else None
        more |= {"timetable": stored.fields["timetable"], "since": now, "first_tick": first_tick}
    args = [_checked_id(id), action, requests.options(by, intent, **more)]
    reply = yield Script("change_schedule", args, replicate=True)
    code, _ = requests.outcome(f"schedule {id}", reply)
    if code == "in_code":
        raise in_code(id)
    if code == "not_found" and action != "delete":
        raise _unknown(id)
    return code == "ok"


def call_of(packed: bytes, task_id: str) -> Op[Call[Any]]:
    """The arguments stay as they were stored, since this process may have another app's keys.

    Only a schedule in code that knows a handler just by its name has yet to be completed.
    """
    call = unpack_call(packed, task_id)
    if call._template.unknown_handlers:
        (call,) = yield from enqueue.ready([call])
    return call


def run_now(id: str, by: str, intent: Intent | None = None) -> Op[str]:
    """Enqueue a schedule's call between its ticks. Returns the task's id."""
    _, now, packed = yield from _read(id, with_call=True)
    if not packed:  # Release 1.0 stored no calls.
        raise _unknown(id)
    task_id = f"{tick_id(id, now)}~{os.urandom(3).hex()}"
    call = yield from call_of(packed, task_id)
    args = [id, requests.options(by, intent), *enqueue.encode(call)]
    reply = yield Script("run_schedule", args, replicate=True)
    code, task = requests.outcome(f"schedule {id}", reply)
    if code == "unfinished":
        raise InvalidState(f"schedule {id} may not overlap, and its task {task} is unfinished")
    if code == "busy":
        raise InvalidState(f"the sequence of schedule {id} is busy, and if_busy is reject")
    if code == "not_found":
        raise _unknown(id)
    return task


def _declared(stored: dict[str, bytes], now: int) -> Iterator[Stored]:
    for each in (Stored.parse(id, row) for id, row in stored.items()):
        forget_at = each.fields["forget_at"]
        if int(forget_at) >= now and each.fields.get("retired_with") != forget_at:
            yield each


def page(
    after: str | None = None,
    *,
    search: str | None = None,
    tenant: str | None = None,
    size: int = PAGE,
    runs: int = NEXT_RUNS,
) -> Op[Page]:
    """Schedules in order of id. `search` is part of an id, a handler or a tenant, in any case."""
    start = _checked_id(after) if after else ""
    wanted = (search or "").strip().lower()
    owner = "" if tenant is None else units.name("tenant", tenant)
    now, rows = yield from read_hash("schedules")
    found = {
        each.id: each
        for each in _declared(rows, now)
        if each.id > start and not owner and wanted in f"{each.id} {each.fields['handler']}".lower()
    }
    # One more than the page holds shows whether another page follows.
    last, missing = start, size + 1
    while missing:
        reply = pairs((yield Script("scan_schedules", [last, missing, wanted, owner])))
        found |= {id: Stored.parse(id, row) for id, row in pairs(reply["found"]).items()}
        missing -= len(reply["found"]) // 2
        if not (last := text(reply.get("last", b""))):
            break
    ids = sorted(found)[:size]
    return Page([found[id].info(now, runs) for id in ids], ids[-1] if len(found) > size else None)
