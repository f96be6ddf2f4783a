"""Giving attempts to runners, stopping those attempts, and replacing runners."""

from __future__ import annotations

import asyncio
import math
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from rtq._attempts.messages import Message
from rtq._attempts.reports import Report
from rtq._codec.vault import Vault
from rtq._connections.ops import handler_of
from rtq._core.errors import InvalidInput
from rtq._maintenance.task_scope import TaskScope
from rtq._runner import messages
from rtq._wording.logs import log
from rtq._worker import endings
from rtq._worker.attempt import ClaimedAttempt
from rtq._worker.guardian import remove_scratch
from rtq._worker.idle_runners import IdleRunners
from rtq._worker.leaving_runners import LeavingRunners
from rtq._worker.processes import Processes
from rtq._worker.runner import Runner
from rtq._worker.settings import Settings
from rtq._worker.starter import Starter

# How long a cancelled coroutine gets to unwind before its process is given up.
_UNWIND_SECONDS = 3.0
_SIGNAL_AGAIN_SECONDS = 0.05
# A failed attempt may leave work whose owner is unknown. Its runner is killed after this long.
_DOUBT_SECONDS = 600.0
# If the attempt raised an exception, its runner is not even retired for this long.
_BENEFIT_OF_DOUBT_SECONDS = 60.0


class AttemptOwner(Protocol):
    """Submits attempts to the pool, and is told what becomes of them."""

    def started(self, attempt: ClaimedAttempt) -> None: ...
    def received(self, attempt: ClaimedAttempt, message: Message, request: int) -> None: ...
    def ended(self, attempt: ClaimedAttempt, report: Report) -> None: ...


class Pool:
    """`on_broken` is called when runners cannot load the app."""

    owner: AttemptOwner
    side_owner: AttemptOwner
    """Owns the calls that are for no task. They run as attempts with negative job ids."""
    on_new_build: Callable[[str], object]
    """Called when a new runner finds that the code on disk has changed."""

    def __init__(
        self,
        settings: Settings,
        processes: Processes,
        scope: TaskScope,
        on_broken: Callable[[InvalidInput], object],
    ) -> None:
        self.vault = Vault()
        """The app's keys and blob store, as the latest runner to get ready has them."""
        self.starter = Starter(settings, processes.scratch, self._spawn, self._dispatch, on_broken)
        self._grace = settings.grace
        self._max_tasks = settings.max_tasks or sys.maxsize
        self._processes = processes
        self._scope = scope
        self._loop = asyncio.get_running_loop()
        self._idle = IdleRunners(self._retire)
        self._leaving = LeavingRunners()
        self._attempts_in: dict[Runner, dict[int, ClaimedAttempt]] = {}
        self._shared: Runner | None = None
        self._for_shared: list[ClaimedAttempt] = []
        self._for_own: deque[ClaimedAttempt] = deque()
        self._closed = False

    def submit(self, attempts: Iterable[ClaimedAttempt]) -> None:
        for attempt in attempts:
            (self._for_shared if attempt.shares_a_loop else self._for_own).append(attempt)
        self._dispatch()

    def stop(self, attempt: ClaimedAttempt, report: Report) -> None:
        """Tell an attempt to stop. Once it has, it ends with `report`."""
        if attempt.report or attempt.stopped_with:
            return
        attempt.stopped_with, runner = report, attempt.runner
        kill_after = attempt.claim.kill_after_ms / 1000
        if runner is None:
            self._owner_of(attempt).ended(attempt, report)
        elif runner.shared:
            runner.send(messages.StopJob(attempt.job_id, kill_after))
            self._loop.call_later(kill_after or _UNWIND_SECONDS, self._give_up_on, runner, attempt)
        elif kill_after:
            self._withdraw(runner)  # The exception may leave a library in a broken state.
            self._interrupt(runner, attempt)
            self._loop.call_later(kill_after, self._give_up_on, runner, attempt)
        else:
            runner.kill()

    def stop_by_force(self, attempt: ClaimedAttempt) -> None:
        """Kill the runner of an attempt that has not stopped, even if it has neighbours."""
        if attempt.runner and not attempt.report:
            self._withdraw(attempt.runner)
            attempt.runner.kill()

    async def close(self) -> None:
        self._closed = self.starter.shutting_down = True
        runners = self.starter.runners
        for runner in runners:
            is_free = (runner.ready or runner.in_lifespans) and not self._attempts_in[runner]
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
        runner = Runner(self._processes, self._on_message, self._on_exit, hash_seed)
        self._attempts_in[runner] = {}
        return runner

    def _owner_of(self, attempt: ClaimedAttempt) -> AttemptOwner:
        return self.side_owner if attempt.job_id < 0 else self.owner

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
        else:
            self._leaving.make_room()

    def _share(self) -> Runner | None:
        """Put a runner in async mode. It must be unused: a handler may leave a loop running."""
        if runner := self._idle.take_unused():
            self._shared, runner.shared = runner, True
            runner.send(messages.EnterAsyncMode())
        return runner

    def _run(self, runner: Runner, attempts: list[ClaimedAttempt]) -> None:
        runner.send(messages.RunJobs([attempt.job() for attempt in attempts]))
        running, now = self._attempts_in[runner], self._loop.time()
        for attempt in attempts:
            attempt.runner, attempt.started_at, attempt.heard_at = runner, now, now
            running[attempt.job_id] = attempt
            self._owner_of(attempt).started(attempt)
        runner.attempts_given += len(attempts)
        if runner.attempts_given >= self._max_tasks:
            self._retire(runner)

    def _on_message(self, runner: Runner, message: Message) -> None:
        attempts = self._attempts_in[runner]
        match message:
            case messages.JobsDone():
                self._on_done(runner, message.reports)
            case messages.FromAttempt(job_id, request, plain):
                if attempt := attempts.get(job_id):
                    self._owner_of(attempt).received(attempt, Message.from_plain(*plain), request)
                elif request:  # From a thread or a task that has outlived its attempt.
                    runner.answer(request, None)
            case messages.Lingering(job_id, report, is_in_doubt):
                attempt = attempts[job_id]
                if not attempt.stopped_with:
                    self._loop.call_later(_UNWIND_SECONDS, self._give_up_on, runner, attempt)
                attempt.stopped_with = endings.of(attempt, report)
                if is_in_doubt:
                    attempt.in_doubt_since = self._loop.time()
            case messages.Starved(job_id):
                if endings.excuse_if_starved(attempts[job_id]):
                    self._replace(runner, "an attempt ran out of time in the queue of a pool")
            case messages.StoppedShared(unharmed):
                endings.excuse_neighbours(attempts.values(), set(unharmed))
                self._replace(runner, "a program or a task that may be shared had to be stopped")
            case _:
                self._on_life_event(runner, message)

    def _on_life_event(self, runner: Runner, message: Message) -> None:
        match message:
            case messages.StartFailed():
                self.starter.on_failed(runner, message)
            case messages.Located():
                self.starter.on_located(message)
            case messages.Imported():
                runner.enter()
            case messages.Ready(manifest, vault):
                self.vault.adopt(*vault)
                self._on_ready(runner, manifest)
            case messages.Retire(why):
                self._replace(runner, why)
            case messages.Reserve(lane):
                runner.reserved_for = handler_of(lane)
            case messages.NeedsRestart():
                for attempt in self._attempts_in[runner].values():
                    why = "a thread or other side work is still running, so its runner is ended"
                    log.warning(why, extra=attempt.about())
                self._withdraw(runner)
                runner.dismiss()
            case messages.HasLeftovers():
                self._leaving.note_leftovers(runner)
            case messages.Finished():
                self._leaving.dismiss(runner)
            case messages.LeftLifespans():
                runner.note_left_lifespans(has_side_work=bool(self._attempts_in[runner]))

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

    def _on_done(self, runner: Runner, reports: Sequence[tuple[int, Report]]) -> None:
        attempts = self._attempts_in[runner]
        for job_id, report in reports:
            attempt = attempts.pop(job_id)
            self._owner_of(attempt).ended(attempt, endings.of(attempt, report))
        if runner.retiring:
            self._end_if_finished(runner)
        elif not (runner.shared or runner.killed):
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
        """The runner gets no more attempts, and leaves once its current ones have ended."""
        self._withdraw(runner)
        self._end_if_finished(runner)

    def _end_if_finished(self, runner: Runner) -> None:
        if not self._attempts_in[runner]:
            self._leaving.add(runner)
        elif all(attempt.is_stuck for attempt in self._attempts_in[runner].values()):
            runner.kill()

    def _interrupt(self, runner: Runner, attempt: ClaimedAttempt) -> None:
        """rtq/_runner/interruption.py says why this signal, and why it is repeated."""
        if not attempt.report:
            runner.signal(signal.SIGWINCH)
            self._loop.call_later(_SIGNAL_AGAIN_SECONDS, self._interrupt, runner, attempt)

    def _give_up_on(self, runner: Runner, attempt: ClaimedAttempt) -> None:
        if attempt.report or runner.is_dismissed:
            return
        if self._waits_for_a_neighbour(runner, attempt):
            self._loop.call_later(_UNWIND_SECONDS, self._give_up_on, runner, attempt)
            return
        if not any(each.is_stuck for each in self._attempts_in[runner].values()):
            why = "it, or work that it may have started, will not stop"
            log.warning("%s, so its process is replaced", why, extra=attempt.about())
        attempt.is_stuck = True
        self._loop.call_later(self._grace, self._end_grace, attempt)
        self._retire(runner)

    def _waits_for_a_neighbour(self, runner: Runner, attempt: ClaimedAttempt) -> bool:
        """Is the unknown work probably another attempt's? After an exception, it probably is. After
        a timeout or a cancel, it is probably this attempt's, and may block the pool."""
        since, ending = attempt.in_doubt_since, attempt.stopped_with
        if not (since and ending and ending.outcome in ("error", "outage", "deferred")):
            return False
        running = (each for each in self._attempts_in[runner].values() if not each.stopped_with)
        is_recent = self._loop.time() < since + _BENEFIT_OF_DOUBT_SECONDS
        return is_recent and any(each.started_at < since for each in running)

    def _end_grace(self, attempt: ClaimedAttempt) -> None:
        seconds = _DOUBT_SECONDS if attempt.in_doubt_since else 0
        self._loop.call_later(seconds, self.stop_by_force, attempt)

    def _on_exit(self, runner: Runner, status: int) -> None:
        self._withdraw(runner)
        self._leaving.discard(runner)
        if not self._closed:
            self._scope.start(self._clean_up(runner, status))

    async def _clean_up(self, runner: Runner, status: int) -> None:
        await runner.clean_up()
        attempts = self._attempts_in.pop(runner)
        death = endings.of_death(runner, status, len(attempts), self.starter.shutting_down)
        for attempt in attempts.values():
            self._owner_of(attempt).ended(attempt, endings.of(attempt, death))
        if scratch := self._processes.scratch:
            remove_scratch(f"{scratch}{runner.pid}-")
        self.starter.on_gone(runner, status)
        self._dispatch()
