"""Converting rtq's `TaskInfo` to a `TaskResult` of `django.tasks`."""

from __future__ import annotations

import sys
from datetime import datetime
from typing import Any, TypeAlias

from django.tasks import task_backends
from django.tasks.base import Task, TaskError, TaskResult, TaskResultStatus

from rtq._models.tasks import Attempt, Outcome, State, TaskInfo

AnyTask: TypeAlias = "Task[..., Any]"
AnyResult: TypeAlias = "TaskResult[..., Any]"

# These headers keep what Django reports and rtq has no field for.
BACKEND, RUN_AFTER = "django-backend", "django-run-after"

_STATUSES = {
    State.CLAIMED: TaskResultStatus.RUNNING,
    State.IN_PROGRESS: TaskResultStatus.RUNNING,
    State.COMPLETED: TaskResultStatus.SUCCESSFUL,
    State.FAILED: TaskResultStatus.FAILED,
    State.CANCELLED: TaskResultStatus.FAILED,
}

# Django wants a class for every failure, even where nothing was raised.
_CLASS_PATHS = {
    Outcome.ERROR: "builtins.RuntimeError",
    Outcome.CRASHED: "builtins.RuntimeError",
    Outcome.ORPHANED: "builtins.RuntimeError",
    Outcome.TIMEOUT: "builtins.TimeoutError",
    Outcome.STALLED: "builtins.TimeoutError",
}


class StoredError(TaskError):
    """Unlike Django's `TaskError`, this never imports a module that stored data names."""

    @property
    def exception_class(self) -> type[BaseException]:
        module, _, name = self.exception_class_path.rpartition(".")
        found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if isinstance(found, type) and issubclass(found, BaseException):
            return found
        raise ValueError(
            f"{self.exception_class_path!r} is no exception of a module that has been imported; "
            "import it first, or use exception_class_path"
        )


def result_of(declared: AnyTask, alias: str, info: TaskInfo) -> AnyResult:
    """`alias` is used if the backend that enqueued the task is not configured here."""
    if info.headers.get(BACKEND) in task_backends.settings:
        alias = info.headers[BACKEND]
    run_after = info.headers.get(RUN_AFTER)
    starts = [attempt.started_at for attempt in info.attempts]
    result = TaskResult(
        task=declared.using(
            priority=info.priority,
            queue_name=info.queue,
            run_after=datetime.fromisoformat(run_after) if run_after else None,
            backend=alias,
        ),
        id=info.id,
        status=_STATUSES.get(info.state, TaskResultStatus.READY),
        enqueued_at=info.enqueued_at,
        started_at=min(starts, default=None),
        last_attempted_at=max(starts, default=None),
        finished_at=info.finished_at,
        args=info.args,
        kwargs=info.kwargs,
        backend=alias,
        errors=_errors(info),
        worker_ids=[attempt.worker for attempt in info.attempts],
    )
    set_fields(result, _return_value=info.result)
    return result


def set_fields(result: AnyResult, **fields: object) -> None:
    """A `TaskResult` is frozen, and Django's own backends set its fields this way too."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def _errors(info: TaskInfo) -> list[TaskError]:
    errors = [_error(attempt) for attempt in info.attempts if attempt.outcome in _CLASS_PATHS]
    if info.state == State.CANCELLED:
        errors.append(StoredError(exception_class_path="rtq.TaskCancelled", traceback=""))
    elif info.state == State.FAILED and not errors:
        words = info.error or str(info.reason)
        errors.append(StoredError(exception_class_path="rtq.TaskFailed", traceback=words))
    return errors


def _error(attempt: Attempt) -> TaskError:
    assert attempt.outcome
    return StoredError(
        exception_class_path=attempt.error_type or _CLASS_PATHS[attempt.outcome],
        traceback=attempt.traceback or attempt.error or "",
    )
