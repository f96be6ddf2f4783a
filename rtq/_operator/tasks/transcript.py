"""Reading what a task has printed and emitted."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from rtq._codec.values import to_json
from rtq._connections.ops import Op
from rtq._core.text import printable
from rtq._models.sequences import SequenceEntry
from rtq._models.tasks import FINISHED, StreamEntry
from rtq._operator.secrets import Masker, masked, masker_of
from rtq._store import streams, tasks

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")


def plain(output: str) -> str:
    """The text without colours or other terminal control codes."""
    lines = _ESCAPES.sub("", output).replace("\r\n", "\n").replace("\r", "\n")
    return printable(lines, keep="\n\t")


@dataclass
class Passage:
    """Stream entries that read as one text, such as the tokens of a model's paragraph."""

    kind: str
    """That of its entries: emit, output, question, answer, attempt or gap."""
    attempt: int
    at: datetime
    text: str = ""
    continues: bool = False
    """It goes on with a line that an earlier call of `Transcript.add` left unfinished."""


class Transcript:
    """Joins stream entries into passages. Give `add` each batch of entries in turn.

    Text runs on until it ends with a newline. Emitted and printed text are joined separately, so a
    handler that both prints and emits each token gets two readable passages.
    """

    def __init__(self, unfinished: Iterable[str] = ()) -> None:
        self.unfinished = set(unfinished)
        """The kinds whose last passage may go on."""

    def add(self, entries: Iterable[StreamEntry | SequenceEntry]) -> list[Passage]:
        passages: list[Passage] = []
        latest: dict[str, Passage] = {}
        for entry in entries:
            kind, text = entry.kind, entry_text(entry)
            is_text = isinstance(entry.value, str) and kind in ("emit", "output")
            if is_text and not text:
                continue
            continues = is_text and kind in self.unfinished
            if not (continues and kind in latest):
                latest[kind] = Passage(kind, entry.attempt, entry.at, continues=continues)
                passages.append(latest[kind])
            latest[kind].text += text
            if is_text and not text.endswith("\n"):
                self.unfinished.add(kind)
            elif continues:
                self.unfinished.remove(kind)
            else:  # A whole line has come between, so later text belongs below it.
                self.unfinished.clear()
        # Joining may have completed an escape sequence, or a URL with a password.
        return [replace(each, text=_shown(each)) for each in passages]


def entry_text(entry: StreamEntry | SequenceEntry) -> str:
    """Text as it is, and any other emitted value as a line of JSON."""
    if entry.kind == "gap":
        return "[some entries are no longer stored]\n"
    if entry.kind == "end" and isinstance(entry, SequenceEntry):
        return f"--- task {entry.task}: {entry.value} ---\n"
    if entry.kind == "attempt":
        return f"--- attempt {entry.attempt} ---\n" if entry.attempt > 1 else ""
    if entry.kind == "question":
        return f"[question {entry.value['id']}: {entry.value['text']}]\n"
    if entry.kind == "answer":
        verdict, note = "approved" if entry.value["approved"] else "rejected", entry.value["note"]
        return f"[{entry.value['id']} was {verdict}{f': {note}' if note else ''}]\n"
    if isinstance(entry.value, str):
        return entry.value
    return to_json(entry.value, ascii_only=False) + "\n"


def _shown(passage: Passage) -> str:
    return plain(passage.text if passage.kind == "output" else masked(passage.text))


class QuestionMaskingFollower(streams.Follower):
    """Masks its task's secret arguments in the text of a question, which may quote them."""

    def entries_of_page(self, page: dict[str, Any], most: int | None) -> Op[list[StreamEntry]]:
        masker = Masker()
        if streams.has_question(page):
            for info in (yield from tasks.infos([self._id])):
                masker = yield from masker_of(info)
        entries = yield from super().entries_of_page(page, most)
        for entry in entries:
            if entry.kind == "question":
                entry.value.update(masked(entry.value))
                entry.value["text"] = masker.words(entry.value["text"])
        return entries


class MaskingFollower(QuestionMaskingFollower):
    """Follows a stream for a report, so secrets in emitted values are masked too."""

    needs_store = False

    def entries_of_page(self, page: dict[str, Any], most: int | None) -> Op[list[StreamEntry]]:
        entries = yield from super().entries_of_page(page, most)
        return [
            it if it.kind == "output" else replace(it, value=masked(it.value)) for it in entries
        ]


class OutputChunk(NamedTuple):
    attempt: int
    text: str
    skipped_bytes: int
    """How much output just before `text` is no longer stored."""
    needs_heading: bool
    """This is an attempt's first chunk, and the task has had several attempts."""


class OutputReader:
    """The output of each attempt in turn, or of `only` one. `follow` goes on until the end."""

    def __init__(self, id: str, only: int | None = None, *, follow: bool = False) -> None:
        self._id, self._only, self._follow = id, only, follow
        self._attempt, self._seen = only or 0, 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._last: tasks.Output | None = None

    def next_chunk(self) -> Op[OutputChunk | None]:
        """None once there is no more."""
        while read := (yield from self._read()):
            self._last = read
            if read.size > self._seen:
                seen, self._seen = self._seen, read.size
                return OutputChunk(
                    self._attempt,
                    self._decoder.decode(read.unseen),
                    skipped_bytes=read.skipped_bytes,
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
        return (yield from tasks.changed_output(self._id, self._attempt, self._seen, last))
