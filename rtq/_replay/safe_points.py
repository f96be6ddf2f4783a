"""Ending an attempt early, between its steps: for a hold, a shutdown, or a task that has ended.

No further step starts. The steps in flight finish and are stored, and then the handler unwinds.
"""

from __future__ import annotations

import threading
from concurrent.futures import Future
from typing import Any, NoReturn

from rtq._attempts import reads
from rtq._attempts.endings import AttemptEnded, Suspended
from rtq._attempts.messages import Ask
from rtq._attempts.reports import Report, failure_report
from rtq._replay.activity import Activity, Flow, Pause
from rtq._replay.branches import enclosing_step
from rtq._replay.entries import Entry
from rtq._replay.failures import is_deferral

PAUSE_SECONDS = 0.02

# At `maxmemory`, Redis refuses a task that a handler spawns or enqueues. That is not the handler's
# fault, so it tries again after each of these pauses. Then its attempt ends uncharged and gives up
# its slot, because room may come only when other tasks have run.
FULL_REDIS_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.5)
FULL_REDIS = failure_report(
    "interrupted", "Redis is at maxmemory, so it waits to add a task", uncharged=1, redis_full=1
)


class SafePoints:
    def __init__(self, ask: Ask, activity: Activity, binding: list[BaseException]) -> None:
        self.binding = binding
        """Each `Fatal` and `Defer` of the attempt, which ends it even if it is caught."""
        self.running: dict[str, Entry] = {}
        """The steps whose results are still to be sent, by their rows' keys."""
        self.ending: Report | None = None
        """Once set, the attempt is to end with this."""
        self.is_shutting_down = self.is_revoked = False
        self._next_ending: Report | None = None
        self._ask, self._activity = ask, activity
        self._stop_once = threading.Lock()
        self._ask_for_notice()

    def end_with(self, report: Report) -> None:
        self.ending = self.ending or report

    def stop_soon(self, report: Report) -> None:
        """End with this at the next new call outside a step, unless the handler ends first."""
        self._next_ending = self._next_ending or report

    def revoke(self) -> None:
        """The task has ended while this attempt ran, and its steps in flight may finish."""
        self.is_revoked = True
        self.end_with(failure_report("cancelled", "its claim was over"))
        self._stop_if_revoked()

    def end_step(self, entry: Entry) -> None:
        self.running.pop(entry.row_key, None)
        self._stop_if_revoked()

    def is_in_guarded_step(self) -> bool:
        """Is the caller inside a step with `once` or `undo`? That finishes, with the steps inside
        it, even if the task has ended."""
        step = self.running.get(enclosing_step.get() or "")
        while step and not step.is_guarded:
            step = step.outer
        return step is not None

    def before_new_call(self, entry: Entry) -> Flow[None]:
        """Unwind the handler here if the attempt is to end."""
        if self._next_ending and not entry.outer:
            self.end_with(self._next_ending)
        caught = (e for e in self.binding if e.__traceback__ and e not in entry.handling)
        if any(map(is_deferral, caught)):
            # Calls that follow a caught Defer must not be stored: a replay would not make them.
            self.end_with(failure_report("deferred", "the handler caught a Defer"))
        # A step in flight may still run the steps inside it, unless the task has ended.
        if not entry.outer or (self.is_revoked and not self.is_in_guarded_step()):
            yield from self.halt_if_ending(entry)
        self._activity.require_open()

    def halt_if_ending(self, entry: Entry) -> Flow[None]:
        self._activity.require_open()
        if self.ending:
            yield from self.halt(entry)

    def halt(self, entry: Entry) -> Flow[NoReturn]:
        """Unwind the handler once its steps in flight end. Unwinding may close their clients."""
        activity = self._activity
        with activity.idle():
            while (
                entry.can_pause and not entry.outer and activity.busy and not activity.has_stopped
            ):
                yield Pause(PAUSE_SECONDS)
        self.unwind()

    def unwind(self) -> NoReturn:
        """Raise as a wait does, so that `except Exception` does not take this for an error."""
        self._activity.suspend()
        raise Suspended if self._activity.is_suspended else AttemptEnded

    def _ask_for_notice(self) -> None:
        """The worker answers this when it has something to tell."""
        self._ask(reads.AwaitNotice()).add_done_callback(self._on_notice)

    def _on_notice(self, notice: Future[Any]) -> None:
        if notice.result() == "revoked":
            self.revoke()
        elif notice.result() == "shutdown":
            self.is_shutting_down = True
            self.stop_soon(failure_report("interrupted", "the worker shut down", uncharged=1))
            self._ask_for_notice()  # A "revoked" notice may still follow.

    def _stop_if_revoked(self) -> None:
        """The handler may be busy outside any call, so the worker has to stop it."""
        if self.is_revoked and not self.running and self._stop_once.acquire(blocking=False):
            self._ask(reads.StopAttempt())
