"""Telling durable handlers to end their attempts at a point where no step is in flight.

At its first durable call, a handler asks for a notice. The worker answers when it has one to give:

    "shutdown"   the worker is stopping; end at the next call, and resume on another worker
    "revoked"    the task has ended; start no further step, and ask to be stopped
    None         the attempt has ended anyway
"""

from __future__ import annotations

from collections.abc import Iterable

from rtq._worker.attempt import ClaimedAttempt


class Notices:
    def __init__(self) -> None:
        self._is_shutting_down = False

    def ask(self, attempt: ClaimedAttempt, request: int) -> None:
        asked_before, attempt.takes_notices = attempt.takes_notices, True
        self.give(attempt, None)  # Only its latest request is kept.
        attempt.notice_request = request
        if attempt.is_revoked:
            self.give(attempt, "revoked")
        elif self._is_shutting_down and not asked_before:
            self.give(attempt, "shutdown")

    def shut_down(self, attempts: Iterable[ClaimedAttempt]) -> None:
        self._is_shutting_down = True
        for attempt in attempts:
            self.give(attempt, "shutdown")

    def give(self, attempt: ClaimedAttempt, notice: str | None) -> None:
        request, attempt.notice_request = attempt.notice_request, 0
        if request and attempt.runner:
            attempt.runner.answer(request, notice)
