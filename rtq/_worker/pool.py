"""Giving attempts to runners, stopping those attempts, and replacing runners."""

from __future__ import annotations

import asyncio
import math
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from rtq._attempts.messages import Message
from rtq._attempts.reports import Report
from rtq._core.errors import InvalidInput
from rtq._maintenance.task_scope import TaskScope
from rtq._wording.logs import log
from rtq._worker import endings
from rtq._worker.attempt import Attempt, handler_of
from rtq._worker.guardian import remove_scratch
from rtq._worker.idle_runners import IdleRunners
from rtq._worker.leaving_runners import LeavingRunners
from rtq._worker.processes import Processes
from rtq._worker.runner import Runner
from rtq._worker.settings import Settings
from rtq._worker.starter import Location, Starter

# How long a cancelled coroutine gets to unwind before its process is given up.
_UNWIND_SECONDS = 3.0
_SIGNAL_AGAIN_SECONDS = 0.05


class Listener(Protocol):
    def started(self, attempt: Attempt) -> None: ...
    def received(self, attempt: Attempt, message: Message, request: int) -> None: ...
    def ended(self, attempt: Attempt, report: Report) -> None: ...


class Pool:
    """`on_broken` is called when runners cannot load the app."""

    listener: Listener
    side_listener: Listener
    """Hears of calls that are for no task, which run as attempts with negative job ids."""
    on_new_build: Callable[[str], object]
    """Called when a later runner has found other code on disk than the one before it."""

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
        self._leaving = LeavingRunners()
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
        kill_after = attempt.claim.kill_after_ms / 1000
        if runner is None:
            self._listener_of(attempt).ended(attempt, report)
        elif runner.shared:
            runner.send("stop", attempt.job_id, kill_after)
            self._loop.call_later(kill_after or _UNWIND_SECONDS, self._give_up_on, runner, attempt)
        elif kill_after:
            self._withdraw(runner)  # The exception may strike anywhere, inside a library too.
            self._interrupt(runner, attempt)
            self._loop.call_later(kill_after, self._give_up_on, runner, attempt)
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
            is_free = (runner.ready or runner.in_lifespans) and not runner.attempts
            runner.dismiss() if is_free or runner.is_dismissed else runner.kill()
        await asyncio.gather(*(runner.wait() for runner in runners))
        await self._processes.end({runner.pid for runner in runners})

    def replace_outdated(self) -> None:
        """Runners with another build or hash seed than new ones would replay differently."""
        starter = self.starter
        for runner in starter.runners:
            is_current = (runner.build, runner.hash_seed) == (starter.build, starter.hash_seed)
            if runner.ready and not is_current:
                self._replace(runner, "its build or its hash seed is out of date")
        self._dispatch()

    def _spawn(self, hash_seed: int | None) -> Runner:
        return Runner(self._processes, self._on_message, self._on_exit, hash_seed)

    def _listener_of(self, attempt: Attempt) -> Listener:
        return self.side_listener if attempt.job_id < 0 else self.listener

    def _dispatch(self) -> None:
        if self._closed:
            return
        while self._for_shared and (runner := self._shared or self._share()):
            waiting = [each for each in self._for_shared if not each.stopped_with]
            room = self._max_tasks - runner.attempts_given
            self._for_shared = waiting[room:]
            self._run(runner, waiting[:room])
        passed_over = []
        while self._for_own and self._idle:
            if (attempt := self._for_own.popleft()).stopped_with:
                continue
            if runner := self._idle.take_for(attempt):
                self._run(runner, [attempt])
            else:
                passed_over.append(attempt)
        if passed_over:
            self._for_own.extendleft(reversed(passed_over))
        if self._for_own or self._for_shared:
            sharing = sum(not each.stopped_with for each in self._for_shared)
            wanted = sum(not each.stopped_with for each in self._for_own)
            self.starter.provide(wanted + math.ceil(sharing / self._max_tasks))
            if (sharing or wanted) and self.starter.is_out_of_room:
                self._make_room()

    def _make_room(self) -> None:
        if self._idle:
            self._retire(self._idle.take())
        elif self._leaving:
            self._leaving.make_room()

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
        kind, *rest = message
        if kind == "done":
            self._on_done(runner, rest)
        elif kind == "attempt":
            job_id, request, *plain = rest
            if attempt := runner.attempts.get(job_id):
                self._listener_of(attempt).received(attempt, Message.from_plain(*plain), request)
            elif request:  # From something that the handler left running.
                runner.answer(request, None)
        else:
            self._on_news(runner, message)

    def _on_news(self, runner: Runner, message: list[Any]) -> None:
        match message:
            case "located", *location:
                self.starter.on_located(Location(*location))
            case "ready", manifest:
                self._on_ready(runner, manifest)
            case "broken", why, traceback:
                self.starter.on_broken(runner, why, traceback)
            case "lifespan_failed", why, traceback:
                self.starter.on_lifespan_failed(runner, why, traceback)
            case "lingering", job_id, *report:
                attempt = runner.attempts[job_id]
                if not attempt.stopped_with:
                    self._loop.call_later(_UNWIND_SECONDS, self._give_up_on, runner, attempt)
                attempt.stopped_with = endings.of(attempt, Report(*report))
            case "starved", job_id:
                if endings.excuse_if_starved(runner.attempts[job_id]):
                    self._replace(runner, "an attempt ran out of time in the queue of a pool")
            case "broke_shared", job_id:
                endings.excuse_neighbours(runner, job_id)
                self._replace(runner, "a program or a task that a global holds had to be stopped")
            case "retire", why:
                self._replace(runner, why)
            case "leftovers", has_any:
                runner.has_leftovers = has_any
                if runner.retiring and not has_any:
                    self._end_if_finished(runner)
            case "reserve", lane:
                runner.reserved_for = handler_of(lane)
            case ["needs_restart"]:
                self._withdraw(runner)
                runner.dismiss()

    def _on_ready(self, runner: Runner, manifest: dict[str, Any]) -> None:
        earlier = self.starter.build
        self.starter.on_ready(runner, manifest)
        is_new_build = earlier not in ("", runner.build)
        if is_new_build:
            self.on_new_build(runner.build)
        if not (runner.killed or runner.retiring):
            self._idle.add(runner)
        if is_new_build or runner.hash_seed != self.starter.hash_seed:
            self.replace_outdated()
        else:
            self._dispatch()

    def _on_done(self, runner: Runner, rows: list[list[Any]]) -> None:
        for job_id, outcome, value, fields, followups in rows:
            attempt, report = runner.attempts.pop(job_id), Report(outcome, value, fields, followups)
            if attempt.stopped_with or attempt.excuse:
                report = endings.of(attempt, report)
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

    def _replace(self, runner: Runner, why: str) -> None:
        if not runner.retiring:
            log.info("replacing a runner: %s", why)
            self._retire(runner)

    def _retire(self, runner: Runner) -> None:
        """It takes no more attempts, and leaves when those that it has have ended."""
        self._withdraw(runner)
        self._end_if_finished(runner)

    def _end_if_finished(self, runner: Runner) -> None:
        if not runner.attempts:
            self._leaving.add(runner)
        elif all(attempt.is_stuck for attempt in runner.attempts.values()):
            runner.kill()

    def _interrupt(self, runner: Runner, attempt: Attempt) -> None:
        """rtq/_runner/interruption.py says why this signal, and why it is repeated."""
        if not attempt.report:
            runner.signal(signal.SIGWINCH)
            self._loop.call_later(_SIGNAL_AGAIN_SECONDS, self._interrupt, runner, attempt)

    def _give_up_on(self, runner: Runner, attempt: Attempt) -> None:
        if attempt.report or runner.is_dismissed:
            return
        if not any(each.is_stuck for each in runner.attempts.values()):
            why = "it, or what it set going, will not stop"
            log.warning("%s, so its process is replaced", why, extra=attempt.about())
        attempt.is_stuck = True
        self._loop.call_later(self._grace, self.stop_by_force, attempt)
        self._retire(runner)

    def _on_exit(self, runner: Runner, status: int) -> None:
        self._withdraw(runner)
        self._leaving.discard(runner)
        if not self._closed:
            self._scope.start(self._clean_up(runner, status))

    async def _clean_up(self, runner: Runner, status: int) -> None:
        await runner.clean_up()
        attempts, runner.attempts = runner.attempts, {}
        death = endings.of_death(runner, status, len(attempts), self.starter.shutting_down)
        for attempt in attempts.values():
            self._listener_of(attempt).ended(attempt, endings.of(attempt, death))
        if scratch := self._processes.scratch:
            remove_scratch(f"{scratch}{runner.pid}-")
        self.starter.on_gone(runner, status)
        self._dispatch()
