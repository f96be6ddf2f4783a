"""Signalling a task, pausing a queue, and opening or resetting a breaker."""

from __future__ import annotations

from typing import NamedTuple

from rtq._connections.ops import Op
from rtq._core import units
from rtq._core.errors import InvalidState, TaskNotFound
from rtq._core.text import suggest
from rtq._models.fleet import BreakerInfo
from rtq._operator.changing.changes import Result
from rtq._operator.fleet import resources, status
from rtq._store import actions


class Paused(NamedTuple):
    changed: bool
    words: str
    warning: str | None


class Reset(NamedTuple):
    breaker: BreakerInfo
    warning: str | None


def send(id: str, name: str, value: object, by: str, *, key: str | None = None) -> Op[Result]:
    try:
        yield from actions.send(id, name, value, key, by=by)
    except (InvalidState, TaskNotFound) as error:
        return Result("send", [], {id: error})
    return Result("send", [id], {}, what=f"{name} to task {id}")


def set_paused(queue: str, paused: bool, by: str) -> Op[Paused]:
    known = [each.name for each in (yield from status.snapshot()).queues]
    if changed := (yield from actions.pause(queue, paused, by)):
        words = f"Paused {queue}. Running attempts go on." if paused else f"Resumed {queue}."
    else:
        words = f"Queue {queue} was {'paused already' if paused else 'not paused'}."
    if queue in known:
        return Paused(changed, words, None)
    return Paused(changed, words, f"It has no tasks and no workers{suggest(queue, known) or '.'}")


def open_breaker(name: str, duration: object, by: str) -> Op[BreakerInfo]:
    yield from actions.open_breaker(units.resource_name("the resource", name), duration, by)
    return (yield from resources.breaker(name))


def reset_breaker(name: str, by: str) -> Op[Reset]:
    before = yield from resources.breaker(units.resource_name("the resource", name))
    yield from actions.reset_breaker(name, by)
    after = yield from resources.breaker(name)
    if before.state != "closed":
        return Reset(after, None)
    hint = suggest(name, [info.name for info in (yield from resources.tripped())])
    return Reset(after, f"{name} was closed already{hint or '.'}")
