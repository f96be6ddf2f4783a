"""The fleet at a glance: status and top."""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial

import click
from rich.console import Group, RenderableType
from rich.live import Live

from rtq._cli import output, params
from rtq._cli.breaker import breaker_table
from rtq._cli.fleet import worker_table
from rtq._cli.holds import cause_table
from rtq._cli.output import line, text
from rtq._connections.link import Link
from rtq._core.errors import Unavailable
from rtq._core.text import plural
from rtq._core.units import format_duration
from rtq._models.fleet import Fleet, QueueInfo
from rtq._models.tasks import State, TaskInfo
from rtq._operator.fleet import memory, resources
from rtq._operator.fleet.status import WAITS, concerns, rates, recent_failures, snapshot, suspended
from rtq._operator.tasks import holds
from rtq._operator.tasks.failures import Tally
from rtq._wording.words import one_line, relative

_SHOWN, _CAUSES_IN_JSON = 5, 50
_RATE_SAMPLES = 6


def _count(count: int, style: str) -> object:
    return text(f"{count:,}", style if count else "dim")


def _queue_row(queue: QueueInfo) -> list[object]:
    counts = queue.counts
    return [
        line(queue.name, text(" (paused)" if queue.paused else "", "yellow")),
        _count(counts[State.PENDING], ""),
        _count(counts[State.READY], ""),
        _count(counts[State.CLAIMED] + counts[State.IN_PROGRESS], "cyan"),
        _count(counts[State.COMPLETED], "green"),
        _count(counts[State.FAILED], "red"),
        _count(counts[State.CANCELLED], ""),
        format_duration(queue.oldest_ready_seconds) if counts[State.READY] else text("-", "dim"),
    ]


def _retrying_table(link: Link, fleet: Fleet, retrying: Tally) -> RenderableType:
    groups = link.run(retrying.groups())
    rows = [
        (_count(size, "yellow"), it.name, it.build or "", it.id, one_line(it.error, 200))
        for it, size in groups[:_SHOWN]
    ]
    title, read = f"Being retried: {plural(fleet.retrying, 'task')}", sum(g.size for g in groups)
    title += f", of which these are the latest {read:,}" if read < fleet.retrying else ""
    return output.section(
        title, output.table([">TASKS", "HANDLER~", "BUILD", "LATEST", "ERROR~"], rows)
    )


def _retrying_as_json(link: Link) -> list[dict[str, object]]:
    return [
        {"count": size, "handler": it.name, "error": it.error, "build": it.build, "sample": it.id}
        for it, size in link.run(Tally("retrying").groups())[:_CAUSES_IN_JSON]
    ]


def _overview(link: Link, fleet: Fleet, retrying: Tally) -> Iterator[RenderableType]:
    busy, slots = sum(w.busy for w in fleet.workers), sum(w.slots for w in fleet.workers)
    workers = plural(len(fleet.workers), "worker") + (
        f", {busy:,} of {slots:,} slots busy" if slots else ""
    )
    yield line(text(link.namespace, "bold"), f" at {link.address}: {workers}")
    yield text(memory.summary(fleet.memory), "yellow" if memory.is_high(fleet.memory) else "dim")
    yield ""
    headers = [
        "QUEUE~",
        ">PENDING",
        ">READY",
        ">RUNNING",
        ">COMPLETED",
        ">FAILED",
        ">CANCELLED",
        ">OLDEST",
    ]
    yield output.table(headers, map(_queue_row, fleet.queues)) if fleet.queues else "No tasks yet."
    if counts := suspended(fleet):
        kinds = (f"{n:,} for {WAITS.get(kind, kind)}" for kind, n in counts.most_common())
        yield ""
        yield output.prose(f"Suspended, among the pending: {', '.join(kinds)}.")
    if fleet.awaiting_fix:
        total, shown = link.run(holds.causes(_SHOWN))
        title = f"Held for a fix: {plural(fleet.awaiting_fix, 'task')}, {plural(total, 'cause')}"
        yield output.section(title, cause_table(shown, fleet.now))
    if fleet.retrying:
        yield _retrying_table(link, fleet, retrying)


def _as_json(link: Link, fleet: Fleet) -> dict[str, object]:
    return {
        "namespace": link.namespace,
        "now": fleet.now,
        "counts": fleet.counts(),
        "awaiting_approval": fleet.awaiting_approval,
        "awaiting_fix": fleet.awaiting_fix,
        "holds": link.run(holds.causes(_CAUSES_IN_JSON)).shown,
        "paused_handlers": list(fleet.paused_handlers),
        "held_builds": fleet.held_builds,
        "retrying": fleet.retrying,
        "overdue_schedules": sum(fleet.overdue_schedules.values()),
        "errors": _retrying_as_json(link) if fleet.retrying else [],
        "queues": [
            vars(queue) | {"suspended": dict.fromkeys(WAITS, 0) | queue.suspended}
            for queue in fleet.queues
        ],
        "breakers": link.run(resources.tripped()),
        "workers": fleet.workers,
        "memory": fleet.memory,
    }


@click.command()
@params.reporting
def status(link: Link, as_json: bool) -> None:
    """Count tasks by queue and state, and say what needs attention."""
    fleet = link.run(snapshot())
    if as_json:
        output.print_json(_as_json(link, fleet))
        return
    lines, width = list[RenderableType](), output.console().width
    for concern in concerns(fleet):
        label = "Details" if concern.ends_by_itself else "Next"
        words, step = concern.words, output.next_step(concern.next, label)
        whole = line(words, " ", step)
        lines += [whole] if whole.cell_len <= width else [output.prose(words), line("  ", step)]
    output.show(*_overview(link, fleet, Tally("retrying")), *(["", *lines] if lines else []))


def _failure_table(failures: list[TaskInfo], now: datetime) -> RenderableType:
    rows = [
        (info.id, info.name, relative(info.finished_at or now, now), one_line(info.error, 100))
        for info in failures
    ]
    return output.table(["ID", "HANDLER", "WHEN", "ERROR~"], rows)


def _screen(
    link: Link,
    retrying: Tally,
    fleet: Fleet,
    per_second: dict[str, float],
    failures: list[TaskInfo],
) -> RenderableType:
    flow = ", ".join(f"{rate:,.1f} {what}" for what, rate in per_second.items())
    parts = [*_overview(link, fleet, retrying), "", text(f"Per second: {flow}")]
    if breakers := fleet.held_builds + fleet.breakers:
        parts.append(output.section("Breakers", breaker_table(breakers[:_SHOWN], fleet.now)))
    if fleet.workers:
        parts.append(output.section("Workers", worker_table(fleet.workers[:_SHOWN], fleet.now)))
    if failures:
        parts.append(output.section("Recent failures", _failure_table(failures, fleet.now)))
    return Group(*parts)


@click.command()
@click.option(
    "--interval", type=params.SECONDS, default="1s", show_default=True, help="Time between looks."
)
@click.option(
    "--once", is_flag=True, help="Print one screen and exit, as in a pipe or with --json."
)
@params.reporting
def top(link: Link, interval: float, once: bool, as_json: bool) -> None:
    """Watch queues, rates, breakers, workers and failures, live."""
    samples = deque([link.run(snapshot())], maxlen=_RATE_SAMPLES)

    def look(after: float) -> tuple[Fleet, dict[str, float], list[TaskInfo]]:
        time.sleep(after)
        samples.append(link.run(snapshot()))
        return samples[-1], rates(samples[0], samples[-1]), link.run(recent_failures(_SHOWN))

    interval, screen = max(interval, 0.1), partial(_screen, link, Tally("retrying"))
    if as_json:
        fleet, per_second, failures = look(interval)
        output.print_json(
            _as_json(link, fleet) | {"per_second": per_second, "recent_failures": failures}
        )
    elif once or not sys.stdout.isatty():
        output.show(screen(*look(interval)))
    else:
        first = screen(*look(0))
        with (
            suppress(KeyboardInterrupt),
            Live(first, console=output.console(), screen=True, auto_refresh=False) as live,
        ):
            while True:
                live.refresh()
                try:
                    live.update(screen(*look(interval)))
                except Unavailable as error:
                    live.update(text(error, "red"))
