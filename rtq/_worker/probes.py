"""When a worker calls probe functions: for open breakers, and before it charges an error."""

from __future__ import annotations

import asyncio
import math
from dataclasses import dataclass, field
from functools import partial

from rtq._attempts.reports import Report
from rtq._calls.calls import PROBE
from rtq._declarations.manifest import Manifest
from rtq._maintenance.alarm import Alarm
from rtq._maintenance.probe_functions import ProbeFunctions, confirmed
from rtq._maintenance.retrying_store import RetryingStore
from rtq._maintenance.task_scope import TaskScope
from rtq._store import probe_calls
from rtq._wording.logs import log
from rtq._worker.side_calls import SideCalls

MAX_CALLS = 4
_LOOK_AGAIN_SECONDS = 5.0  # In case a hint is lost, or the last call's worker has died.
_ANSWER_SECONDS = 1.0


@dataclass
class _Question:
    """One call of a probe function. Errors of these `kinds` reuse its answer for a second."""

    kinds: set[str]
    is_down: asyncio.Future[bool] = field(default_factory=asyncio.Future)
    next_kinds: set[str] = field(default_factory=set)
    expired: asyncio.Event = field(default_factory=asyncio.Event)


class Probes:
    def __init__(
        self, manifest: Manifest, calls: SideCalls, store: RetryingStore, scope: TaskScope
    ) -> None:
        self.functions = ProbeFunctions(manifest)
        self._calls = calls
        self._call_slots = asyncio.Semaphore(MAX_CALLS)
        self._closed = False
        self._store = store
        self._scope = scope
        self._alarm = Alarm()
        self._room = MAX_CALLS
        self._questions: dict[str, _Question] = {}

    def close(self) -> None:
        self._room, self._closed = -MAX_CALLS, True
        self._calls.interrupt(PROBE)

    async def run(self) -> None:
        """Take this worker's share of the calls for open breakers."""
        if not self.functions.declared:
            return
        with self._alarm.on_hint(self._store.link, "probe"):
            while True:
                next_in, _ = await self._start_due_calls()
                await self._alarm.sleep(min(next_in, _LOOK_AGAIN_SECONDS))

    async def make_due_calls(self) -> None:
        """For `--burst`, which makes the due calls once, since it may exit before later ones."""
        if self.functions.declared:
            _, calls = await self._start_due_calls()
            await asyncio.gather(*calls)

    async def _start_due_calls(self) -> tuple[float, list[asyncio.Task[None]]]:
        """Returns the seconds until more calls are due, and the calls that it has started."""
        if self._room <= 0:
            return math.inf, []
        take = partial(probe_calls.take, self.functions.declared, self._room)
        calls, next_in = await self._store.run(take)
        self._room -= len(calls)
        return next_in, [self._scope.start(self._call_for_breaker(*call)) for call in calls]

    async def check(self, report: Report, suspects: list[str]) -> Report:
        """Returns the report, turned into an outage if a suspect's probe function raises."""
        kind = report.named_fields.get("kind", "")
        answers = await asyncio.gather(*(self._is_down(name, kind) for name in suspects))
        return confirmed(report, [n for n, down in zip(suspects, answers, strict=True) if down])

    async def _call(self, name: str) -> str | None:
        """What the function raised; empty if it passed; None if a shutdown came first."""
        if not (timeout_ms := self.functions.timeout_ms(name)):
            return ""
        async with self._call_slots:
            if self._closed:
                return None
            report = await self._calls.call(PROBE, name, name, timeout_ms)
        if report.outcome == "completed":
            return ""
        if report.outcome != "interrupted":
            problem = report.error
        elif self._calls.shutting_down:
            return None
        else:
            problem = "it used rtq.current(), but runs for no task"
        log.info("the probe function of %s failed: %s", name, problem)
        return problem

    async def _call_for_breaker(self, name: str, token: str) -> None:
        if (problem := await self._call(name)) is not None:
            await self._store.run(partial(probe_calls.answer, name, token, problem))
        self._room += 1
        self._alarm.ring()

    async def _is_down(self, name: str, kind: str) -> bool:
        question = self._questions.get(name) or self._ask(name, {kind})
        if kind not in question.kinds:
            # A new kind of error may begin an outage, so an earlier pass does not count for it.
            question.next_kinds.add(kind)
            if await asyncio.shield(question.is_down):
                return True
            await question.expired.wait()
            question = self._questions.get(name) or self._ask(name, question.next_kinds)
        return await asyncio.shield(question.is_down)

    def _ask(self, name: str, kinds: set[str]) -> _Question:
        question = self._questions[name] = _Question(kinds)
        self._scope.start(self._answer(name, question))
        return question

    async def _answer(self, name: str, question: _Question) -> None:
        question.is_down.set_result(bool(await self._call(name)))
        await asyncio.sleep(_ANSWER_SECONDS)
        del self._questions[name]
        question.expired.set()
