"""All that a worker needs to know of an app, without importing it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from rtq._calls import calls
from rtq._declarations.schedules import Schedule, Timetable

ON_KILLED = "rtq.killed"
"""What a worker asks a runner to run, to have the app's `on_killed` hooks called."""


@dataclass(frozen=True)
class Manifest:
    url: str
    namespace: str
    app: str
    modes: dict[str, str]
    """The mode of each handler."""
    queues: list[str]
    handlers: dict[str, bytes]
    origins: dict[str, str]
    """For each handler, its queue and its module, with a space between."""
    resources: dict[str, str]
    probe_timeouts_ms: dict[str, int]
    """For the resources that have probe functions."""
    retention: str
    schedules: list[Schedule]
    is_named: bool = False
    """`app` is from `App(name=)`, and not from the module."""
    has_on_killed: bool = False
    has_chores: bool = False
    hold_after: dict[str, int] = field(default_factory=dict)
    """For the handlers for which a build can be held."""
    build: str = ""
    """Identifies the code of the app."""

    def to_plain(self) -> dict[str, Any]:
        schedules = [
            [each.name, each.timetable.encoded(), calls.to_plain(each.call), each.overlap]
            for each in self.schedules
        ]
        return vars(self) | {"schedules": schedules}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Manifest:
        schedules = [
            Schedule(name, Timetable.parse(timetable), calls.from_plain(call), overlap)
            for name, timetable, call, overlap in plain["schedules"]
        ]
        return replace(cls(**plain), schedules=schedules)
