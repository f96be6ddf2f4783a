"""The tool read_sequence."""

from __future__ import annotations

from typing import Annotated

from pydantic import BaseModel, Field

from rtq._mcp.answers import PAGE_CHARS, Untrusted
from rtq._mcp.tool import Request, tool
from rtq._operator.tasks import queries, sequences, summaries
from rtq._wording.words import value_text

_TURNS = 10


class SequenceReport(BaseModel):
    summary: str
    untrusted: Untrusted[str]


@tool("reads")
async def read_sequence(
    request: Request, sequence: Annotated[str, Field(description="Its key.")]
) -> SequenceReport:
    """Read a sequence: its last turns, the tasks that wait, and the start of its saved state."""
    key = sequences.check_key("sequence", sequence)
    now, found = (
        await request.run(queries.now()),
        await request.run(sequences.timeline(key, _TURNS)),
    )
    tasks = [*(turn.task for turn in found.turns), *found.waiting]
    lines = [f"{it.id} {it.name}, {it.state}: {summaries.detail(it, now)}" for it in tasks]
    lines.append(f"State: {value_text(found.info.state, PAGE_CHARS // 2)}")
    return SequenceReport(summary=sequences.summary(found.info, now), untrusted="\n".join(lines))
