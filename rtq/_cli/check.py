"""`rtq check`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import click
from rich.console import RenderableType

from rtq._api.client import Client
from rtq._cli import output, params
from rtq._cli.selection import selecting
from rtq._connections.caller import ScriptCaller
from rtq._core import units
from rtq._core.text import plural
from rtq._models.tasks import FINISHED
from rtq._operator.tasks.selection import Selection
from rtq._wording import logs
from rtq._wording.words import one_line

if TYPE_CHECKING:
    from rtq._operator.check import Findings

_VERDICTS = {
    "diverges": "would be held for a fix",
    "raises": "would raise",
    "hangs": "would hang",
    "exits": "would end the process",
    "no_handler": "would have no handler",
    "unreadable": "could not be read",
    "in_part": "could be checked only in part",
}
_IF_HELD = (
    "A held task repeats nothing. Make the code fit its stored steps, or let the task finish on "
    "the old code. Or deploy anyway, and `rtq why ID` names the ways to resume it."
)
_TRACEBACK_LINES = 12


def _summary(findings: Findings) -> RenderableType:
    troubled = sum(each.count for each in findings.problems)
    all_clear = "only the app has a problem" if findings.app_problems else "no problem found"
    verdict = f"{troubled:,} with a problem" if troubled else all_clear
    words = f"Checked {plural(findings.checked, 'unfinished task')}: {verdict}"
    if not findings.in_part:
        return f"{words}."
    return output.text(f"{words}, but {findings.in_part:,} only in part.", "yellow")


def _lines(findings: Findings) -> Iterator[RenderableType]:
    for problem in findings.app_problems:
        yield output.text(problem, "red")
        yield ""
    for each in (*findings.problems, *findings.stops):
        more = " and others" if each.count > len(each.tasks) else ""
        title = f"{plural(each.count, 'task')} of {each.handler} {_VERDICTS[each.kind]}"
        yield output.text(title, "yellow" if each.kind == "in_part" else "red")
        yield output.prose(one_line(each.problem, 1000), 2)
        if each.traceback:
            yield output.block("\n".join(each.traceback.splitlines()[-_TRACEBACK_LINES:]), 4, "dim")
        yield output.prose(f"Tasks: {', '.join(each.tasks)}{more}", 2)
        yield ""
    if any(each.kind == "diverges" for each in findings.problems):
        yield output.prose(_IF_HELD)
        yield ""
    yield _summary(findings)
    if not (findings.checked or findings.of_other_apps):
        yield output.text(f"The namespace {findings.where} has no such task.", "yellow")
    if count := findings.given_up:
        yield f"Not checked, because their handlers kept hanging or exiting: {count:,}."
    if count := findings.of_other_apps:
        yield f"Left out, as commands or other apps' tasks: {count:,}."


@click.command()
@click.argument("app", metavar="MODULE:APP")
@selecting
@click.option(
    "-c",
    "--concurrency",
    type=click.IntRange(1, 256),
    metavar="N",
    default=4,
    show_default=True,
    help="Replays at a time, each in a process.",
)
@click.option(
    "--timeout",
    type=params.Checked("duration", units.positive_duration_ms),
    default="10s",
    show_default=True,
    help="A replay that takes longer counts as a hang.",
)
@click.option("--strict", is_flag=True, help="Exit with 1 also if a task was checked only in part.")
@params.url
@params.namespace
@params.as_json
def check(
    app: str,
    selection: Selection,
    concurrency: int,
    timeout: int,
    strict: bool,
    url: str | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """Before a deploy: can this code resume the unfinished tasks?

    It replays each task up to its last stored step. For a task that has none, it only checks the
    arguments. It exits with 1 if it finds a problem.

    No step runs, and nothing is written to Redis. But the app's lifespans, its middleware, and its
    handlers' code outside steps do run.
    """
    from rtq._operator import check as checking
    from rtq._worker.settings import Settings

    if selection.states and set(selection.states) <= set(FINISHED):
        raise click.UsageError("only unfinished tasks are checked, and --state names none of those")
    Client(url, namespace)  # Checks them before anything starts.
    ScriptCaller.refuses_writes = True
    logs.configure("error", "text")
    settings = Settings(
        app=app,
        url=url,
        namespace=namespace,
        concurrency=concurrency,
        heartbeat_ttl=0,
        grace=0,
        burst=True,
        is_check=True,
        log_level="error",
        log_format="text",
    )
    with output.progress_bar() as bar:
        row = bar.add_task("Checking", total=None)
        findings = checking.run(
            settings,
            selection,
            timeout / 1000,
            lambda done, total: bar.update(row, completed=done, total=max(done, total)),
        )
    output.report(as_json, asdict(findings), *_lines(findings))
    if findings.problems or findings.app_problems or (strict and findings.in_part):
        sys.exit(1)
