"""Drawing holds: their causes, and the ways out of one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.console import RenderableType

from rtq._cli import output
from rtq._cli.output import line, text
from rtq._core.units import format_duration
from rtq._models.fleet import HoldCause
from rtq._operator.tasks.holds import HeldTask
from rtq._wording.words import one_line


def cause_table(causes: Sequence[HoldCause], now: datetime) -> RenderableType:
    rows = [
        (
            text(f"{each.count:,}", "yellow"),
            each.cause,
            each.handler,
            format_duration((now - each.since).total_seconds()),
            one_line(each.problem, 300),
        )
        for each in causes
    ]
    return output.table([">TASKS", "CAUSE", "HANDLER~", ">FOR", "PROBLEM~"], rows)


def ways_out(held: HeldTask) -> Iterator[RenderableType]:
    everyone = f"All {held.count:,} tasks" if held.count else "All with this cause"
    yield ""
    yield text(f"Ways out for task {held.id}", "bold")
    for way in held.ways_out:
        yield text(f"  {way.title}", "cyan")
        yield output.prose(way.words, 4)
        for label, step in (("This task", way.next), (everyone, way.for_all)):
            if step:
                yield line(text(f"    {label}: ", "dim"), text(step.command_line(), "bold"))


def ways_out_as_json(held: HeldTask) -> list[dict[str, object]]:
    return [
        {
            "kind": way.kind,
            "words": f"{way.title}. {way.words}",
            "command": way.next and way.next.command_line(),
            "command_for_all": way.for_all and way.for_all.command_line(),
        }
        for way in held.ways_out
    ]
