"""What a handler raises to say how its attempt ends."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime

from rtq._core import units
from rtq._http_errors.retry_after import MAX_RETRY_AFTER_MS, retry_after_ms

observers: list[Callable[[Exception], object]] = []
"""Called with each new `Defer` and `Fatal`, so that it can end its attempt even if it is caught."""


class Outage(Exception):
    """A resource is down. The task is deferred, not failed, and from now on needs the resource.

    `retry_after` is a duration, a datetime, an epoch time or a Retry-After header. This task waits
    until then, for 24 hours at most, and the breaker opens at once. Other tasks wait for one
    cooldown at most, unless a second task is also told to wait. An unreadable value is ignored.
    """

    def __init__(
        self, resource: str, retry_after: units.Duration | datetime | bytes | None = None
    ) -> None:
        super().__init__(resource, retry_after)
        self.resource = units.resource_name("resource", resource)
        self.retry_after = retry_after
        self._retry_after_ms = min(retry_after_ms(retry_after), MAX_RETRY_AFTER_MS)

    def __str__(self) -> str:
        cause = self.__cause__
        return f"{self.resource} is down" + (f" ({type(cause).__name__}: {cause})" if cause else "")


class Defer(Exception):
    """Run the task again after `delay`, or once a person approves. No failure is counted."""

    def __init__(self, delay: units.Duration = 0, *, approval: bool = False) -> None:
        super().__init__(delay)
        if not isinstance(approval, bool):
            raise units.refuse("approval", "True or False", approval)
        self.delay = delay
        self.approval = approval
        self._delay_ms = units.duration_ms("delay", delay)
        for observe in observers:
            observe(self)

    def __str__(self) -> str:
        if self.approval:
            return "waiting for approval"
        return f"deferred for {units.format_duration(self._delay_ms / 1000)}"


class Fatal(Exception):
    """Fail the task now, with no retry."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message)
        for observe in observers:
            observe(self)


class AttemptEnded(BaseException):
    """Unwinds a handler whose claim is over. `except Exception` does not stop it."""

    reason = "its claim was over"


class Suspended(BaseException):
    """Unwinds a handler at a wait. It runs again from the top once the wait can end."""
