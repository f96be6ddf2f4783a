"""What an attempt asks of Redis, in rtq/_store/attempt_context.py, or of its worker."""

from __future__ import annotations

from collections.abc import Sequence

from rtq._attempts.messages import Message

ASK_AGAIN_SECONDS = 5.0
"""A step that cannot suspend asks this often whether it may start, in case a hint was lost."""


class ReadTasks(Message, kind="tasks"):
    """Answered with the rows of as many as fit one page. A task that has gone has an empty row."""

    ids: Sequence[str]


class ReadParentIds(Message, kind="parent_ids"):
    id: str
    only_stored: bool = False
    """Leave out the parents that have expired."""


class ReadMissed(Message, kind="missed"):
    """Answered with the ids of the tasks that the task's sequence missed."""

    id: str
    attempt: int


class FindMissing(Message, kind="missing"):
    """Answered with those of the ids that no task has."""

    ids: Sequence[str]


class ReadSteps(Message, kind="steps"):
    """Answered with one page of a task's stored calls."""

    id: str
    first_number: int


class ReadHandlers(Message, kind="handlers"):
    names: Sequence[str] = ()
    """With no names, all are read."""


class ReadBlobFolder(Message, kind="blob_folder"):
    """Answered with the name of the namespace's folder in the blob store."""


class AwaitNotice(Message, kind="notice"):
    """The worker answers once it has a notice; see rtq/_worker/notices.py."""


class AwaitTurn(Message, kind="turn"):
    """The worker answers when a waiting step's turn may have come; see rtq/_worker/turns.py."""


class CheckError(Message, kind="check_error"):
    """Call the probe functions of a step's needs, which are those in `lane`. Answered with the
    outcome and the fields that the error's report should then have."""

    lane: bytes
    outcome: str
    fields: str


class StopAttempt(Message, kind="stop_attempt"):
    """The task has ended and its steps are stored, so the worker may stop the handler."""


class TimeStep(Message, kind="time_step"):
    """A try with a `timeout` has begun, or with no `seconds`, has stopped. It has no answer."""

    key: str
    name: str
    seconds: float | None


class SkipTime(Message, kind="skip_time"):
    """Only in the sandbox, which moves its clock where a worker would wait in place."""

    ms: int
