"""`rtq why`: why a task or a run is in its state, with the next command to type."""

from __future__ import annotations

import click
from rich.text import Text

from rtq._cli import holds, output, params, run_report
from rtq._connections.link import Link
from rtq._operator.explaining.explain import Explanation, Sentence, explain
from rtq._operator.explaining.runs import explain_run
from rtq._operator.tasks import queries


def _print(head: Text, facts: dict[str, object], found: Explanation, as_json: bool) -> None:
    lines = found.lines[:]
    if found.also and found.also.next:
        lines.append(Sentence(f"{found.also.words}: see {found.also.next.command_line()}"))
    if as_json:
        if found.held:
            hold = vars(found.held.hold) | {"task": found.held.id, "count": found.held.count}
            facts |= {"hold": hold, "ways_out": holds.ways_out_as_json(found.held)}
        facts |= {"root_cause": found.root_cause, "explanation": [*map(str, lines)]}
        output.print_json(facts | {"next": found.next.command_line()})
    else:
        ways = [*holds.ways_out(found.held), ""] if found.held else []
        prose = [output.prose(line.text, 2 * line.depth) for line in lines]
        output.show(head, *prose, *ways, output.next_step(found.next))


@click.command()
@params.task_or_run
@params.reporting
def why(link: Link, id: str | None, run: str | None, as_json: bool) -> None:
    """Say why a task or a run is in its state, and what to type next."""
    params.require_one(id, run)
    now = link.run(queries.now())
    if run:
        whole = link.run(queries.run(run))
        facts: dict[str, object] = {"id": run, "state": whole.state}
        _print(run_report.headline(whole), facts, link.run(explain_run(whole, now)), as_json)
        return
    info = link.run(queries.task(id or "", "why"))
    reason = f" ({info.reason})" if info.reason else " (held for a fix)" if info.hold else ""
    head = output.line(f"Task {info.id} ({info.name}) is ", output.word(info.state), f"{reason}.")
    facts = {"id": id, "state": info.state, "reason": info.reason, "waiting_on": info.waiting_on}
    _print(head, facts, link.run(explain(info, now)), as_json)
