"""Reading what a task has printed and emitted."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rtq._codec.values import to_json
from rtq._connections.ops import Op
from rtq._core.text import printable
from rtq._models.tasks import FINISHED, StreamEntry
from rtq._operator.secrets import masked
from rtq._store import logs, streams, tasks

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")


def plain(output: str) -> str:
    """Without colours, or anything else that would steer a terminal."""
    lines = _ESCAPES.sub("", output).replace("\r\n", "\n").replace("\r", "\n")
    return printable(lines, keep="\n\t")


def emitted_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    words = value if isinstance(value, str) else to_json(value, ascii_only=False)
    return printable(words.removesuffix("\n"), keep="\n\t")


def masked_entries(entries: Sequence[StreamEntry]) -> list[StreamEntry]:
    return [
        replace(entry, value=masked(entry.value)) if entry.kind == "emit" else entry
        for entry in entries
    ]


class Follower(streams.Follower):
    """Follows a stream for a report, so secrets in emitted values are masked."""

    def read(self) -> Op[list[StreamEntry]]:
        return masked_entries((yield from super().read()))


class Piece(NamedTuple):
    attempt: int
    text: str
    skipped_bytes: int
    """What came just before the text, and is no longer stored."""
    needs_heading: bool
    """It begins one of several attempts."""


class OutputReader:
    """The output of each attempt in turn, or of `only` one. `follow` goes on until the end."""

    def __init__(self, id: str, only: int | None = None, *, follow: bool = False) -> None:
        self._id, self._only, self._follow = id, only, follow
        self._attempt, self._seen = only or 0, 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._last: tasks.Output | None = None

    def next_piece(self) -> Op[Piece | None]:
        """None once there is no more."""
        while read := (yield from self._read()):
            self._last = read
            if read.size > self._seen:
                seen, self._seen = self._seen, read.size
                return Piece(
                    self._attempt,
                    self._decoder.decode(read.unseen),
                    skipped_bytes=read.size - seen - len(read.unseen),
                    needs_heading=not (seen or self._only) and read.latest_attempt > 1,
                )
        return None

    def _read(self) -> Op[tasks.Output | None]:
        last = self._last
        if last is None:
            return (yield from tasks.output(self._id, self._attempt, 0))
        if self._attempt < last.latest_attempt and not self._only:
            later = (number for number in last.attempts if number > self._attempt)
            self._attempt, self._seen = min(later, default=last.latest_attempt), 0
            self._decoder.reset()
            return (yield from tasks.output(self._id, self._attempt, 0))
        attempt_is_over = self._attempt < last.latest_attempt + (not last.running)
        task_is_over = last.state in FINISHED and not last.running
        if not self._follow or (attempt_is_over and self._only) or task_is_over:
            return None
        return (yield from logs.next_change(self._id, self._attempt, self._seen, last))
