"""Telling durable handlers to end their attempts at a point where no step is in flight.

At its first durable call, a handler asks for a notice. The worker answers when it has one to give:

    "shutdown"   the worker is stopping; end at the next call, and resume on another worker
    "revoked"    the task has ended; start no further step, and ask to be stopped
    None         the attempt has ended anyway
"""

from __future__ import annotations

from rtq._worker.attempt import ClaimedAttempt


def ask(attempt: ClaimedAttempt, request: int, *, is_shutting_down: bool) -> None:
    asked_before, attempt.takes_notices = attempt.takes_notices, True
    give(attempt, None)  # Only its latest request is kept.
    attempt.notice_request = request
    if attempt.is_revoked:
        give(attempt, "revoked")
    elif is_shutting_down and not asked_before:
        give(attempt, "shutdown")


def give(attempt: ClaimedAttempt, notice: str | None) -> None:
    request, attempt.notice_request = attempt.notice_request, 0
    attempt.answer(request, notice)
