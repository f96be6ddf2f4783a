"""The error that a task has failed with, for good or so far."""

from __future__ import annotations

from rtq._codec.envelopes import HIDDEN
from rtq._models.tasks import FINISHED, Attempt, Outcome, State, TaskInfo

_FAILURES = {Outcome.ERROR, Outcome.TIMEOUT, Outcome.STALLED, Outcome.CRASHED, Outcome.ORPHANED}


def being_retried(info: TaskInfo) -> Attempt | None:
    """An unfinished task's last attempt to end, if that failed."""
    last = next((each for each in reversed(info.attempts) if each.outcome), None)
    is_retried = info.state not in FINISHED and info.failures > 0
    return last if is_retried and last and last.outcome in _FAILURES else None


def type_of(info: TaskInfo) -> str | None:
    """The full path of the exception's class. It is known even if the message is encrypted."""
    if info.state == State.FAILED and info.attempts and info.error == info.attempts[-1].error:
        return info.attempts[-1].error_type
    attempt = being_retried(info)
    return attempt.error_type if attempt else None


def words(info: TaskInfo) -> str:
    """The error's message, after its type if the message does not name that."""
    attempt = being_retried(info)
    message, kind = (attempt.error if attempt else info.error) or "", type_of(info) or ""
    name = kind.rpartition(".")[2]
    explains_itself = kind.startswith("rtq.") and message != HIDDEN
    return message if name in message or explains_itself else f"{name}: {message}"


def searchable(info: TaskInfo) -> str:
    """The text in which a filter on errors looks. It is empty for a task that has no error."""
    if info.state != State.FAILED and not being_retried(info):
        return ""
    return " ".join(filter(None, (info.reason, words(info), type_of(info))))
