"""What a handler sees of its task's sequence."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from rtq._api.execution import Execution
from rtq._attempts import reads
from rtq._codec import values
from rtq._connections.ops import pairs
from rtq._core.errors import InvalidInput, InvalidState, Unstorable
from rtq._models.tasks import TaskInfo
from rtq._replay.branches import enclosing_step
from rtq._replay.downloads import with_values
from rtq._store.rows import Row, task_info


def request_for_missed(execution: Execution, task: Row) -> reads.ReadMissed | None:
    """None if the task has missed nothing."""
    if "has_missed" not in pairs(task.get("record", ())):
        return None
    attempt = 0 if execution.host.is_checking else execution.job.attempt
    return reads.ReadMissed(execution.job.id, attempt)


class CurrentSequence:
    """`ctx.sequence`. In a task that has no sequence it is false, and using it raises."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self.key = execution.details.get("sequence")
        """The task's option `sequence`."""

    def __bool__(self) -> bool:
        return self.key is not None

    def __repr__(self) -> str:
        return f"<CurrentSequence {self.key}>"

    @cached_property
    def state(self) -> Any:
        """The value that the last completed task saved, or None. `save` does not change it."""
        return values.decode(self._row().get("sequence_state", b""), secrets=True)

    @cached_property
    def missed(self) -> list[TaskInfo]:
        """The tasks ahead of this one that ended without completing since the state was saved.

        These are the last 100, oldest first. Every attempt of this turn gets the same list. A task
        whose arguments retention has removed is left out.
        """
        execution, rows = self._execution, list[Row]()
        request = request_for_missed(execution, self._row())
        ids = execution.read(request) if request else []
        while len(rows) < len(ids):
            rows += execution.read(reads.ReadTasks(ids[len(rows) :]))
        vault, context = execution.host.app.vault, execution.job.context
        loaded = (with_values(row, vault, context) for row in rows if row)
        return [info for info in map(task_info, loaded) if not info.trimmed]

    def save(self, value: object) -> None:
        """Make `value` the sequence's state, if and only if this attempt completes.

        The value is copied now, and the last call counts. This does not wait.
        """
        execution = self._execution
        self._require_sequence()
        execution.require_own_process()
        if execution.is_over:
            raise InvalidState(
                f"the attempt of task {execution.job.id} has ended; it saves nothing"
            )
        if enclosing_step.get():
            raise InvalidState(
                "a step's function cannot save the sequence's state, since it does not run in a "
                "replay; return the value, and save it in the handler"
            )
        try:
            execution.saved_state = execution.host.app.vault.within_limit(
                values.encode, "the state", value
            )
        except InvalidInput as error:
            raise Unstorable(*error.args) from None

    def _row(self) -> Row:
        self._require_sequence()
        context = self._execution.job.context
        return context["task"] if context else {}

    def _require_sequence(self) -> None:
        if not self:
            raise InvalidState(
                f"task {self._execution.job.id} is in no sequence; enqueue it with "
                ".using(sequence=KEY). A subtask or a follow-up does not inherit one"
            )
