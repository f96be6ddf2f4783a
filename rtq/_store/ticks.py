"""Firing schedules. Any worker may fire any schedule, and Redis lets each tick through once."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

from rtq._codec.errors import Unreadable
from rtq._connections.ops import Argument, Op, Script, chunks, pairs, text
from rtq._core.errors import InvalidInput
from rtq._core.text import clip
from rtq._declarations.schedules import Schedule, tick_id
from rtq._store import enqueue
from rtq._store.schedules import NO_WORKER, Stored, call_of
from rtq._wording.logs import log

_NO_CALL = ("",) * 5
_MAX_PROBLEM = 500


class Looked(NamedTuple):
    """Both are milliseconds on the server's clock."""

    now: int
    next_look: float


class _Verdict(NamedTuple):
    """As lua/entry_points/fire_schedules.lua takes it."""

    next_tick: int
    tick: int | None = None
    call: Sequence[Argument] = _NO_CALL
    problem: str = ""


def declare(schedules: Sequence[Schedule], app: str, since: int | None = None) -> Op[None]:
    """For a worker that has joined. If Redis has lost a schedule, it goes on from `since`."""
    for chunk in chunks(schedules):
        lines = [each.declaration(app) for each in chunk]
        yield Script("declare_schedules", [since or "", *lines])


def _judge(stored: Stored, packed: bytes, now: int) -> Op[_Verdict]:
    if not (timetable := stored.timetable):
        return _Verdict(stored.last_tick, problem="a worker cannot read its timetable")
    first = timetable.after(stored.last_tick)
    if not (tick := timetable.latest(stored.last_tick, now)):
        return _Verdict(first)
    if not packed:
        return _Verdict(first, problem=NO_WORKER)
    try:
        call = yield from call_of(packed, tick_id(stored.id, tick))
    except (InvalidInput, Unreadable) as error:
        return _Verdict(first, problem=clip(" ".join(str(error).split()), _MAX_PROBLEM))
    return _Verdict(timetable.after(now), tick, enqueue.encode(call))


def fire_slice() -> Op[Looked]:
    """Fire the latest tick of some of the schedules that are due."""
    reply = pairs((yield Script("find_due_schedules", [random.getrandbits(30)])))
    args: list[Argument] = []
    problems = {}
    for id, lines, packed in reply["due"]:
        stored = Stored.parse(text(id), lines)
        verdict = yield from _judge(stored, packed, reply["now"])
        args += id, stored.fields["revision"], verdict.tick or "", verdict.next_tick
        args += verdict.problem, *verdict.call
        problems[id] = verdict.problem
    if args:
        for id in (yield Script("fire_schedules", args)):
            if problems[id] != NO_WORKER:  # That is normal while an app is scaled to zero.
                log.error("the schedule %s cannot fire: %s", text(id), problems[id])
    return Looked(reply["now"], reply.get("next_look", math.inf))


def fire_due() -> Op[None]:
    """Fire all that is due now. Ticks that fall due meanwhile may be left."""
    first = looked = yield from fire_slice()
    while looked.next_look <= first.now:
        looked = yield from fire_slice()
