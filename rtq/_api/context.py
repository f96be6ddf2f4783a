"""What a handler knows of its attempt, and can do from inside it."""

from __future__ import annotations

import asyncio
import json
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from functools import cached_property
from typing import Any, TypeAlias, TypeVar, overload

from rtq._api import current
from rtq._api.job import Host, Job
from rtq._api.parents import parents_of
from rtq._api.subtask import Subtask, wait_for_tasks
from rtq._api.task import Task
from rtq._core import units, values
from rtq._core.calls import Call, require_call
from rtq._core.endings import AttemptEnded, Fatal, Outage, Suspended
from rtq._core.errors import InvalidInput, InvalidState, Unstorable
from rtq._core.handoff import Handoff, handoff_of
from rtq._core.models import Answer, Signal, TaskInfo
from rtq._core.options import DEFAULT_MAX_FAILURES, MAX_FOLLOWUPS
from rtq._core.text import clip, storable
from rtq._core.units import Amount, Duration
from rtq._replay import branches, steps, waits
from rtq._replay.activity import Flow, mapped
from rtq._replay.effects import Effects, enclosing_step
from rtq._replay.failures import is_replayed
from rtq._replay.journal import Journal
from rtq._store import actions
from rtq._store.ops import Op, pairs, parse_lane
from rtq._store.rows import task_info

R = TypeVar("R")

_Cost: TypeAlias = Amount | Callable[[R], Amount] | None
_Awaited: TypeAlias = Coroutine[Any, Any, R]

_MAX_PROGRESS = 500
_lock = threading.Lock()


class Context:
    """The running attempt, from `rtq.current()`.

    A call that stores something returns once it is stored, and waits while Redis is away. If the
    claim is over, it does not return: the attempt stops there.

    A wait that is not over raises `Suspended`, and the task then holds nothing. Once the wait can
    end, the handler runs again from the top, and its steps, spawns and waits return what they did.
    """

    _root: branches.Branch
    """The thread or asyncio task that the handler itself runs in."""

    def __init__(self, host: Host, job: Job) -> None:
        self.id = job.id
        """The task's id."""
        self.attempt = job.attempt
        """The number of this attempt, from 1."""
        self.failures = job.failures
        """How many failures count against the task so far."""
        self._host = host
        self._job = job
        self._journal: Journal | None = None
        self._followups: list[Call[Any]] = []
        self._printed = 0
        self._over = False
        self._pid = os.getpid()

    @property
    def name(self) -> str:
        """The handler's name."""
        return parse_lane(self._job.lane.decode())[2]

    @property
    def queue(self) -> str:
        return parse_lane(self._job.lane.decode())[0]

    @property
    def tenant(self) -> str | None:
        return self._details.get("tenant")

    @property
    def run_id(self) -> str:
        return self._details.get("run", self.id)

    @property
    def max_failures(self) -> int:
        """A failure of this attempt is final if `failures + 1` reaches this."""
        return int(self._details.get("max_failures", DEFAULT_MAX_FAILURES))

    @cached_property
    def headers(self) -> dict[str, str]:
        """The task's headers, which its subtasks and follow-ups inherit."""
        headers: dict[str, str] = json.loads(self._details.get("headers", "{}"))
        return headers

    @property
    def _details(self) -> dict[str, str]:
        return self._job.details or {}

    @cached_property
    def parents(self) -> dict[str, TaskInfo]:
        """The tasks named in `after`, by id and in that order. Many or large ones are read from
        Redis as they are used, a page at a time."""
        return parents_of(self.id, self._job.context, self._read, self._host.client.registry)

    @cached_property
    def handoff(self) -> Handoff:
        """What earlier attempts, and people, left for this one."""
        stored = self._job.context
        return handoff_of(task_info(stored["task"])) if stored else Handoff()

    @overload
    def step(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        returns: type[R],
        cost: _Cost[R] = None,
    ) -> R: ...
    @overload
    def step(
        self,
        name: str,
        function: Callable[..., R],
        *args: Any,
        returns: object = None,
        cost: _Cost[R] = None,
    ) -> R: ...
    def step(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        returns: object = None,
        cost: _Cost[Any] = None,
    ) -> Any:
        """Call `function(*args)`, unless a step with this name and these arguments is stored.

        The result is stored together with `cost`, which is an amount or a function of the result.
        It is rebuilt as the type `returns`, or else as the function's annotation says.
        An exception from the function is raised as `StepFailed`.
        """
        return self._run(steps.step, name, function, args, returns, cost, self._around_step)

    @overload
    def astep(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        returns: type[R],
        cost: _Cost[R] = None,
    ) -> _Awaited[R]: ...
    @overload
    def astep(
        self,
        name: str,
        function: Callable[..., Awaitable[R]],
        *args: Any,
        returns: object = None,
        cost: _Cost[R] = None,
    ) -> _Awaited[R]: ...
    @overload
    def astep(
        self,
        name: str,
        function: Callable[..., R],
        *args: Any,
        returns: object = None,
        cost: _Cost[R] = None,
    ) -> _Awaited[R]: ...
    def astep(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        returns: object = None,
        cost: _Cost[Any] = None,
    ) -> _Awaited[Any]:
        return self._arun(steps.step, name, function, args, returns, cost, self._around_step)

    def spawn(self, call: Call[R]) -> Task[R]:
        """Enqueue a subtask now, once however often the handler replays. In this handler, its
        `result()` is a wait."""
        return self._run(self._spawn, call)

    def aspawn(self, call: Call[R]) -> _Awaited[Task[R]]:
        return self._arun(self._spawn, call)

    def wait_for(
        self, tasks: Iterable[Task[R]], *, count: int | None = None, timeout: Duration | None = None
    ) -> list[Task[R]]:
        """Wait until all the tasks, or `count`, have ended in any way, or until the timeout.
        Returns those that have, in the order given."""
        return self._run(wait_for_tasks, tasks, count, timeout)

    def await_for(
        self, tasks: Iterable[Task[R]], *, count: int | None = None, timeout: Duration | None = None
    ) -> _Awaited[list[Task[R]]]:
        return self._arun(wait_for_tasks, tasks, count, timeout)

    def receive(self, *names: str, timeout: Duration | None = None) -> Signal:
        """Wait for the next signal with one of these names. Raises `WaitTimeout`."""
        signal: Signal = self._run(waits.receive, names, timeout)
        return signal

    def areceive(self, *names: str, timeout: Duration | None = None) -> _Awaited[Signal]:
        return self._arun(waits.receive, names, timeout)

    def ask(self, question: str, *, timeout: Duration | None = None) -> Answer:
        """Wait for a person to approve or reject. Raises `WaitTimeout`."""
        answer: Answer = self._run(waits.ask, question, timeout)
        return answer

    def aask(self, question: str, *, timeout: Duration | None = None) -> _Awaited[Answer]:
        return self._arun(waits.ask, question, timeout)

    def sleep(self, duration: Duration, *, name: str | None = None) -> None:
        """Wait for a time. Sleeps in concurrent branches need names."""
        self._run(waits.sleep, duration, name)

    def asleep(self, duration: Duration, *, name: str | None = None) -> _Awaited[None]:
        return self._arun(waits.sleep, duration, name)

    def emit(self, value: object) -> None:
        """Append to the task's stream. This does not wait."""
        encoded = _encode("the emitted value", value) or values.pack(None)
        self._require_own_process()
        if self._is_new("emit", encoded):
            self._tell("emit", encoded)

    def then(self, call: Call[R]) -> Call[R]:
        """Add a follow-up. It becomes a task when, and only if, this attempt completes."""
        self._require_own_process()
        if self._over:
            raise InvalidState(
                f"the attempt of task {self.id} has ended, so it takes no follow-ups"
            )
        if enclosing_step.get():
            raise InvalidState(
                "a step's function cannot add a follow-up, since it does not run in a replay; "
                "do that in the handler"
            )
        if len(self._followups) >= MAX_FOLLOWUPS:
            raise Fatal(f"no task can have more than {MAX_FOLLOWUPS:,} follow-ups")
        require_call("then", call)
        journal = self._journal
        with self._sending(steps.with_stored_parents(journal, call) if journal else call) as final:
            self._followups.append(final)
        return call

    def progress(self, message: str) -> None:
        """Say what the attempt is doing, and reset its `stall_timeout`. This does not wait."""
        self._tell("progress", clip(storable(str(message)), _MAX_PROGRESS))

    def checkpoint(self, value: object) -> None:
        """Store a value for later attempts to find in `handoff.checkpoint`."""
        _wait(self._write("checkpoint", _encode("checkpoint", value)))

    async def acheckpoint(self, value: object) -> None:
        await self._await(self._write("checkpoint", _encode("checkpoint", value)))

    def spend(self, amount: Amount) -> None:
        """Record a cost. One that passes the budget is recorded too, and fails the task."""
        _wait(self._spend(amount))

    async def aspend(self, amount: Amount) -> None:
        await self._await(self._spend(amount))

    def healthy(self, resource: str) -> None:
        """Say that a resource works. If this attempt is the probe, the breaker closes now."""
        _wait(self._write("healthy", units.resource_name("resource", resource)))

    async def ahealthy(self, resource: str) -> None:
        await self._await(self._write("healthy", units.resource_name("resource", resource)))

    def used(self, resource: str, amount: int) -> None:
        """Correct the attempt's weight against a resource's rate. `amount` is its total."""
        _wait(self._used(resource, amount))

    async def aused(self, resource: str, amount: int) -> None:
        await self._await(self._used(resource, amount))

    def _used(self, resource: str, amount: object) -> Future[Any]:
        total = units.whole("amount", amount, 0, units.MAX_WEIGHT)
        return self._write("used", str(total), units.resource_name("resource", resource))

    def outage(self, resource: str, retry_after: Duration | datetime | bytes | None = None) -> None:
        """Tell a resource's breaker of an outage, as `Outage` does, and go on without it.

        Until it calls `healthy`, this attempt's progress and result say nothing for the resource.
        """
        _wait(self._outage(Outage(resource, retry_after)))

    async def aoutage(
        self, resource: str, retry_after: Duration | datetime | bytes | None = None
    ) -> None:
        await self._await(self._outage(Outage(resource, retry_after)))

    def _outage(self, outage: Outage) -> Future[Any]:
        is_new = self._is_new("outage", outage.resource.encode())
        is_news = is_new and not is_replayed(sys.exception())
        more = str(outage._retry_after_ms or ""), "1" if is_news else ""
        self._require_own_process()
        return self._host.channel.ask(self._job.job_id, "outage", outage.resource, more)

    def _spend(self, amount: object) -> Future[Any]:
        checked = units.amount("amount", amount)
        return self._write("spend", checked if self._is_new("spend", checked.encode()) else "0")

    def _spawn(self, journal: Journal, call: Call[R]) -> Flow[Task[R]]:
        return mapped(
            steps.spawn(journal, call, self._sending), lambda id: Subtask(self, id, call.name)
        )

    @contextmanager
    def _sending(self, call: Call[R]) -> Iterator[Call[R]]:
        with self._host.client.registry.hooks.sending([call], self.headers) as (final,):
            yield final

    def _around_step(self, name: str) -> AbstractContextManager[None]:
        hooks = self._host.client.registry.hooks
        return hooks.running_step(name) if hooks.around_step else nullcontext()

    def _outcome_of(self, error: BaseException) -> str:
        """How an exception would end the attempt. Only "error" is worth reporting as one."""
        if self._journal and self._journal.activity.is_suspended:
            return "suspended"
        if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
            return "interrupted"
        return self._host.classify(error, self._job.lane).outcome

    def _run(self, begin: Callable[..., Flow[R]], *args: object) -> R:
        journal = self._open_journal()
        return journal.activity.run(begin(journal, *args))

    def _arun(self, begin: Callable[..., Flow[R]], *args: object) -> _Awaited[R]:
        """No `async def`, so that the calls of a `gather` are told apart in the order written."""
        journal = self._open_journal()
        return journal.activity.arun(begin(journal, *args))

    def _open_journal(self) -> Journal:
        self._require_own_process()
        if self._over:
            raise AttemptEnded
        if self._journal is None:
            host, job = self._host, self._job
            journal = Journal(
                host.channel,
                job.job_id,
                job.id,
                job.attempt,
                job.context["task"] if job.context else {},
                self._effects,
                self._root,
                lambda error: host.classify(error, job.lane),
            )
            with _lock:  # Two threads may make their first calls at once.
                self._journal = self._journal or journal
        return self._journal

    @cached_property
    def _effects(self) -> Effects:
        task = self._job.context["task"] if self._job.context else {}
        rewound_after = pairs(task["record"]).get("rewound_after", 0) if "effects" in task else 0
        return Effects(task.get("effects"), int(rewound_after))

    def _is_new(self, kind: str, value: bytes) -> bool:
        """Is this spend, send, emit or print one that no earlier attempt made before a wait?"""
        activity = self._journal.activity if self._journal else None
        # A thread that a step has started does not inherit its context variables.
        is_in_step = enclosing_step.get() or (
            activity and activity.working and not current.active.get()
        )
        if is_in_step or (activity and activity.is_suspended):
            return True
        return self._effects.is_new(kind, value, in_branch=branches.current() is not self._root)

    def _send(self, task: Task[Any], name: str, value: object, key: str | None) -> Op[None]:
        sender = (self.id, self.attempt) if task._client is self._host.client else ()
        send = actions.send(task.id, name, value, key, sender)
        if self._over or os.getpid() != self._pid:
            return (yield from send)
        activity = self._open_journal().activity
        if activity.is_suspended:
            raise Suspended
        if self._is_new("send", values.pack([task.id, name, value])):
            with activity.in_flight():
                yield from send

    async def _await(self, answer: Future[Any]) -> None:
        with self._journal.activity.in_flight() if self._journal else nullcontext():
            if await asyncio.wrap_future(answer) is None:
                raise AttemptEnded

    def _write(self, kind: str, value: str | bytes, *more: str) -> Future[Any]:
        self._require_own_process()
        return self._host.channel.ask(self._job.job_id, kind, value, more)

    def _tell(self, kind: str, value: str | bytes, number: int = 0) -> None:
        self._require_own_process()
        self._host.channel.tell(self._job.job_id, kind, value, number)

    def _read(self, question: str, subject: Any) -> Any:
        self._require_own_process()
        return _wait(self._host.channel.read(self._job.job_id, question, subject))

    def _require_own_process(self) -> None:
        if os.getpid() != self._pid:
            raise InvalidState(
                "a forked child cannot act for the attempt; return the value to the handler"
            )


def _is_being_cancelled() -> bool:
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    return bool(task and task.cancelling())


def _encode(label: str, value: object) -> bytes:
    try:
        return values.encode(label, value)
    except InvalidInput as error:
        raise Unstorable(*error.args) from None


def _wait(answer: Future[Any]) -> Any:
    if (value := answer.result()) is None:
        raise AttemptEnded
    return value
