"""`rtq wait`: for tasks, or for a run."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterable, Mapping, Sequence

import click
from rich.progress import Progress

from rtq._cli import output, params, run_report
from rtq._codec.envelopes import Unread
from rtq._codec.values import to_json
from rtq._connections.link import Link
from rtq._core.errors import TaskDropped
from rtq._models.tasks import FINISHED, RunInfo, State, TaskInfo
from rtq._operator.advice import step
from rtq._operator.explaining import runs
from rtq._operator.secrets import MASK
from rtq._operator.tasks import queries, waits
from rtq._operator.tasks.queries import Dropped
from rtq._wording.phrases import BREAKER_HEALS
from rtq._wording.words import one_line, stamp

_REVIEW_SECONDS, _REVIEWED = 1.0, 200


def _exit_status(infos: Iterable[TaskInfo | RunInfo | Dropped]) -> int:
    states = {info.state for info in infos}
    if not states <= set(FINISHED):
        return 124  # As timeout(1) does.
    return 1 if State.FAILED in states else 3 if State.CANCELLED in states else 0


def _news(info: TaskInfo | Dropped) -> tuple[object, ...] | None:
    """What a person who waits for the task should be told."""
    if isinstance(info, Dropped) or (info.state == State.COMPLETED and not info.keep):
        return output.word(info.state), ", and stored no result (keep=False)"
    if info.state == State.FAILED:
        error = one_line(info.error)
        return output.word(info.state), f": {error}. ", output.next_step(step("why", id=info.id))
    if info.state in FINISHED:
        return (output.word(info.state),)
    if info.hold:
        problem = one_line(info.hold.problem, 500)
        return f"is held for a fix. {problem} ", output.next_step(step("why", id=info.id))
    if waits.waits_only_for_approval(info):
        return "waits for approval. ", output.next_step(step("approve", id=info.id))
    first = {wait.kind: wait for wait in reversed(info.waiting_on)}
    if wait := first.get("fix"):
        return f"waits for a fix: {wait.text}. ", output.next_step(step("why", id=info.id))
    if wait := first.get("question"):
        answer = output.next_step(waits.ending_step(info, wait))
        return f"asks: {waits.in_brief(wait, 500)} ", answer
    if wait := first.get("signal"):
        names = " or ".join(waits.subjects(info, "signal"))
        return f"waits for the signal {names}. ", output.next_step(waits.ending_step(info, wait))
    if "task" in first or "result" in first:
        return ("waits for other tasks",)
    if (wait := first.get("sleep")) and wait.until:
        return (f"sleeps until {stamp(wait.until)}",)
    if wait := first.get("paused"):
        resume = output.next_step(waits.ending_step(info, wait))
        return f"waits for {wait.subject}, which is paused. ", resume
    if "no_worker" in first:
        return ("waits for a worker that has its handler",)
    if wait := first.get("breaker"):
        return (f"waits for the breaker of {wait.subject}. {BREAKER_HEALS}",)
    return None


class _Teller:
    """Says each piece of news once, above the progress bar."""

    def __init__(self, bar: Progress, labels: Mapping[str, str]) -> None:
        self._bar, self._labels = bar, labels
        self._told: set[str] = set()

    def tell(self, info: TaskInfo | Dropped) -> None:
        if news := _news(info):
            said = output.line(self._labels.get(info.id, info.id), " ", *news)
            if said.plain not in self._told:
                self._told.add(said.plain)
                self._bar.console.print(said, soft_wrap=True)


def _wait_for(
    link: Link, ids: Sequence[str], timeout: float | None, labels: Mapping[str, str]
) -> list[TaskInfo | Dropped]:
    """Wait for tasks, and report on stderr what becomes of them."""
    deadline = queries.deadline_after(timeout)
    latest = {id: link.run(queries.awaited_task(id)) for id in ids}
    unfinished = list(latest)
    with output.progress_bar() as bar:
        row, teller = bar.add_task("Waiting", total=len(latest)), _Teller(bar, labels)
        while True:
            for id in unfinished[:_REVIEWED]:
                teller.tell(latest[id])
            unfinished[:_REVIEWED] = [
                id for id in unfinished[:_REVIEWED] if latest[id].state not in FINISHED
            ]
            bar.update(row, completed=len(latest) - len(unfinished))
            first = latest[unfinished[0]] if unfinished else None
            if isinstance(first, TaskInfo) and waits.subjects(first, "task", "parent"):
                root, _ = link.run(waits.root_of(first))
                if root.hold or (waits.subjects(first, "task") and waits.needs_help(root)):
                    teller.tell(root)
            left = deadline - time.monotonic()
            if not unfinished or left <= 0:
                # Each round reads only the first tasks, and the others may have finished by now.
                latest |= link.run(queries.awaited_tasks(unfinished))
                return [latest[id] for id in ids]
            link.run(queries.await_task(unfinished[0], min(left, _REVIEW_SECONDS)))
            latest |= link.run(queries.awaited_tasks(unfinished[:_REVIEWED]))


def print_results(
    link: Link, ids: Sequence[str], timeout: float | None, labels: Mapping[str, str], as_json: bool
) -> int:
    """Wait for tasks, print their results on stdout, and return the exit status."""
    infos = _wait_for(link, ids, timeout, labels)
    for info in infos:
        is_unread = isinstance(info.result, Unread)
        if as_json:
            whole_info = link.run(queries.task(info.id, "wait", math.inf)) if is_unread else info
            output.print_json(whole_info)
        elif info.state == State.COMPLETED:
            # Only a result that is in a blob, or holds the mask, has to be read again.
            is_partial = is_unread or MASK in to_json(info.result)
            result = link.run(queries.unmasked_result(info.id)) if is_partial else info.result
            output.print_json(result)
        if info.state not in FINISHED:
            next_step = output.next_step(step("why", id=info.id))
            output.show(output.line(f"{info.id} is still {info.state}. ", next_step), stderr=True)
    return _exit_status(infos)


def _wait_for_run(link: Link, id: str, timeout: float | None) -> RunInfo:
    deadline, review_at = queries.deadline_after(timeout), 0.0
    run = link.run(queries.run(id))
    with output.progress_bar() as bar:
        row, teller = bar.add_task("Waiting"), _Teller(bar, {})
        while run.state == "running":
            total = sum(run.counts.values())
            bar.update(row, total=total, completed=sum(run.counts[each] for each in FINISHED))
            if time.monotonic() >= review_at:
                for info in link.run(runs.in_trouble(id)):
                    teller.tell(info)
                review_at = time.monotonic() + runs.review_seconds(run)
            if (left := deadline - time.monotonic()) <= 0:
                break
            run = link.run(queries.await_run(id, min(left, _REVIEW_SECONDS)))
    return run


@click.command()
@click.argument("ids", metavar="[ID...]", type=params.NAME, nargs=-1)
@params.run
@click.option("--timeout", type=params.SECONDS, help="Give up after this long.")
@params.reporting
def wait(
    link: Link, ids: tuple[str, ...], run: str | None, timeout: float | None, as_json: bool
) -> None:
    """Wait for a run, or for tasks and print their results as JSON.

    The exit status is 0 if all completed, 1 if one failed, 3 if one was cancelled, and 124 after
    --timeout. Results are for a program to use, so a value under a name such as `password` is not
    masked. With --json, each task is printed whole, one to a line, and masked as in any report.
    """
    params.require_one(ids, run)
    if run:
        try:
            whole = _wait_for_run(link, run, timeout)
        except TaskDropped as dropped:  # A lone task is a run of its own.
            output.report(as_json, Dropped(run), str(dropped))
            return
        output.report(as_json, whole, run_report.headline(whole))
        if whole.state != "completed":
            output.show(output.next_step(step("why", run=run)), stderr=True)
        sys.exit(_exit_status([whole]))
    sys.exit(print_results(link, ids, timeout, {}, as_json))
