"""Log records as text or JSON lines, carrying the id of the task that they concern."""

from __future__ import annotations

import logging
from contextvars import ContextVar
from datetime import UTC, datetime

from rtq._core.text import printable
from rtq._core.values import to_json

# What every record has. Any other attribute came from the caller's `extra`.
_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime", "rtq_task", "rtq_traceback"}

log = logging.getLogger("rtq")

FOR_THE_APP = "rtq.attempt"
"""The logger of handlers' exceptions in a runner. rtq's own log has them from the worker."""

running_task: ContextVar[tuple[str, str, int] | None] = ContextVar("running_task", default=None)
"""The id, handler and attempt number of the code that is running."""


def about(id: str, name: str, attempt: int) -> dict[str, object]:
    """The `extra` of a record about a task, from code that does not run inside it."""
    return {"rtq_task": (id, name, attempt)}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        task = getattr(record, "rtq_task", None) or running_task.get()
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = record.getMessage()
        traceback = getattr(record, "rtq_traceback", "")
        if record.exc_info:
            traceback = self.formatException(record.exc_info)
        if self._as_json:
            level = record.levelname.lower()
            entry: dict[str, object] = {
                "time": time,
                "level": level,
                "logger": record.name,
                "message": message,
            }
            if task:
                entry |= zip(("task_id", "handler", "attempt"), task, strict=True)
            if traceback:
                entry["traceback"] = traceback
            extra = {name: value for name, value in vars(record).items() if name not in _BUILT_IN}
            return to_json(entry | {name: extra[name] for name in extra if name not in entry})
        where = f"[{task[1]} {task[0]} #{task[2]}] " if task else ""
        line = f"{time[:-6]}Z {record.levelname:<7} {where}{printable(message)}"
        # Indented, so that nothing in a traceback can pass for a record of its own.
        return "\n    ".join([line, *map(printable, traceback.splitlines())])


def configure(level: str, format: str, handler: logging.Handler | None = None) -> None:
    """Log to stderr, unless the app has set up logging of its own."""
    handler = handler or logging.StreamHandler()
    handler.addFilter(lambda record: record.name != FOR_THE_APP)
    handler.setFormatter(_Formatter(as_json=format == "json"))
    logging.basicConfig(level=level.upper(), handlers=[handler])
