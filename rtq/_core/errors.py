"""The errors that rtq raises."""

from __future__ import annotations

from rtq._models.tasks import TaskInfo


class Error(Exception):
    """The base of every error that rtq raises."""


class InvalidInput(Error, ValueError, TypeError):
    """An option, argument or value was refused. Nothing was written."""


class Unstorable(InvalidInput):
    """A value that a handler made. If it escapes, the task fails at once, since the same work
    would end the same way."""


class InvalidStep(InvalidInput):
    """A step that is written wrongly. If it escapes, the task fails at once."""


class InvalidState(Error, RuntimeError):
    """The call makes no sense now, such as a retry of a task that is still running."""


class TaskNotFound(Error, LookupError):
    """No task has this id: it was never enqueued, or its retention has ended."""


class TaskDropped(TaskNotFound):
    """The task has completed, and was erased because it had `keep=False`."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.id = id

    def __str__(self) -> str:
        return f"task {self.id} has completed, and was erased because it had keep=False"


class ScheduleNotFound(InvalidInput, LookupError):
    """No schedule has this name."""


class TaskFailed(Error):
    """The task failed for good. `info` says why."""

    def __init__(self, info: TaskInfo) -> None:
        super().__init__(info)
        self.info = info

    def __str__(self) -> str:
        return (
            f"task {self.info.id} ({self.info.name}) failed, {self.info.reason}: {self.info.error}"
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class TaskCancelled(Error):
    """The task was cancelled."""


class StepFailed(Error):
    """A step raised an exception, which `error` describes. `is_a` tells its type.

    If this escapes from the handler, the attempt ends as the original would have ended it.
    """

    def __init__(self, name: str, error: str, _types: list[str] | None = None) -> None:
        super().__init__(name, error)
        self.name = name
        self.error = error
        self._types = _types

    def is_a(self, kind: type[BaseException] | tuple[type[BaseException], ...]) -> bool:
        """Was the original an instance of this class, or of one of these? Unlike `isinstance`,
        this also works in a replay, which has only what was stored."""
        kinds = kind if isinstance(kind, tuple) else (kind,)
        if not all(isinstance(each, type) and issubclass(each, BaseException) for each in kinds):
            raise InvalidInput(f"is_a takes an exception class or a tuple of them, got {kind!r}")
        if self._types is None:  # Release 1.1 stored only the name of the class.
            return any(self.error.partition(":")[0] in _names_below(each) for each in kinds)
        return any(path_of(each) in self._types for each in kinds)

    def __str__(self) -> str:
        return f"the step {self.name!r} failed: {self.error}"


class StepInDoubt(StepFailed):
    """A step with `once` started, and was cut short before its result was stored, as by a crash.

    It does not start again. `idempotency_key` is the one that it had, so the handler can ask the
    other service what happened. If this escapes from the handler, the task fails at once.
    """

    idempotency_key: str = ""

    def __str__(self) -> str:
        return f"the step {self.name!r} is in doubt: {self.error}"


def path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _names_below(kind: type) -> set[str]:
    return {kind.__name__}.union(*map(_names_below, kind.__subclasses__()))


class WaitTimeout(Error, TimeoutError):
    """A handler's wait has timed out. If it escapes, the task fails at once."""


class Unavailable(Error, ConnectionError):
    """Redis did not answer in time, or refuses writes. A write may or may not have happened."""


class WritesRefused(Unavailable):
    """Redis answers, and refuses every write. `cause` is disk, replicas or read_only."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


class NotReplicated(Unavailable):
    """The primary has the write, but fewer replicas than `wait_replicas` confirmed it."""


class RedisFull(Error):
    """Redis is at `maxmemory` and refused new tasks. Workers still drain the queue."""


class Misconfigured(Error):
    """The server refuses rtq: wrong credentials, missing rights, or another stored format."""


class NewerFormat(Misconfigured):
    """A later release of rtq has stored this namespace, or `rtq move` has closed it."""


class Damaged(Error):
    """Something other than rtq has overwritten a task's keys."""


class ErrorReply(Error):
    """Redis answered with an error that has no class of its own. `said` is its text."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


class Forbidden(Misconfigured):
    """The ACL refuses a command."""
