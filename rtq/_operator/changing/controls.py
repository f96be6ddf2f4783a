"""Signals, pauses, changes to breakers and limits, erasing a tenant, and moving a namespace."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from rtq._connections.ops import Op
from rtq._core import units
from rtq._core.errors import InvalidState, TaskNotFound
from rtq._core.text import suggest
from rtq._core.units import from_ms
from rtq._declarations.slips import is_one_slip
from rtq._operator.changing.changes import Result
from rtq._operator.fleet import handlers, resources, status
from rtq._store import actions, erasure, fleet, moves, overrides, pauses, usage
from rtq._store.requests import Intent

_RECENTLY = timedelta(days=31)

count_for_erasure = erasure.count
move, cancel_move = moves.move, moves.cancel


class Applied(NamedTuple):
    changed: bool
    words: str
    warning: str | None = None
    """Set if the name may have been mistyped."""


def send(
    id: str,
    name: str,
    value: object,
    by: str,
    *,
    key: str | None = None,
    intent: Intent | None = None,
) -> Op[Result]:
    try:
        yield from actions.send(id, name, value, key, by=by, intent=intent)
    except (InvalidState, TaskNotFound) as error:
        return Result("send", [], {id: error})
    return Result("send", [id], {}, what=f"{name} to task {id}")


def deliver(id: str, name: str, value: object, key: str | None, intent: Intent | None) -> Op[None]:
    """Send a program's signal. Unlike a person's, it makes no event, and a refusal is raised."""
    return actions.send(id, name, value, key, intent=intent)


def set_paused(
    kind: str, name: str, paused: bool, by: str, intent: Intent | None = None
) -> Op[Applied]:
    """`kind` is "queue" or "handler"."""
    found = yield from status.snapshot()
    if kind == "queue":
        known, doubt = [each.name for each in found.queues], "It has no tasks and no workers"
    else:
        known = [*found.paused_handlers, *(each.name for each in (yield from handlers.published()))]
        known += (each for worker in found.workers for each in worker.handlers)
        doubt = "No worker has published a handler of that name"
    if changed := (yield from pauses.change(kind, name, paused, by, intent)):
        words = f"Paused {name}. Running attempts go on." if paused else f"Resumed {name}."
    else:
        words = f"{kind.capitalize()} {name} was {'paused already' if paused else 'not paused'}."
    warning = None if name in known else f"{doubt}{suggest(name, known) or '.'}"
    return Applied(changed, words, warning)


def doubt_about_resource(name: str) -> Op[str | None]:
    """A warning, unless the resource is declared, tripped, or needed by a handler."""
    info = yield from resources.breaker(units.resource_name("the resource", name))
    known = yield from fleet.declared_resources()
    for handler in (yield from handlers.published()):
        known.update(handler.options.get("needs", ()))
    if name in known or info.declared_as in known or info.state != "closed":
        return None
    return (
        f"No app declares {name}, and no handler is known to need it{suggest(name, known) or '.'}"
    )


def open_breaker(name: str, duration: object, by: str, intent: Intent | None = None) -> Op[Applied]:
    length = units.format_duration(units.positive_duration_ms("the duration", duration) / 1000)
    warning = yield from doubt_about_resource(name)
    yield from actions.open_breaker(name, duration, by, intent)
    return Applied(True, f"Opened the breaker of {name} for {length}.", warning)


def reset_breaker(name: str, by: str, intent: Intent | None = None) -> Op[Applied]:
    if (yield from actions.reset_breaker(units.resource_name("the resource", name), by, intent)):
        return Applied(True, f"Closed the breaker of {name}.")
    hint = suggest(name, [info.name for info in (yield from resources.breakers()) if info.cause])
    words = f"{name} was closed already{hint or '.'}"
    return Applied(False, words, words)


def _doubt_if_unused(name: str) -> Op[str | None]:
    """A pattern covers a mistyped customer too, so compare the name with those that are used."""
    since = from_ms((yield from fleet.now_ms())) - _RECENTLY
    used = {each.name for each in (yield from resources.usage())}
    for row in (yield from usage.read(since, by="resource")):
        used.update((row.resource or "").split())
    meant = next((each for each in sorted(used) if is_one_slip(name, each)), None)
    if name in used or not meant:
        return None
    return f"No task is known to use {name}; did you mean {meant!r}?"


def set_limits(name: str, limits: Mapping[str, object], by: str) -> Op[Applied]:
    """A limit that is None is cleared."""
    changed = yield from overrides.change(name, limits, by)
    if any(value is not None for value in limits.values()):
        warning = None
        if "*" not in name:
            warning = (yield from doubt_about_resource(name)) or (yield from _doubt_if_unused(name))
        return Applied(changed, f"Set the limits of {name}.", warning)
    if changed:
        return Applied(True, f"Cleared the override of {name}.")
    hint = suggest(name, (yield from overrides.read()).keys() - {name})
    return Applied(False, f"{name} had no such override{hint or '.'}")


def erase(prefix: str, tenant: str, by: str, timeout: float) -> Op[dict[str, int]]:
    return erasure.Erasure(prefix, tenant, by, timeout).run()
