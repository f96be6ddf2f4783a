"""`rtq show`: all that is known of a task, or a run as a tree."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

import click
from rich.console import Group, RenderableType
from rich.text import Text
from rich.tree import Tree

from rtq._calls.calls import COMMAND
from rtq._cli import holds, output, params, run_report, steps
from rtq._cli.output import line, text, word
from rtq._connections.link import Link
from rtq._core.text import plural
from rtq._core.units import format_duration
from rtq._models.tasks import Attempt, Outcome, TaskInfo
from rtq._operator.advice import step
from rtq._operator.explaining import run_tree
from rtq._operator.explaining.explain import Explanation, explain
from rtq._operator.tasks import queries
from rtq._operator.tasks.queries import StoredStep, UnreadSignal
from rtq._wording.phrases import TRIMMED
from rtq._wording.words import call_text, one_line, relative, spending, stamp, value_text

_WIDTH, _DEPTH, _NODES = 10, 5, 40
_SUSPENSIONS = 5


def _facts(info: TaskInfo, why: Explanation | None, now: datetime) -> Iterator[tuple[str, object]]:
    yield "call", info.name if info.trimmed else call_text(info.name, info.args, info.kwargs, 1000)
    yield "keep", "" if info.keep else "no: it stores no result, and is erased once it completes"
    yield "trimmed", TRIMMED if info.trimmed else ""
    if info.name == COMMAND:
        yield from ((name, value_text(value, 500)) for name, value in info.kwargs.items())
    reason = "held for a fix" if info.hold else "discarded" if info.discarded else info.reason
    yield "state", line(word(info.state), f" ({reason})" if reason else "")
    if why:
        yield "why", Text("\n").join(map(text, why.lines))
    yield "error", one_line(info.error, 1000)
    yield "queue", info.queue + (f", priority {info.priority}" if info.priority else "")
    yield "tenant", info.tenant
    yield "sequence", info.sequence
    yield "headers", value_text(info.headers, 500) if info.headers else ""
    weights = {name: f" ({weight:,})" for name, weight in info.weights.items()}
    yield "needs", ", ".join(name + weights.get(name, "") for name in info.needs)
    yield "enqueued", f"{stamp(info.enqueued_at)}, {relative(info.enqueued_at, now)}"
    yield "submitted by", info.submitted_by
    yield "expires", stamp(info.expires_at) if info.expires_at and not info.attempts else ""
    yield "run", info.run_id
    yield "spawner", info.spawner
    yield "follows up", info.origin
    yield "undoes a step of", info.undoes
    if info.undos_left and not info.finished_at:
        yield "undos", f"{info.undos_left:,}, if it fails or is cancelled"
    yield (
        "bounds",
        f"{info.failures} of {info.max_failures} failures, "
        f"{min(info.deferrals, info.max_deferrals)} of {info.max_deferrals} deferrals"
        + (", and one more was refused" if info.deferrals > info.max_deferrals else ""),
    )
    yield "spent", spending(info.spent, info.budget)
    if info.progress_at:
        yield "progress", f"{info.progress} ({relative(info.progress_at, now)})"
    for name, value in (("checkpoint", info.checkpoint), ("result", info.result)):
        if value is not None:
            yield name, value_text(value, 1000)


def _attempt(attempt: Attempt, now: datetime, *, with_traceback: bool) -> Iterator[RenderableType]:
    lasted = format_duration(((attempt.ended_at or now) - attempt.started_at).total_seconds())
    build = f", build {attempt.build}" if attempt.build else ""
    where = text(f"  {stamp(attempt.started_at)}, {lasted}, on {attempt.worker}{build}", "dim")
    yield line(f"{attempt.number:>2} ", word(attempt.outcome or "running"), where)
    if with_traceback and attempt.traceback:
        yield output.block(attempt.traceback, 5, "dim")
    if attempt.error and not (with_traceback and attempt.error in (attempt.traceback or "")):
        yield output.block(attempt.error, 5)


def _history(info: TaskInfo, now: datetime) -> Iterator[RenderableType]:
    """Attempts and people's actions in order. Only the last traceback is drawn; --json has all."""
    last = next((each for each in reversed(info.attempts) if each.traceback), None)
    suspended = [each.number for each in info.attempts if each.outcome == Outcome.SUSPENDED]
    hidden = set(suspended[:-_SUSPENSIONS])
    entries = [
        (each.number, 0, list(_attempt(each, now, with_traceback=each is last)))
        for each in info.attempts
        if each.number not in hidden
    ]
    if hidden:
        folded = text(f"   and {plural(len(hidden), 'more suspension')}", "dim")
        entries.append((suspended[0], 0, [folded]))
    for action in info.actions:
        note = f": {action.note}" if action.note else ""
        by = f" by {action.by}" if action.by else ""
        flag = f" --{action.choice.replace('_', '-')}" if action.choice else ""
        said = line("   ", text(action.kind + flag, "bold"), f"{by} at {stamp(action.at)}{note}")
        entries.append((action.after_attempt, 1, [said]))
    for *_, parts in sorted(entries, key=lambda entry: entry[:2]):
        yield from parts


def _label(info: TaskInfo) -> Text:
    return line(f"{info.id} {info.name} ", word(info.state))


def _tree(
    link: Link, info: TaskInfo, relatives: Callable[[TaskInfo], tuple[int, list[str]]]
) -> Tree:
    root = Tree(_label(info), guide_style="dim")
    level, seen = [(root, info)], {info.id}
    for depth in range(1, _DEPTH + 2):
        below = []
        for node, task in level:
            total, ids = relatives(task)
            found = link.run(queries.tasks(ids)) if depth <= _DEPTH and len(seen) < _NODES else []
            for other in found:
                branch = node.add(_label(other))
                if other.id not in seen:
                    seen.add(other.id)
                    below.append((branch, other))
            if total > len(found):
                node.add(text(f"and {total - len(found):,} more", "dim"))
        level = below
    return root


def _subtasks(link: Link, info: TaskInfo, rows: Sequence[StoredStep]) -> Tree:
    ids = list(dict.fromkeys(row.subtask for row in rows if row.subtask))
    return _tree(link, info, lambda task: (len(ids), ids[:_WIDTH]) if task is info else (0, []))


def _signals(signals: Sequence[UnreadSignal], total: int, now: datetime) -> RenderableType:
    rows: list[tuple[object, ...]] = [
        (each.name, relative(each.sent_at, now), value_text(each.value, 500)) for each in signals
    ]
    if total > len(rows):
        rows.append((text(f"and {total - len(rows):,} more", "dim"), "", ""))
    return output.table(["NAME~", ">SENT", "VALUE~"], rows)


def _show_task(link: Link, id: str, now: datetime, as_json: bool) -> None:
    blob_bytes = math.inf if as_json else queries.SHOWN_BYTES
    info = link.run(queries.task(id, blob_bytes=blob_bytes))
    rows = link.run(queries.steps(id, blob_bytes))
    signals = link.run(queries.unread_signals(info))
    if as_json:
        more = {"steps": [row.info() for row in rows], "signals": [s._asdict() for s in signals]}
        output.print_json(vars(info) | more)
        return
    is_undoing = info.finished_at and info.undos_left
    why = (
        link.run(explain(info, now))
        if info.waiting_on or info.needs_from_step or is_undoing
        else None
    )
    facts = [(text(name, "dim"), value) for name, value in _facts(info, why, now) if value]
    parts: list[RenderableType] = [text(f"Task {info.id}", "bold"), output.table(["", "~"], facts)]
    if info.attempts or info.actions:
        parts.append(output.section("Attempts", Group(*_history(info, now))))
    if rows:
        parts.append(output.section("Steps", steps.draw(rows, info.finished_at, now)))
    if signals:
        parts.append(output.section("Unread signals", _signals(signals, info.unread_signals, now)))
    subtasks = _subtasks(link, info, rows)
    parents = _tree(link, info, lambda task: (len(task.parents), task.parents[:_WIDTH]))
    children = _tree(link, info, lambda task: link.run(queries.children(task.id, _WIDTH)))
    trees = {"Subtasks": subtasks, "Depends on": parents, "Still needed by": children}
    parts += (output.section(title, tree) for title, tree in trees.items() if tree.children)
    if why and why.held:
        parts += holds.ways_out(why.held)
    if subtasks.children:
        parts += ["", output.next_step(step("show", run=info.run_id))]
    output.show(*parts)


def _show_run(link: Link, id: str, now: datetime, as_json: bool) -> None:
    run, members = link.run(queries.run(id)), link.run(queries.members(id))
    if not as_json:
        output.show(
            run_report.headline(run), "", run_report.draw(link.run(run_tree.tree(members)), now)
        )
        return
    listed = [
        {
            "id": task.id,
            "name": task.name,
            "state": task.state,
            "spent": float(task.spent),
            "spawner": task.spawner or None,
            "origin": task.origin or None,
        }
        for task in members
    ]
    output.print_json(vars(run) | {"tasks": listed})


@click.command()
@params.task_or_run
@params.reporting
def show(link: Link, id: str | None, run: str | None, as_json: bool) -> None:
    """Show a task with its attempts and steps, or a run as a tree."""
    params.require_one(id, run)
    now = link.run(queries.now())
    (_show_run if run else _show_task)(link, run or id or "", now, as_json)
