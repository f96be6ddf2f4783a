"""Logging from a thread, so that a stalled reader of stderr cannot stop heartbeats."""

from __future__ import annotations

import logging
import os
import queue
import threading
from contextlib import suppress

from rtq._wording.logs import log

_STDERR = 2
_MAX_UNWRITTEN = 20_000
_CLOSE_SECONDS = 2.0


class LogWriter(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._unwritten: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._dropped = 0
        self._thread = threading.Thread(target=self._write, name="rtq-logs", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._unwritten.qsize() >= _MAX_UNWRITTEN:
            self._dropped += 1
            return
        if self._dropped:
            words = f"{self._dropped:,} records were dropped while stderr was blocked"
            notice = log.makeRecord(log.name, logging.WARNING, "", 0, words, (), None)
            self._unwritten.put(f"{self.format(notice)}\n")
            self._dropped = 0
        self._unwritten.put(f"{self.format(record)}\n")

    def close(self) -> None:
        self._unwritten.put("")
        self._thread.join(_CLOSE_SECONDS)
        super().close()

    def _write(self) -> None:
        while line := self._unwritten.get():
            data = line.encode(errors="backslashreplace")
            with suppress(OSError):  # Not through sys.stderr, whose lock could block the exit.
                while data:
                    data = data[os.write(_STDERR, data) :]
