"""The tool read_output."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from rtq._codec.values import to_json
from rtq._connections.ops import Op
from rtq._core import units
from rtq._mcp.answers import PAGE_CHARS, Cursor, TaskId, Untrusted
from rtq._mcp.tool import Request, tool
from rtq._models.tasks import IN_DOUBT, Step, StreamEntry, TaskInfo
from rtq._operator.explaining.explain_undos import undo_note
from rtq._operator.tasks import excerpts, queries
from rtq._operator.tasks.summaries import step_result
from rtq._operator.tasks.transcript import MaskingFollower, Transcript, entry_text, plain
from rtq._wording.tries import with_tries
from rtq._wording.words import one_line

_STEPS_PER_PAGE = 80


class OutputPage(BaseModel):
    state: str
    untrusted: Untrusted[str]
    cursor: str = Field(description="Pass it back to go on, or later to get only what is new.")
    more: bool = Field(description="More is stored already.")


class _Place(NamedTuple):
    """A cursor. It can point inside a stream entry, since one entry may fill many pages."""

    after: int = 0
    chars: int = 0
    """How much of the text that follows has been read."""

    def __str__(self) -> str:
        return f"{self.after}+{self.chars}"

    @classmethod
    def of_cursor(cls, cursor: str) -> _Place:
        if not (match := re.fullmatch(r"([0-9]{1,15})\+([0-9]{1,9})", cursor)):
            raise units.refuse("the cursor", "one that read_output gave", cursor)
        return cls(int(match[1]), int(match[2]))


class _Page(NamedTuple):
    text: str
    end: _Place
    more: bool = False


def _length(entry: StreamEntry) -> int:
    return len(plain(entry_text(entry)))


def _with_newline(text: str) -> str:
    return text.removesuffix("\n") + "\n"


def _text(entries: Sequence[StreamEntry]) -> str:
    texts = [passage.text for passage in Transcript().add(entries) if passage.text]
    return "".join([*map(_with_newline, texts[:-1]), *texts[-1:]])


def _next_entries(id: str, after: int) -> Op[tuple[list[StreamEntry], StreamEntry | None]]:
    """The entries that fit a page (at least one, however long), and the entry after them."""
    taken: list[StreamEntry] = []
    chars, follower = 0, MaskingFollower(id, after)
    while entries := (yield from follower.read()):
        for entry in entries:
            length = _length(entry)
            if chars and chars + length > PAGE_CHARS:
                return taken, entry
            taken.append(entry)
            chars += length
    return taken, None


def _from(id: str, at: _Place) -> Op[_Page]:
    entries, following = yield from _next_entries(id, at.after)
    if not entries:
        return _Page("", at)
    text, end = _text(entries), at.chars + PAGE_CHARS
    if following and not (following.kind == entries[-1].kind and isinstance(following.value, str)):
        text = _with_newline(text)
    if len(text) > end:
        return _Page(text[at.chars : end], _Place(at.after, end), more=True)
    return _Page(text[at.chars :], _Place(entries[-1].cursor), more=following is not None)


def _tail(id: str) -> Op[_Page]:
    last: list[StreamEntry] = []
    follower, began = MaskingFollower(id, None), (yield from queries.now())
    while entries := (yield from follower.read()):
        last = _last_page_of([*last, *entries])
        # A task may emit as fast as this reads, so also stop at the first new entry.
        if any(each.kind in ("emit", "output") and each.at > began for each in entries):
            break
    return _Page(_text(last)[-PAGE_CHARS:], _Place(last[-1].cursor if last else 0))


def _last_page_of(entries: list[StreamEntry]) -> list[StreamEntry]:
    start, chars = len(entries), 0
    while start and chars < PAGE_CHARS:
        start -= 1
        chars += _length(entries[start])
    return entries[start:]


def _step_line(step: Step) -> str:
    cost = f", cost {step.cost:.15g}" if step.cost else ""
    outcome = one_line(step.error, 80) or (step_result(step) if step.ended_at else "not ended")
    outcome = (
        f"in doubt: {IN_DOUBT}" if step.in_doubt else outcome + with_tries(step) + undo_note(step)
    )
    return f"{step.number}. {step.kind} {one_line(step.name, 60)}{cost}: {outcome}\n"


def _steps(id: str, at: _Place) -> Op[_Page]:
    """From the newest back. The cursor has the number of the next step to read."""
    found = yield from excerpts.steps(id, _STEPS_PER_PAGE, at.after or None)
    text = "".join(map(_step_line, reversed(found.numbered.values())))
    return _Page(text, _Place(min(found.numbered, default=1) - 1), more=found.earlier > 0)


def _of_result(info: TaskInfo, at: _Place) -> _Page:
    value = "" if info.result is None else info.result
    whole = value if isinstance(value, str) else to_json(value, ascii_only=False)
    end = min(at.chars + PAGE_CHARS, len(whole))
    return _Page(whole[at.chars : end], _Place(0, end), more=end < len(whole))


@tool("reads")
async def read_output(
    request: Request,
    id: TaskId,
    part: Annotated[
        Literal["start", "end", "result", "steps"],
        Field(
            description="The start or the end of what it printed and emitted; its result; or its "
            "steps, newest first, with their numbers and costs."
        ),
    ] = "start",
    cursor: Cursor = None,
) -> OutputPage:
    """Read a page of what a task has printed and emitted, of a long result, or of its steps."""
    at = _Place.of_cursor(cursor) if cursor else _Place()
    info = await request.run(queries.task(units.name("id", id)))
    if part == "result":
        page = _of_result(info, at)
    elif part == "steps":
        page = await request.run(_steps(id, at))
    else:
        page = await request.run(_tail(id) if part == "end" and not cursor else _from(id, at))
    return OutputPage(state=info.state, untrusted=page.text, cursor=str(page.end), more=page.more)
