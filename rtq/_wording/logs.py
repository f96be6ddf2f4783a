"""Log records as text or JSON lines, carrying the id of the task that they concern."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from rtq._codec.values import to_json
from rtq._core.text import printable

# What every record has. Any other attribute came from the caller's `extra`.
_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime", "rtq_task", "rtq_traceback"}

log = logging.getLogger("rtq")

FOR_THE_APP = "rtq.attempt"
"""A runner logs handlers' exceptions here for the app. rtq skips them: the worker logs them too."""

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


def _handlers_of(record: logging.LogRecord, *, but: logging.Handler) -> Iterator[logging.Handler]:
    logger: logging.Logger | None = logging.getLogger(record.name)
    while logger:
        for handler in logger.handlers:
            if handler is not but and record.levelno >= handler.level:
                yield handler
        logger = logger.parent if logger.propagate else None


def _stream_of(handler: logging.Handler) -> object:
    console = getattr(handler, "console", None)  # As rich's has.
    return getattr(handler, "stream", None) or getattr(console, "file", None)


def streams_of(record: logging.LogRecord, *, but: logging.Handler) -> Iterator[object]:
    """The streams to which other handlers write this record at once."""
    return map(_stream_of, _handlers_of(record, but=but))


def _behind_queue(handler: logging.Handler, level: int) -> Iterator[logging.Handler]:
    """The handlers of a `QueueHandler`'s listener. Only its thread refers to the listener."""
    queue = getattr(handler, "queue", None)
    for thread in () if queue is None else threading.enumerate():
        listener: Any = getattr(getattr(thread, "_target", None), "__self__", None)
        if hasattr(listener, "respect_handler_level") and listener.queue is queue:
            for each in listener.handlers:
                if level >= each.level or not listener.respect_handler_level:
                    yield each


def _is_console(stream: Any) -> bool:
    with suppress(AttributeError, OSError, ValueError):
        return stream is not None and stream.fileno() in (1, 2)
    return False


def _is_printed(record: logging.LogRecord, *, but: logging.Handler) -> bool:
    return any(
        _is_console(_stream_of(each))
        for handler in _handlers_of(record, but=but)
        for each in (handler, *_behind_queue(handler, record.levelno))
    )


def _stderr_handler() -> logging.Handler:
    """A handler that skips records which the app's own handlers print, so none shows twice."""
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: record.name != FOR_THE_APP)
    handler.addFilter(lambda record: not _is_printed(record, but=handler))
    return handler


def configure(level: str, format: str, handler: logging.Handler | None = None) -> None:
    """Log to stderr, unless the app has set up logging of its own."""
    handler = handler or _stderr_handler()
    handler.setFormatter(_Formatter(as_json=format == "json"))
    logging.basicConfig(level=level.upper(), handlers=[handler])


@contextmanager
def for_now(level: str, format: str) -> Iterator[None]:
    """Log to stderr, in a way that lets the app still call `basicConfig`."""
    last_resort, logging.lastResort = logging.lastResort, _stderr_handler()
    logging.lastResort.setFormatter(_Formatter(as_json=format == "json"))
    if not logging.root.handlers:
        logging.root.setLevel(level.upper())
    try:
        yield
    finally:
        logging.lastResort = last_resort
