"""What a handler knows of its attempt, and can do from inside it."""

from __future__ import annotations

import asyncio
import json
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any, TypeAlias, TypeVar, overload

from rtq._api import current, messages
from rtq._api.client import Client
from rtq._api.job import Host, Job
from rtq._api.parents import parents_of
from rtq._api.subtask import Subtask, wait_for_tasks
from rtq._api.task import Task
from rtq._attempts import endings, reads, writes
from rtq._attempts.endings import AttemptEnded, Fatal, Outage
from rtq._attempts.handoff import Handoff, handoff_of
from rtq._attempts.messages import Message
from rtq._calls.calls import Call, require_call
from rtq._calls.options import DEFAULT_MAX_FAILURES, MAX_FOLLOWUPS
from rtq._codec import values
from rtq._connections.ops import Op, pairs, parse_lane, text
from rtq._core import units
from rtq._core.errors import InvalidInput, InvalidState, Unstorable
from rtq._core.text import clip, storable
from rtq._core.units import Amount, Duration
from rtq._models.tasks import Answer, Signal, TaskInfo
from rtq._replay import steps, waits
from rtq._replay.activity import Flow, mapped
from rtq._replay.branches import Origin, enclosing_step
from rtq._replay.effects import Effects
from rtq._replay.entries import Entry, Record
from rtq._replay.failures import is_replayed
from rtq._replay.journal import Journal, Setting
from rtq._store.rows import task_info

R = TypeVar("R")

_Cost: TypeAlias = Amount | Callable[[R], Amount] | None
_Key: TypeAlias = str | int | float | None
_Awaited: TypeAlias = Coroutine[Any, Any, R]
_Begin: TypeAlias = Callable[..., tuple[Entry | None, Flow[R]]]

_MAX_PROGRESS = 500
_lock = threading.Lock()


class Context:
    """The running attempt, from `rtq.current()`.

    A call that stores something returns once it is stored, and waits while Redis is away. If the
    claim is over, it does not return: the attempt stops there.

    A wait that is not over raises `Suspended`, and the task then holds nothing. Once the wait can
    end, the handler runs again from the top, and its steps, spawns and waits return what they did.
    """

    def __init__(
        self, host: Host, job: Job, older_threads: list[threading.Thread] | None = None
    ) -> None:
        self.id = job.id
        """The task's id."""
        self.attempt = job.attempt
        """The number of this attempt, from 1."""
        self.failures = job.failures
        """How many failures count against the task so far."""
        self._host = host
        self._job = job
        self._origin = Origin(older_threads)
        self._began_at = time.monotonic()
        self._journal: Journal | None = None
        self._records: Sequence[Record] = ()
        self._binding: list[BaseException] = []
        """Each `Fatal` and `Defer` that the attempt has made."""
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
        if not stored:
            return Handoff()
        checkpoint = values.decode(stored["task"].get("checkpoint", b""), secrets=True)
        return replace(handoff_of(task_info(stored["task"])), checkpoint=checkpoint)

    @overload
    def step(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        key: _Key = None,
        returns: type[R],
        cost: _Cost[R] = None,
    ) -> R: ...
    @overload
    def step(
        self,
        name: str,
        function: Callable[..., R],
        *args: Any,
        key: _Key = None,
        returns: object = None,
        cost: _Cost[R] = None,
    ) -> R: ...
    def step(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        key: _Key = None,
        returns: object = None,
        cost: _Cost[Any] = None,
    ) -> Any:
        """Call `function(*args)`, unless a step with this name and these arguments is stored.

        With a `key`, such as a row's id, the step is found by that, so its arguments may change.
        Without one, a replay that has other arguments holds the task for a fix.

        The result is stored together with `cost`, which is an amount or a function of the result.
        It is rebuilt as the type `returns`, or else as the function's annotation says.
        An exception from the function is raised as `StepFailed`.
        """
        return self._run(steps.step, name, function, args, key, returns, cost, self._around_step)

    @overload
    def astep(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        key: _Key = None,
        returns: type[R],
        cost: _Cost[R] = None,
    ) -> _Awaited[R]: ...
    @overload
    def astep(
        self,
        name: str,
        function: Callable[..., Awaitable[R]],
        *args: Any,
        key: _Key = None,
        returns: object = None,
        cost: _Cost[R] = None,
    ) -> _Awaited[R]: ...
    @overload
    def astep(
        self,
        name: str,
        function: Callable[..., R],
        *args: Any,
        key: _Key = None,
        returns: object = None,
        cost: _Cost[R] = None,
    ) -> _Awaited[R]: ...
    def astep(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        key: _Key = None,
        returns: object = None,
        cost: _Cost[Any] = None,
    ) -> _Awaited[Any]:
        return self._arun(steps.step, name, function, args, key, returns, cost, self._around_step)

    def spawn(self, call: Call[R], *, key: _Key = None) -> Task[R]:
        """Enqueue a subtask now, once however often the handler replays. In this handler, its
        `result()` is a wait. `key` is as for `step`."""
        return self._run(self._spawn, call, key)

    def aspawn(self, call: Call[R], *, key: _Key = None) -> _Awaited[Task[R]]:
        return self._arun(self._spawn, call, key)

    def changed(self, name: str) -> bool:
        """Guard a step that a deploy inserts or renames: `if ctx.changed("audit"): ...`.

        This is false in a task that older code has taken past this point, and true in any other.
        The answer is stored, and is the same for every call with this name.
        """
        return self._run(steps.changed, name)

    def achanged(self, name: str) -> _Awaited[bool]:
        return self._arun(steps.changed, name)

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
        return self._run(waits.receive, names, timeout)

    def areceive(self, *names: str, timeout: Duration | None = None) -> _Awaited[Signal]:
        return self._arun(waits.receive, names, timeout)

    def ask(
        self,
        question: str,
        *,
        about: object = None,
        key: _Key = None,
        timeout: Duration | None = None,
    ) -> Answer:
        """Wait for a person to approve or reject. Raises `WaitTimeout`.

        The person is shown `about`, and the answer counts only for that value. With a `key`, the
        question is found by that, so its wording may change.
        """
        return self._run(waits.ask, question, about, key, timeout)

    def aask(
        self,
        question: str,
        *,
        about: object = None,
        key: _Key = None,
        timeout: Duration | None = None,
    ) -> _Awaited[Answer]:
        return self._arun(waits.ask, question, about, key, timeout)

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
            self._tell(writes.Emit(encoded))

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
        with self._sending(steps.with_stored_parents(self._stored_ids, call)) as final:
            self._followups.append(final)
        return call

    def progress(self, message: str) -> None:
        """Say what the attempt is doing, and reset its `stall_timeout`. This does not wait."""
        self._tell(writes.SetProgress(clip(storable(str(message)), _MAX_PROGRESS)))

    def checkpoint(self, value: object) -> None:
        """Store a value for later attempts to find in `handoff.checkpoint`."""
        self._wait(self._ask(writes.SaveCheckpoint(_encode("checkpoint", value))))

    async def acheckpoint(self, value: object) -> None:
        await self._await(self._ask(writes.SaveCheckpoint(_encode("checkpoint", value))))

    def spend(self, amount: Amount) -> None:
        """Record a cost. One that passes the budget is recorded too, and fails the task."""
        self._wait(self._spend(amount))

    async def aspend(self, amount: Amount) -> None:
        await self._await(self._spend(amount))

    def healthy(self, resource: str) -> None:
        """Say that a resource works. If this attempt is the probe, the breaker closes now."""
        self._wait(self._ask(writes.ReportHealthy(units.resource_name("resource", resource))))

    async def ahealthy(self, resource: str) -> None:
        await self._await(
            self._ask(writes.ReportHealthy(units.resource_name("resource", resource)))
        )

    def used(self, resource: str, amount: int) -> None:
        """Correct the attempt's weight against a resource's rate. `amount` is its total."""
        self._wait(self._used(resource, amount))

    async def aused(self, resource: str, amount: int) -> None:
        await self._await(self._used(resource, amount))

    def _used(self, resource: str, amount: object) -> Future[Any]:
        total = units.whole("amount", amount, 0, units.MAX_WEIGHT)
        return self._ask(writes.CorrectUsage(units.resource_name("resource", resource), total))

    def outage(self, resource: str, retry_after: Duration | datetime | bytes | None = None) -> None:
        """Tell a resource's breaker of an outage, as `Outage` does, and go on without it.

        Until it calls `healthy`, this attempt's progress and result say nothing for the resource.
        """
        self._wait(self._outage(Outage(resource, retry_after)))

    async def aoutage(
        self, resource: str, retry_after: Duration | datetime | bytes | None = None
    ) -> None:
        await self._await(self._outage(Outage(resource, retry_after)))

    def _outage(self, outage: Outage) -> Future[Any]:
        is_new = self._is_new("outage", outage.resource.encode())
        is_news = is_new and not is_replayed(sys.exception())
        return self._ask(
            writes.ReportOutage(outage.resource, outage._retry_after_ms or None, is_news)
        )

    def _spend(self, amount: object) -> Future[Any]:
        checked = units.amount("amount", amount)
        return self._ask(writes.Spend(checked if self._is_new("spend", checked.encode()) else "0"))

    def _spawn(self, journal: Journal, call: Call[R], key: object) -> tuple[Entry, Flow[Task[R]]]:
        definition = self._host.client.registry.handlers.get(require_call("spawn", call).name)
        function = definition.function if definition else None
        entry, flow = steps.spawn(journal, call, key, function, self._sending)
        return entry, mapped(flow, lambda id: Subtask(self, id, call.name))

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
            return (
                self._journal.safe_points.ending.outcome
                if self._journal.safe_points.ending
                else "suspended"
            )
        if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
            return "interrupted"
        return self._host.classify(error, self._job.lane).outcome

    def _run(self, begin: _Begin[R], *args: object) -> R:
        journal = self._open_journal()
        return journal.activity.run(begin(journal, *args)[1])

    def _arun(self, begin: _Begin[R], *args: object) -> _Awaited[R]:
        """No `async def`, so that the calls of a `gather` are told apart in the order written."""
        journal = self._open_journal()
        entry, flow = begin(journal, *args)
        if entry:
            entry.is_async = True
        return journal.activity.arun(flow)

    def _load_records(self) -> Flow[None]:
        def read_page(number: int) -> Flow[dict[str, Any]]:
            answer = self._ask(reads.ReadSteps(self.id, number))
            page: dict[str, Any] | None = yield answer
            if page is None:
                raise AttemptEnded
            return page

        assert self._job.context
        first = self._job.context["task"]["steps"]
        self._records = yield from self._host.journals.load(self._record, first, read_page)

    def _open_journal(self) -> Journal:
        self._require_own_process()
        if self._over:
            raise AttemptEnded
        if self._journal is None:
            with _lock:  # Two threads may make their first calls at once.
                self._journal = self._journal or self._new_journal()
        return self._journal

    def _new_journal(self) -> Journal:
        host, job = self._host, self._job
        setting = Setting(
            channel=host.channel,
            job_id=job.job_id,
            attempt=job.attempt,
            handler=self.name,
            build=host.build,
            in_sandbox=host.in_sandbox,
            began_at=self._began_at,
            classify=lambda error: host.classify(error, job.lane),
        )
        return Journal(
            *(setting, self._origin.tree, self._effects, self._stored_ids, self._binding),
            *(self._record, self._records),
        )

    @cached_property
    def _record(self) -> dict[str, str]:
        """The task's record as the attempt began, if the task has stored calls."""
        task = self._job.context["task"] if self._job.context else {}
        if "steps" not in task:
            return {}
        record = pairs(task["record"]) | {"step_room": task["step_room"]}
        return {name: text(value) for name, value in record.items()}

    @cached_property
    def _stored_ids(self) -> dict[str, str]:
        return {}

    @cached_property
    def _effects(self) -> Effects:
        task = self._job.context["task"] if self._job.context else {}
        return Effects(task.get("effects"), int(self._record.get("rewound_after", 0)))

    def _is_in_step(self) -> bool:
        # A thread that a step has started does not inherit its context variables.
        is_working = self._journal and self._journal.running
        return bool(enclosing_step.get() or (is_working and not current.active.get()))

    def _is_new(self, kind: str, value: bytes) -> bool:
        """Is this spend, emit or print one that no earlier attempt made before a wait?"""
        if self._host.is_checking:
            return False
        if self._is_in_step() or (self._journal and self._journal.activity.is_suspended):
            return True
        return self._effects.is_new(kind, value, in_branch=not self._origin.is_here())

    def _send(self, task: Task[Any], name: str, value: object, key: str | None) -> Op[None]:
        return messages.send(self, task._client, task.id, name, value, key)

    def _enqueue(self, client: Client, calls: Sequence[Call[Any]]) -> Op[list[str]]:
        return messages.enqueue(self, client, calls)

    async def _await(self, answer: Future[Any]) -> None:
        with self._journal.activity.in_flight() if self._journal else nullcontext():
            self._check(await asyncio.wrap_future(answer))

    def _wait(self, answer: Future[Any]) -> None:
        self._check(answer.result())

    def _check(self, reply: dict[str, Any] | None) -> None:
        """`over` says that the task has ended, and that its steps in flight may still be stored."""
        if reply is not None and "over" in reply and self._journal:
            self._journal.safe_points.revoke()
        if reply is None or ("over" in reply and ("passed" in reply or not self._is_in_step())):
            raise AttemptEnded

    def _ask(self, message: Message) -> Future[Any]:
        self._require_own_process()
        return self._host.channel.ask(self._job.job_id, message)

    def _tell(self, message: Message) -> None:
        self._require_own_process()
        self._host.channel.tell(self._job.job_id, message)

    def _read(self, message: Message) -> Any:
        if (value := self._ask(message).result()) is None:
            raise AttemptEnded
        return value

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


def _note_ending(error: Exception) -> None:
    if context := current.find():
        context._binding.append(error)


endings.observers.append(_note_ending)
