"""Giving attempts to runners, stopping those attempts, and replacing runners."""

from __future__ import annotations

import asyncio
import math
import sys
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from rtq._core.errors import InvalidInput
from rtq._core.logs import log
from rtq._core.reports import Report, failure_report
from rtq._core.text import describe_exit
from rtq._maintenance.task_scope import TaskScope
from rtq._worker.attempt import Attempt
from rtq._worker.guardian import remove_scratch
from rtq._worker.idle_runners import IdleRunners
from rtq._worker.processes import Processes
from rtq._worker.runner import Runner
from rtq._worker.settings import Settings
from rtq._worker.starter import Starter

# How long a cancelled coroutine gets to unwind before its process is given up.
_UNWIND_SECONDS = 3.0


class Listener(Protocol):
    def started(self, attempt: Attempt) -> None: ...
    def updated(
        self, attempt: Attempt, kind: str, value: Any, number: int, more: Any, request: int
    ) -> None: ...
    def asked(self, attempt: Attempt, question: str, subject: Any, request: int) -> None: ...
    def ended(self, attempt: Attempt, report: Report) -> None: ...


class Pool:
    """`on_broken` is called when runners cannot load the app."""

    listener: Listener
    probe_listener: Listener
    """Hears of the calls of probe functions, which run as attempts with negative job ids."""

    def __init__(
        self,
        settings: Settings,
        processes: Processes,
        scope: TaskScope,
        on_broken: Callable[[InvalidInput], object],
    ) -> None:
        self.starter = Starter(settings, processes.scratch, self._spawn, self._dispatch, on_broken)
        self._grace = settings.grace
        self._max_tasks = settings.max_tasks or sys.maxsize
        self._processes = processes
        self._scope = scope
        self._loop = asyncio.get_running_loop()
        self._idle = IdleRunners(self._retire)
        self._shared: Runner | None = None
        self._for_shared: list[Attempt] = []
        self._for_own: deque[Attempt] = deque()
        self._closed = False

    def submit(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            (self._for_shared if attempt.shares_a_loop else self._for_own).append(attempt)
        self._dispatch()

    def stop(self, attempt: Attempt, report: Report) -> None:
        """The attempt will end with `report`, once it runs no longer."""
        if attempt.report or attempt.stopped_with:
            return
        attempt.stopped_with, runner = report, attempt.runner
        if runner is None:
            self._listener_of(attempt).ended(attempt, report)
        elif runner.shared:
            runner.send("stop", attempt.job_id)
            self._loop.call_later(_UNWIND_SECONDS, self._give_up_on, runner, attempt)
        else:
            runner.kill()

    def stop_by_force(self, attempt: Attempt) -> None:
        """Kill the runner of an attempt that was told to stop and has not, whoever shares it."""
        if attempt.runner and not attempt.report:
            self._withdraw(attempt.runner)
            attempt.runner.kill()

    async def close(self) -> None:
        self._closed = self.starter.shutting_down = True
        runners = self.starter.runners
        for runner in runners:
            runner.dismiss() if runner.ready and not runner.attempts else runner.kill()
        await asyncio.gather(*(runner.wait() for runner in runners))
        await self._processes.end({runner.pid for runner in runners})

    def _spawn(self) -> Runner:
        return Runner(self._processes, self._on_message, self._on_exit)

    def _listener_of(self, attempt: Attempt) -> Listener:
        return self.probe_listener if attempt.job_id < 0 else self.listener

    def _dispatch(self) -> None:
        if self._closed:
            return
        while self._for_shared and (runner := self._shared or self._share()):
            waiting = [each for each in self._for_shared if not each.stopped_with]
            room = self._max_tasks - runner.attempts_given
            self._for_shared = waiting[room:]
            self._run(runner, waiting[:room])
        while self._for_own and self._idle:
            attempt = self._for_own.popleft()
            if not attempt.stopped_with:
                self._run(self._idle.take(), [attempt])
        if self._for_own or self._for_shared:
            sharing = sum(not each.stopped_with for each in self._for_shared)
            wanted = sum(not each.stopped_with for each in self._for_own)
            self.starter.provide(wanted + math.ceil(sharing / self._max_tasks))
            if sharing and self._idle and self.starter.is_out_of_room:
                self._retire(self._idle.take())

    def _share(self) -> Runner | None:
        """A `def` handler may have left something on its thread that no event loop can run with."""
        if runner := self._idle.take_unused():
            self._shared, runner.shared = runner, True
            runner.send("share")
        return runner

    def _run(self, runner: Runner, attempts: list[Attempt]) -> None:
        runner.send("run", *[attempt.job() for attempt in attempts])
        running, now = runner.attempts, self._loop.time()
        for attempt in attempts:
            attempt.runner, attempt.started_at, attempt.heard_at = runner, now, now
            running[attempt.job_id] = attempt
            self._listener_of(attempt).started(attempt)
        runner.attempts_given += len(attempts)
        if runner.attempts_given >= self._max_tasks:
            self._retire(runner)

    def _on_message(self, runner: Runner, message: list[Any]) -> None:
        kind = message[0]
        if kind == "done":
            self._on_done(runner, runner.attempts.pop(message[1]), Report(*message[2:]))
        elif kind in ("update", "read"):
            if attempt := runner.attempts.get(message[1]):
                listener = self._listener_of(attempt)
                handle = listener.updated if kind == "update" else listener.asked
                handle(attempt, *message[2:])
            elif request := message[-1]:  # From something that the handler left running.
                runner.answer(request, None)
        elif kind == "retire":
            if not runner.retiring:
                log.info("replacing a runner: %s", message[1])
                self._retire(runner)
        elif kind == "ready":
            self.starter.on_ready(runner, message[1])
            self._release(runner)
        elif kind == "broken":
            self.starter.on_broken(runner, *message[1:])

    def _on_done(self, runner: Runner, attempt: Attempt, report: Report) -> None:
        told = attempt.stopped_with
        # Work that was finished as the shutdown reached it is not thrown away.
        has_finished = report.outcome in ("completed", "suspended")
        if told and not (told.outcome == "interrupted" and has_finished):
            report = told
        self._listener_of(attempt).ended(attempt, report)
        if runner.retiring:
            self._end_if_finished(runner)
        elif not runner.shared:
            self._release(runner)

    def _release(self, runner: Runner) -> None:
        if not (runner.killed or runner.retiring):
            self._idle.add(runner)
            self._dispatch()

    def _withdraw(self, runner: Runner) -> None:
        runner.retiring = True
        self._idle.discard(runner)
        if runner is self._shared:
            self._shared = None

    def _retire(self, runner: Runner) -> None:
        """It takes no more attempts, and leaves when those that it has have ended."""
        self._withdraw(runner)
        self._end_if_finished(runner)

    def _end_if_finished(self, runner: Runner) -> None:
        if not runner.attempts:
            runner.dismiss()
        elif all(attempt.is_stuck for attempt in runner.attempts.values()):
            runner.kill()

    def _give_up_on(self, runner: Runner, attempt: Attempt) -> None:
        if attempt.report:
            return
        if not any(each.is_stuck for each in runner.attempts.values()):
            log.warning("it will not stop, so its process is replaced", extra=attempt.about())
        attempt.is_stuck = True
        self._loop.call_later(self._grace, self.stop_by_force, attempt)
        self._retire(runner)

    def _on_exit(self, runner: Runner, status: int) -> None:
        self._withdraw(runner)
        if not self._closed:
            self._scope.start(self._clean_up(runner, status))

    async def _clean_up(self, runner: Runner, status: int) -> None:
        await runner.clean_up()
        attempts, runner.attempts = runner.attempts, {}
        for attempt in attempts.values():
            report = attempt.stopped_with or self._death(runner, status, alone=len(attempts) == 1)
            self._listener_of(attempt).ended(attempt, report)
        if scratch := self._processes.scratch:
            remove_scratch(f"{scratch}{runner.pid}-")
        self.starter.on_gone(runner, status)
        self._dispatch()

    def _death(self, runner: Runner, status: int, *, alone: bool) -> Report:
        died = f"its process {describe_exit(status)}"
        if runner.killed:
            return failure_report(
                "interrupted", "its process was killed because a neighbour would not stop"
            )
        if self.starter.shutting_down and status == -15:  # A supervisor that signals every process.
            return failure_report("interrupted", "the worker shut down")
        if alone:
            return failure_report("crashed", died)
        return failure_report("interrupted", f"{died} with several attempts in it", alone=1)
