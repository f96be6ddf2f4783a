"""The tool read_output."""

from __future__ import annotations

import re
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from rtq._codec.values import to_json
from rtq._connections.ops import Op
from rtq._core import units
from rtq._mcp.answers import PAGE_CHARS, Cursor, TaskId, Untrusted
from rtq._mcp.tool import Request, tool
from rtq._models.tasks import StreamEntry, TaskInfo
from rtq._operator.tasks import queries
from rtq._operator.tasks.transcript import Follower, emitted_text, plain


class Output(BaseModel):
    state: str
    untrusted: Untrusted[str]
    cursor: str = Field(description="Pass it back to go on, or later to get only what is new.")
    more: bool = Field(description="More is stored already.")


class _Place(NamedTuple):
    """One entry may fill many pages."""

    after: int = 0
    chars: int = 0
    """How much of the next entry has been read."""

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


def _text(entry: StreamEntry) -> str:
    if entry.kind == "output":
        return plain(entry.value)
    if entry.kind == "emit":
        return emitted_text(entry.value) + "\n"
    if entry.kind == "gap":
        return "[some entries are no longer stored]\n"
    return f"\n--- attempt {entry.attempt} ---\n" if entry.attempt > 1 else ""


def _from(id: str, at: _Place) -> Op[_Page]:
    text, follower = "", Follower(id, at.after)
    while entries := (yield from follower.read()):
        for entry in entries:
            unread, room = _text(entry)[at.chars :], PAGE_CHARS - len(text)
            text += unread[:room]
            if len(unread) > room:
                return _Page(text, _Place(at.after, at.chars + room), more=True)
            at = _Place(entry.cursor)
    return _Page(text, at)


def _tail(id: str) -> Op[_Page]:
    text, at, follower, began = "", _Place(), Follower(id, None), (yield from queries.now())
    while entries := (yield from follower.read()):
        text, at = (text + "".join(map(_text, entries)))[-PAGE_CHARS:], _Place(entries[-1].cursor)
        # A task may emit as fast as this reads, so catching up is not the only way out.
        if any(each.kind in ("emit", "output") and each.at > began for each in entries):
            break
    return _Page(text, at)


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
        Literal["start", "end", "result"],
        Field(description="The start or the end of what it printed and emitted, or its result."),
    ] = "start",
    cursor: Cursor = None,
) -> Output:
    """Read a page of what a task has printed and emitted, or of a long result."""
    at = _Place.of_cursor(cursor) if cursor else _Place()
    info = await request.run(queries.task(units.name("id", id)))
    if part == "result":
        page = _of_result(info, at)
    else:
        page = await request.run(_tail(id) if part == "end" and not cursor else _from(id, at))
    return Output(state=info.state, untrusted=page.text, cursor=str(page.end), more=page.more)
