"""`rtq check`: would the local code carry on the tasks that have yet to finish?"""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import closing
from dataclasses import dataclass, field

from rtq._attempts.reports import Report
from rtq._calls.calls import COMMAND
from rtq._connections.link import Link
from rtq._connections.ops import SLICE, Op
from rtq._declarations.manifest import Manifest
from rtq._maintenance.task_scope import TaskScope
from rtq._models.config import EARLIER
from rtq._models.tasks import UNFINISHED, TaskInfo
from rtq._operator.secrets import masker_of
from rtq._operator.tasks import sift
from rtq._operator.tasks.selection import Search, Selection
from rtq._operator.tasks.summaries import without_details
from rtq._replay.check_journal import ALL_REPLAYED
from rtq._replay.downloads import BLOBS
from rtq._store import attempt_context, config, tasks
from rtq._store.attempt_context import AttemptContext
from rtq._worker.processes import Processes
from rtq._worker.replayer import Replayer
from rtq._worker.settings import Settings

_EXAMPLES, _MAX_CAUSES = 5, 200
# After this many slow problems in a row, such as hangs, a handler's other tasks are not checked.
_MAX_SLOW, _SLOW_SECONDS = 5, 5.0
_KINDS = {"held": "diverges", "error": "raises", "timeout": "hangs", "crashed": "exits"}
_IN_PART = "in_part"


@dataclass
class Problem:
    kind: str
    """diverges, raises, hangs, exits, unreadable or no_handler; or in_part, in `Findings.stops`."""
    handler: str
    problem: str
    """What went wrong for the first of its tasks."""
    traceback: str | None = None
    count: int = 0
    tasks: list[str] = field(default_factory=list)
    """The first few."""


@dataclass
class Findings:
    where: str = ""
    """The namespace and the server."""
    checked: int = 0
    """This includes the tasks that have a problem, or were checked in part."""
    in_part: int = 0
    """Tasks whose replay met no problem, but had to stop before their last stored call."""
    given_up: int = 0
    """Tasks that were not checked, because their handler kept hanging or exiting."""
    of_other_apps: int = 0
    problems: list[Problem] = field(default_factory=list)
    stops: list[Problem] = field(default_factory=list)
    """Why the tasks of `in_part` stopped."""
    app_problems: list[str] = field(default_factory=list)
    """What is wrong with the app, whatever tasks are stored."""


def run(
    settings: Settings, selection: Selection, timeout: float, progress: Callable[[int, int], object]
) -> Findings:
    """`progress` gets how many tasks are done, and about how many there are."""
    return asyncio.run(_run(settings, selection, timeout, progress))


async def _run(
    settings: Settings, selection: Selection, timeout: float, progress: Callable[[int, int], object]
) -> Findings:
    processes, scope, findings = Processes(None), TaskScope(), Findings()
    replayer = Replayer(settings, processes, scope, timeout)

    async def check_all() -> None:
        link, manifest = await replayer.load_app()
        findings.where = f"{link.namespace} at {link.address}"
        with closing(link):
            check = _Check(link, manifest, replayer, findings)
            await check.run(selection, settings.concurrency, scope, progress)

    try:
        await scope.run(check_all())
    finally:
        await replayer.close()
        await processes.close()
    for found in (findings.problems, findings.stops):
        found.sort(key=lambda each: -each.count)
    return findings


class _Check:
    def __init__(
        self, link: Link, manifest: Manifest, replayer: Replayer, findings: Findings
    ) -> None:
        self._link, self._manifest, self._replayer = link, manifest, replayer
        self._findings = findings
        self._problems: dict[Hashable, Problem] = {}
        self._slow_in_a_row: Counter[str] = Counter()

    async def run(
        self,
        selection: Selection,
        concurrency: int,
        scope: TaskScope,
        progress: Callable[[int, int], object],
    ) -> None:
        link, findings, slots = self._link, self._findings, asyncio.Semaphore(concurrency)
        findings.app_problems = await link.arun(
            config.unusable_on_failures(self._manifest.handlers)
        )
        others = await link.arun(self._handlers_of_other_apps())
        counts = await link.arun(sift.totals(sift.Filter(queue=selection.queue, run=selection.run)))
        total = sum(counts[state] for state in UNFINISHED)
        async for info, context in self._tasks(selection):
            await slots.acquire()
            work = scope.start(self._check(info, context, others))
            work.add_done_callback(lambda _: slots.release())
            progress(findings.checked + findings.given_up + findings.of_other_apps, total)
        for _ in range(concurrency):
            await slots.acquire()

    def _handlers_of_other_apps(self) -> Op[set[str]]:
        apps = (yield from config.read()).apps
        others = [each for each in apps if each.name not in (self._manifest.app, EARLIER)]
        # CI may name the module otherwise than the workers do, as src.tasks for tasks.
        if not any(each.name == self._manifest.app for each in apps):
            others = [
                each for each in others if self._manifest.modes.keys().isdisjoint(each.handlers)
            ]
        return {COMMAND, *(name for each in others for name in each.handlers)}

    async def _tasks(self, selection: Selection) -> AsyncIterator[tuple[TaskInfo, AttemptContext]]:
        search = Search(selection, within=UNFINISHED)
        while not search.done:
            infos = [info for info, _ in await self._link.arun(search.next_page(SLICE))]
            contexts = await self._link.arun(attempt_context.read([info.id for info in infos]))
            for info, context in zip(infos, contexts, strict=True):
                if context:
                    yield info, context

    async def _check(self, info: TaskInfo, context: AttemptContext, others: set[str]) -> None:
        findings, is_known = self._findings, info.name in self._manifest.modes
        if not is_known and info.name in others:
            findings.of_other_apps += 1
        elif not is_known:
            findings.checked += 1
            missing = Problem("no_handler", info.name, f"The app has no handler {info.name!r}.")
            await self._note(info, missing, None)
        elif self._slow_in_a_row[info.name] >= _MAX_SLOW:
            findings.given_up += 1
        else:
            await self._replay(info, context)

    async def _replay(self, info: TaskInfo, context: AttemptContext) -> None:
        began = time.monotonic()
        report = await self._replayer.replay(context)
        self._findings.checked += 1
        kind = _kind_of_problem(report)
        is_slow = kind in ("hangs", "exits") or (kind and time.monotonic() - began > _SLOW_SECONDS)
        self._slow_in_a_row[info.name] = self._slow_in_a_row[info.name] + 1 if is_slow else 0
        if kind:
            problem = Problem(kind, info.name, report.error, report.traceback or None)
            await self._note(info, problem, _cause_of_divergence(report))
        elif not _is_whole(report):
            self._findings.in_part += 1
            await self._note(info, Problem(_IN_PART, info.name, _why_stopped(report)), None)

    async def _note(self, info: TaskInfo, found: Problem, cause: str | None) -> None:
        key = found.kind, found.handler, cause or without_details(found.problem)
        if key not in self._problems and len(self._problems) >= _MAX_CAUSES:
            key = found.kind, found.handler, ""
            found = Problem(found.kind, found.handler, "These have many different causes.")
        problem = self._problems.setdefault(key, found)
        problem.count += 1
        if len(problem.tasks) < _EXAMPLES:
            problem.tasks.append(info.id)
        if problem is found:
            findings = self._findings
            (findings.stops if found.kind == _IN_PART else findings.problems).append(problem)
            await self._link.arun(_mask(problem, info.id))


def _kind_of_problem(report: Report) -> str | None:
    """A check that lacks the blob store must not pass, though a worker would only wait for it."""
    if report.named_fields.get("resources") == BLOBS:
        return "unreadable"
    return _KINDS.get(report.outcome)


def _is_whole(report: Report) -> bool:
    is_stopped = report.outcome == "interrupted" and report.error == ALL_REPLAYED
    return is_stopped or report.outcome == "completed"


def _why_stopped(report: Report) -> str:
    if report.outcome == "interrupted":
        return report.error
    return f"The replay ended as {report.outcome}: {report.error}"


def _cause_of_divergence(report: Report) -> str | None:
    fields = report.named_fields
    return fields["cause"] if "can_choose" in fields else None


def _mask(problem: Problem, id: str) -> Op[None]:
    """An error may quote one of its task's arguments."""
    for info in (yield from tasks.infos([id])):
        masker = yield from masker_of(info)
        problem.problem = masker.words(problem.problem) or ""
        problem.traceback = masker.words(problem.traceback)
