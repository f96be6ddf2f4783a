"""A step's `timeout`.

An async function is cancelled, and a sync one is interrupted if it runs in the main thread. Neither
is sure to stop, so the worker also keeps the time, and ends the attempt three seconds later.
"""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any

from rtq._attempts import reads
from rtq._attempts.reports import STEP_STOP_SECONDS, stuck_step_report
from rtq._core.units import format_duration
from rtq._replay.activity import Flow
from rtq._replay.alarms import Overdue, call_within
from rtq._replay.failures import own_timeout
from rtq._replay.step_rules import Rule, TryEnd

_pool_calls: ContextVar[tuple[set[Future[Any]], ...]] = ContextVar("rtq_pool_calls", default=())
"""For each try with a timeout that the caller is inside: its unfinished calls in threads."""


def note_pool_call(call: Future[Any]) -> None:
    """A cancel does not stop a thread, so a try that times out must wait for this call."""
    for calls in _pool_calls.get():
        calls.add(call)
        call.add_done_callback(calls.discard)


class Timeout(Rule):
    options = ("timeout_ms",)
    _late: tuple[Any, ...] = ()
    """The result that the current try returned after its deadline, if any."""

    def around(self, function: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: self._call(function)

    def examine(self, end: TryEnd) -> Flow[None]:
        if self._late:  # It is dropped, but a cost function can still price it.
            (end.result,), end.is_late, self._late = self._late, True, ()
        yield from ()

    @property
    def _seconds(self) -> float:
        return float(self.settings["timeout_ms"] / 1000)

    def _call(self, function: Callable[[], Any]) -> Any:
        deadline, overdue, result = time.monotonic() + self._seconds, Overdue(), None
        self._tell_worker(self._seconds)
        try:
            result = call_within(self._seconds, function, overdue)
        except Overdue as raised:
            if raised is not overdue:  # A step around this one has timed out.
                raise
            # The traceback shows where the function was.
            raise self._timed_out(deadline).with_traceback(raised.__traceback__) from None
        except Exception as error:
            self._require_in_time(deadline, error)
            raise
        finally:
            if not inspect.isawaitable(result):
                self._tell_worker(None)
        if inspect.isawaitable(result):
            return self._await(result, deadline)
        return self._if_in_time(deadline, result)

    async def _await(self, work: Awaitable[Any], deadline: float) -> Any:
        calls = set[Future[Any]]()
        outer = _pool_calls.set((*_pool_calls.get(), calls))
        limit = asyncio.timeout(deadline - time.monotonic())
        try:
            try:
                async with limit:
                    result = await work
            except Exception as error:
                if not limit.expired():
                    self._require_in_time(deadline, error)
                    raise
                await asyncio.gather(*map(asyncio.wrap_future, [*calls]), return_exceptions=True)
                raise self._timed_out(deadline) from error.__cause__ or error
            return self._if_in_time(deadline, result)
        finally:
            _pool_calls.reset(outer)
            self._tell_worker(None)

    def _require_in_time(self, deadline: float, error: Exception) -> None:
        """For a function that has raised by itself, as one may that cannot be interrupted."""
        if time.monotonic() >= deadline:
            raise self._timed_out(deadline) from error

    def _if_in_time(self, deadline: float, result: Any) -> Any:
        """A step with `once` or `undo` keeps a late result, since its effect must be on record."""
        if time.monotonic() < deadline or self.entry.is_guarded:
            return result
        self._late = (result,)
        raise self._timed_out(deadline)

    def _timed_out(self, deadline: float) -> TimeoutError:
        if time.monotonic() > deadline + STEP_STOP_SECONDS:  # The sandbox has no worker to do this.
            self.journal.safe_points.end_with(stuck_step_report(self.entry.name, self._seconds))
            self.journal.safe_points.unwind()
        return own_timeout(f"it timed out after {format_duration(self._seconds)}")

    def _tell_worker(self, seconds: float | None) -> None:
        self.journal.facts.tell(reads.TimeStep(self.entry.row_key, self.entry.name, seconds))
