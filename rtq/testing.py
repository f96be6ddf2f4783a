"""Test workflows in milliseconds, with no server: rtq's real scripts on fakeredis, handlers inline.

    with rtq.testing.Sandbox(app) as sandbox:
        task = triage.enqueue("org/repo")
        sandbox.drain()
        assert task.result(timeout=0) == 3

Under pytest, the fixture `rtq_sandbox` does the same: `sandbox = rtq_sandbox(app)`.
"""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import math
import os
from collections.abc import Awaitable, Iterator
from datetime import datetime
from functools import partial
from typing import Any, Self

from rtq._api.app import App
from rtq._api.job import Job
from rtq._api.task import Task
from rtq._attempts.reports import Report
from rtq._calls.calls import COMMAND
from rtq._connections.ops import SLICE, parse_lane
from rtq._core import units
from rtq._core.errors import InvalidState
from rtq._core.text import describe
from rtq._maintenance.probe_functions import ProbeFunctions, confirmed
from rtq._maintenance.track_record import TrackRecord
from rtq._replay import branches, loading
from rtq._replay.cache import JournalCache
from rtq._runner import builds, hooks, inline
from rtq._runner.capture import capturing
from rtq._runner.command import run_command
from rtq._runner.execute import Executor, RunAsync
from rtq._runner.sandbox_channels import Inline, ReplayCheck, SandboxChannel
from rtq._runner.scratch import scratch_prefix
from rtq._store import attempt_context, clock, enqueue, fleet, probe_calls, ticks, work
from rtq._store.sandbox_link import MemoryLink
from rtq._store.work import Claim

__all__ = ["Sandbox"]

_WORKER = "sandbox"
_LEASE_SECONDS = 30
_MOMENT_SECONDS = 0.1  # Even without `skip_waits`, the clock jumps over rtq's own short delays.
_MAX_FAILED_PROBE_CALLS = 100


class Sandbox:
    """While it is entered, `app` stores its tasks in memory, and only `drain` runs them.

    Attempts run one at a time in this process, so `timeout` and `stall_timeout` are not enforced.
    Each `drain` is the life of one runner, as the app's lifespans see it. Command tasks run their
    programs only with `allow_commands`.

    A durable handler that completes is replayed once, with no step run. `drain` raises
    `InvalidState` if that replay diverges or gives another result, unless `check_replay` is false.
    """

    def __init__(
        self, app: App, *, allow_commands: bool = False, check_replay: bool = True
    ) -> None:
        self._check_replay = check_replay
        self._journals = JournalCache()
        self._build: str | None = None
        self._app = app
        self._allow_commands = allow_commands
        self._link = MemoryLink(app.namespace, app._client.vault.in_memory())
        self._rounds = itertools.count(1)

    def __enter__(self) -> Self:
        self._own_link, self._app._client.link = self._app._client.link, self._link
        self._own_vault, self._app._client.vault = self._app._client.vault, self._link.vault
        self._join()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._app._client.link, self._app._client.vault = self._own_link, self._own_vault

    @property
    def now(self) -> datetime:
        """The time in the sandbox. It begins at the real time, and runs on."""
        return units.from_ms(self._link.run(fleet.now_ms()))

    def drain(
        self, *, skip_waits: bool = False, limit: int = 1000, check_replay: bool | None = None
    ) -> int:
        """Run attempts until no task can start. Returns how many ran.

        With `skip_waits`, the clock also jumps over every date gate, backoff, open breaker, rate
        limit, sleep and wait's timeout. More than `limit` attempts raise `InvalidState`. It gives
        up on an outage once probe functions have raised 100 times with no attempt between.
        """
        ran = 0
        with inline.inside(self._app._registry.hooks.lifespans) as run_async:
            for claim in self._claims(skip_waits, limit):
                job = self._job(claim)
                report = self._run(Inline(self._link, claim), job, run_async)
                check = self._check_of(job, report, check_replay)
                replayed = check and self._run(check, check.job, run_async)
                self._end(claim, report)
                if check and replayed:
                    check.require_same(report, replayed)
                ran += 1
        return ran

    async def adrain(
        self, *, skip_waits: bool = False, limit: int = 1000, check_replay: bool | None = None
    ) -> int:
        """Like `drain`, with async handlers on the running event loop."""
        ran, lifespans = 0, self._app._registry.hooks.lifespans
        run_async = inline.runner_for(lifespans, asyncio.get_running_loop())
        async with hooks.aentered("lifespan", lifespans):
            for claim in self._claims(skip_waits, limit):
                job = self._job(claim)
                report = await self._arun(Inline(self._link, claim), job, run_async)
                check = self._check_of(job, report, check_replay)
                replayed = check and await self._arun(check, check.job, run_async)
                self._end(claim, report)
                if check and replayed:
                    check.require_same(report, replayed)
                ran += 1
        return ran

    def advance(self, duration: units.Duration) -> None:
        """Move the clock on. Gates open, breakers expire, schedules tick and retention applies."""
        ms = units.duration_ms("duration", duration)
        registry = self._app._registry
        self._join()
        self._link.run(ticks.declare([*registry.schedules.values()], registry.app_name()))
        self._link.run(ticks.fire_due())
        self._link.run(clock.advance(self._link.prefix, ms))
        self._join()
        self._call_due_probes()
        self._link.run(ticks.fire_due())
        while self._link.run(work.tidy()):
            pass

    def deploy(self, build: str) -> None:
        """From now on, run handlers as this build, as if new workers had replaced the old ones.

        Change the handler's code as well, to test what a deploy does to tasks that are waiting.
        """
        self._build = builds.checked("build", build)

    def load(self, path: str | os.PathLike[str]) -> Task[Any]:
        """Bring in a run from `rtq export`, and return the task that it was asked for.

        This runs no code. Retry a failed task, and `drain` replays its stored steps and runs the
        rest. A task that was waiting, running or held is ready, so it needs only the `drain`.
        """
        self._join()
        return self._app.get(self._link.run(loading.load(path, self._joined_as)))

    def open_breaker(self, resource: str, duration: units.Duration = "30s") -> None:
        """Open a breaker, as an outage would."""
        self._app.breaker(resource).open(duration)

    def lose_worker(self, *, after_checkpoints: int = 0, after_steps: int = 0) -> Task[Any]:
        """Have a worker claim the next task and die, and move the clock on until it is reaped.

        With `after_checkpoints`, the handler first runs until it has stored that many; with
        `after_steps`, until it has stored that many more steps, spawns and finished waits.
        """
        counts = {
            "checkpoint": units.whole("after_checkpoints", after_checkpoints, 0, 1_000_000),
            "step": units.whole("after_steps", after_steps, 0, 1_000_000),
        }
        claim = next(self._claims(skip_waits=False, limit=1), None)
        if claim is None:
            raise InvalidState("no task is ready for a worker to lose")
        if lose_after := {kind: count for kind, count in counts.items() if count}:
            with inline.inside(self._app._registry.hooks.lifespans) as run_async:
                self._run(Inline(self._link, claim, lose_after), self._job(claim), run_async)
        self.advance(_LEASE_SECONDS + 0.01)
        self._link.run(work.reap(self._link.run(fleet.now_ms()), steady_for=float("inf")))
        return self._app.get(claim.id.decode())

    def _join(self) -> None:
        self._joined_as = self._build or builds.build_of(self._app)
        manifest = self._app._registry.manifest(
            "", self._app.namespace, commands=self._allow_commands, build=self._joined_as
        )
        self._probes = ProbeFunctions(manifest)
        self._track_record = TrackRecord(manifest)
        queues = {*manifest.queues, *self._link.run(fleet.busy_queues())}
        self._link.run(
            work.join(_WORKER, manifest, queues=sorted(queues), slots=1, lease=_LEASE_SECONDS)
        )

    def _claims(self, skip_waits: bool, limit: int) -> Iterator[Claim]:
        self._join()
        claimed, joined_anew, failed_calls = 0, True, 0
        while True:
            next_call_in, has_raised = self._call_due_probes()
            failed_calls += has_raised
            reply = self._link.run(work.exchange(_WORKER, next(self._rounds), free=1))
            if reply.claims:
                if (claimed := claimed + 1) > limit:
                    raise InvalidState(f"tasks are left after {limit:,} attempts; is there a loop?")
                joined_anew, failed_calls = False, 0
                yield reply.claims[0]
            elif not joined_anew:  # A follow-up may be in a queue that the worker has not joined.
                joined_anew = True
                self._join()
            elif reply.next_in is None or failed_calls >= _MAX_FAILED_PROBE_CALLS:
                return
            elif skip_waits or reply.next_in <= _MOMENT_SECONDS:
                wait = min(reply.next_in, next_call_in)
                self._link.run(clock.advance(self._link.prefix, round(wait * 1000)))
                joined_anew = False
            else:
                return

    def _call_due_probes(self) -> tuple[float, bool]:
        """Returns the seconds until the next call is due, and whether any of these raised."""
        answered, has_raised = set[str](), False
        while declared := self._probes.declared:
            calls, next_in = self._link.run(probe_calls.take(declared, SLICE))
            for name, token in calls:
                problem = self._call_probe(name)
                self._link.run(probe_calls.answer(name, token, problem))
                has_raised |= bool(problem)
            # With a tiny cooldown, the next call is due as soon as the last has been answered.
            if answered >= (names := {name for name, _ in calls}):
                return 0 if calls else next_in, has_raised
            answered |= names
        return math.inf, False

    def _call_probe(self, name: str) -> str:
        async def finish(work: Awaitable[None]) -> None:
            await work

        try:
            if work := self._app._registry.call_probe(name):
                inline.on_a_new_loop(finish(work))
        except Exception as error:
            return describe(error)
        return ""

    def _job(self, claim: Claim) -> Job:
        id = claim.id.decode()
        context = self._link.run(attempt_context.read([id]))[0] if claim.has_context else None
        return Job(
            0, id, claim.lane, claim.payload, claim.attempt, claim.failures, context, claim.details
        )

    def _check_of(self, job: Job, report: Report, wanted: bool | None) -> ReplayCheck | None:
        is_wanted = self._check_replay if wanted is None else wanted
        has_completed = report.outcome == "completed"
        return ReplayCheck.of(self._link, job) if is_wanted and has_completed else None

    def _executor(self, channel: SandboxChannel) -> Executor:
        channel.check_error = self._check_error
        built_in = {COMMAND: partial(run_command, os.environ, scratch_prefix())}
        return Executor(
            *(self._app, channel, built_in, self._joined_as),
            journals=self._journals,
            in_sandbox=True,
            is_checking=isinstance(channel, ReplayCheck),
        )

    def _run(self, channel: SandboxChannel, job: Job, run_async: RunAsync) -> Report:
        with capturing():
            report = contextvars.copy_context().run(self._executor(channel).run, job, run_async)
        channel.flush()
        return report

    async def _arun(self, channel: SandboxChannel, job: Job, run_async: RunAsync) -> Report:
        definition = self._app._registry.handlers.get(parse_lane(job.lane.decode())[2])
        if not (definition and definition.mode == "async"):
            return await asyncio.to_thread(self._run, channel, job, run_async)
        branches.watch(asyncio.get_running_loop())
        with capturing():
            report = await asyncio.create_task(self._executor(channel).arun(job))
        channel.flush()
        return report

    def _check_error(self, lane: bytes, report: Report) -> Report:
        suspects = self._probes.suspects(lane, report)
        return confirmed(report, [name for name in suspects if self._call_probe(name)])

    def _end(self, claim: Claim, report: Report) -> None:
        report = self._check_error(claim.lane, report)
        if report.followups:
            report = self._link.run(enqueue.stage(claim.id.decode(), claim.token, report))
        handler = parse_lane(claim.lane.decode())[2]
        report = self._track_record.annotate(handler, self._joined_as, report)
        self._link.run(work.exchange(_WORKER, next(self._rounds), free=0, ended=[(claim, report)]))
