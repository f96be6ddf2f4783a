"""rtq: a Redis-backed task queue for long-running autonomous work.

The names below and those in `rtq.testing` are the public API. Everything else is private.
"""

from typing import TYPE_CHECKING

from rtq._api.app import App
from rtq._api.breaker import Breaker
from rtq._api.current_context import current
from rtq._api.handler import Handler
from rtq._api.run import Run
from rtq._api.sequence import Sequence
from rtq._api.task import Task
from rtq._attempts.endings import Defer, Fatal, Outage, Suspended
from rtq._attempts.handoff import Handoff
from rtq._calls.calls import Call
from rtq._calls.options import Options
from rtq._core.errors import (
    Error,
    InvalidInput,
    InvalidState,
    Misconfigured,
    NotReplicated,
    RedisFull,
    ScheduleNotFound,
    StepFailed,
    StepInDoubt,
    TaskCancelled,
    TaskFailed,
    TaskNotFound,
    Unavailable,
    WaitTimeout,
)
from rtq._core.version import VERSION
from rtq._http_errors.outages import http_outage
from rtq._models.schedules import ScheduleInfo
from rtq._models.sequences import SequenceEntry, SequenceInfo
from rtq._models.tasks import (
    Action,
    Answer,
    Attempt,
    Hold,
    Outcome,
    Reason,
    RunInfo,
    Signal,
    State,
    Step,
    StreamEntry,
    TaskInfo,
    Wait,
)
from rtq._models.usage import UsageRow

if TYPE_CHECKING:
    from rtq._api.context import Context
else:

    def __getattr__(name: str) -> object:
        """Only a running handler needs `Context`, and it brings asyncio, a slow import."""
        if name != "Context":
            raise AttributeError(f"module 'rtq' has no attribute {name!r}")
        from rtq._api.context import Context

        return Context


__version__ = VERSION

__all__ = [
    "Action",
    "Answer",
    "App",
    "Attempt",
    "Breaker",
    "Call",
    "Context",
    "Defer",
    "Error",
    "Fatal",
    "Handler",
    "Handoff",
    "Hold",
    "InvalidInput",
    "InvalidState",
    "Misconfigured",
    "NotReplicated",
    "Options",
    "Outage",
    "Outcome",
    "Reason",
    "RedisFull",
    "Run",
    "RunInfo",
    "ScheduleInfo",
    "ScheduleNotFound",
    "Sequence",
    "SequenceEntry",
    "SequenceInfo",
    "Signal",
    "State",
    "Step",
    "StepFailed",
    "StepInDoubt",
    "StreamEntry",
    "Suspended",
    "Task",
    "TaskCancelled",
    "TaskFailed",
    "TaskInfo",
    "TaskNotFound",
    "Unavailable",
    "UsageRow",
    "Wait",
    "WaitTimeout",
    "current",
    "http_outage",
]

# Tracebacks and reprs then say `rtq.TaskFailed`, the name that users can import.
for _error in map(globals().get, __all__):
    if isinstance(_error, type) and issubclass(_error, BaseException):
        _error.__module__ = __name__
