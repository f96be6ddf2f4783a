"""What a handler prints or logs also goes to its task's stream."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from rtq._api import current
from rtq._attempts import writes
from rtq._wording.logs import streams_of

_TAIL_BYTES = 256 * 1024

# A finalizer or a signal handler may print in the middle of a print.
_lock = threading.RLock()


def _capture(text: str) -> bool:
    """Send text to the task's stream. Returns False if a replay is printing it a second time."""
    execution = current.find()
    if not text or not (execution and execution.is_open):
        return True
    data = text.encode(errors="backslashreplace")
    with _lock:
        if not execution.is_new("print", data):
            return False
        execution.printed_bytes += len(data)
        execution.tell(writes.AppendPrint(data[-_TAIL_BYTES:], execution.printed_bytes))
    return True


class _Tee:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __enter__(self) -> _Tee:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stream.close()

    def write(self, text: str) -> int:
        if isinstance(text, str) and not _capture(text):
            return len(text)
        return self._stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)


class _Records(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.name.partition(".")[0] == "rtq" or not current.find():
            return
        if not any(isinstance(stream, _Tee) for stream in streams_of(record, but=self)):
            try:
                _capture(f"{self.format(record)}\n")
            except Exception:
                self.handleError(record)


@contextmanager
def capturing() -> Iterator[None]:
    streams, records = (sys.stdout, sys.stderr), _Records()
    records.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
    sys.stdout, sys.stderr = map(_Tee, streams)
    logging.root.addHandler(records)
    try:
        yield
    finally:
        logging.root.removeHandler(records)
        sys.stdout, sys.stderr = streams
