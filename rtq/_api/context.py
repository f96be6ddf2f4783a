"""What a handler knows of its attempt, and can do from inside it."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any, TypeAlias, TypeVar, Unpack, overload

from rtq._api import current
from rtq._api.client import Client
from rtq._api.current_sequence import CurrentSequence
from rtq._api.execution import Execution
from rtq._api.parents import Parents
from rtq._api.subtask import Subtask, wait_for_tasks
from rtq._api.task import Task
from rtq._attempts import endings, writes
from rtq._attempts.endings import Fatal, Outage
from rtq._attempts.handoff import Handoff, handoff_of
from rtq._calls.calls import Call, require_call
from rtq._calls.options import DEFAULT_MAX_DEFERRALS, DEFAULT_MAX_FAILURES, MAX_FOLLOWUPS
from rtq._calls.step_options import StepOptions
from rtq._codec import values
from rtq._codec.annotations import NoLongerFits
from rtq._connections.ops import parse_lane
from rtq._core import units
from rtq._core.errors import InvalidInput, InvalidState, Unstorable
from rtq._core.text import clip, storable
from rtq._core.units import Amount, Duration
from rtq._models.tasks import Answer, Signal, TaskInfo
from rtq._replay import guards, spawns, steps, waits
from rtq._replay.activity import Flow, mapped
from rtq._replay.branches import enclosing_step
from rtq._replay.failures import is_replayed
from rtq._replay.journal import Journal
from rtq._store.rows import task_info

R = TypeVar("R")

_Key: TypeAlias = str | int | float | None
_Awaited: TypeAlias = Coroutine[Any, Any, R]

_MAX_PROGRESS = 500


class Context:
    """The running attempt, from `rtq.current()`.

    A call that stores something returns once it is stored, and waits while Redis is away. If the
    attempt has lost its claim, the call does not return, and the attempt stops there.

    A wait that is not over raises `Suspended`, and the task gives up its slot. Once the wait can
    end, the handler runs again from the top. Its steps, spawns and waits then return their stored
    results.
    """

    def __init__(self, execution: Execution, client: Client) -> None:
        job = execution.job
        self.id = job.id
        """The task's id."""
        self.attempt = job.attempt
        """The number of this attempt, from 1."""
        self.failures = job.failures
        """How many failures count against the task so far."""
        self._execution, self._client = execution, client

    @property
    def name(self) -> str:
        """The handler's name."""
        return self._execution.handler

    @property
    def args(self) -> tuple[Any, ...]:
        """The task's positional arguments, as the handler gets them. No defaults are filled in.

        Each read of this or `kwargs` gives a new copy. So `handler.enqueue(*ctx.args,
        **ctx.kwargs)` makes the same call again, whatever a handler or a middleware has changed.
        """
        return self._decode_arguments()[0]

    @property
    def kwargs(self) -> dict[str, Any]:
        """The task's keyword arguments. See `args`."""
        return self._decode_arguments()[1]

    @cached_property
    def _payload(self) -> bytes:
        execution = self._execution
        return execution.loaded_payload or self._client.vault.load(execution.job.payload)

    def _decode_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        definition = self._client.registry.handlers.get(self.name)
        decode = definition.signature.decode if definition else values.decode_arguments
        try:
            args, kwargs = self._client.vault.within_limit(decode, self._payload)
        except NoLongerFits:
            raise
        except InvalidInput as error:  # Fatal, as it is when the handler is called with them.
            raise Unstorable(*error.args) from None
        return tuple(args), kwargs

    @property
    def queue(self) -> str:
        return parse_lane(self._execution.job.lane.decode())[0]

    @property
    def tenant(self) -> str | None:
        return self._execution.tenant

    @property
    def run_id(self) -> str:
        return self._execution.run_id

    @property
    def max_failures(self) -> int:
        """A failure of this attempt is final if `failures + 1` reaches this."""
        return int(self._execution.details.get("max_failures", DEFAULT_MAX_FAILURES))

    @property
    def deferrals(self) -> int:
        """How often a `Defer`, an outage or a shutdown has put the task off so far."""
        return int(self._execution.details.get("deferrals", 0))

    @property
    def max_deferrals(self) -> int:
        """A `Defer` fails the task if `deferrals` has reached this."""
        return int(self._execution.details.get("max_deferrals", DEFAULT_MAX_DEFERRALS))

    @property
    def headers(self) -> dict[str, str]:
        """The task's headers, which its subtasks and follow-ups inherit."""
        return self._execution.headers

    @property
    def idempotency_key(self) -> str:
        """Inside a step: text that is the same for each try of it, and for no other step.

        Send it to a service that deduplicates requests. A retry from a step gives the forgotten
        steps new keys. If a handler makes a task again, as after Redis has lost it, that task's
        steps get the keys that they had the first time. Raises `InvalidState` outside a step.
        """
        return self._execution.idempotency_key()

    @cached_property
    def parents(self) -> Mapping[str, TaskInfo]:
        """The tasks named in `after`, by id and in that order. Many or large ones are read from
        Redis as they are used, a page at a time."""
        execution = self._execution
        return Parents(self.id, execution.job.context, execution.read, self._client)

    @cached_property
    def sequence(self) -> CurrentSequence:
        """The state of the task's sequence, and the tasks that it missed."""
        return CurrentSequence(self._execution)

    @cached_property
    def handoff(self) -> Handoff:
        """What earlier attempts, and people, left for this one."""
        stored = self._execution.job.context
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
        **options: Unpack[StepOptions[R]],
    ) -> R: ...
    @overload
    def step(
        self,
        name: str,
        function: Callable[..., R],
        *args: Any,
        key: _Key = None,
        returns: object = None,
        **options: Unpack[StepOptions[R]],
    ) -> R: ...
    def step(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        key: _Key = None,
        returns: object = None,
        **options: Unpack[StepOptions[Any]],
    ) -> Any:
        """Call `function(*args)`, unless a step with this name and these arguments is stored.

        With a `key`, such as a row's id, the step is found by that, so its arguments may change.
        Without one, a replay that has other arguments holds the task for a fix.

        The result is stored together with `cost`, which is an amount or a function of the result.
        It is rebuilt as the type `returns`, or else as the function's annotation says.
        An exception from the function is raised as `StepFailed`.
        """
        return self._run(steps.step(self._journal, name, function, args, key, returns, options))

    @overload
    def astep(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        key: _Key = None,
        returns: type[R],
        **options: Unpack[StepOptions[R]],
    ) -> _Awaited[R]: ...
    @overload
    def astep(
        self,
        name: str,
        function: Callable[..., Awaitable[R]],
        *args: Any,
        key: _Key = None,
        returns: object = None,
        **options: Unpack[StepOptions[R]],
    ) -> _Awaited[R]: ...
    @overload
    def astep(
        self,
        name: str,
        function: Callable[..., R],
        *args: Any,
        key: _Key = None,
        returns: object = None,
        **options: Unpack[StepOptions[R]],
    ) -> _Awaited[R]: ...
    def astep(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        key: _Key = None,
        returns: object = None,
        **options: Unpack[StepOptions[Any]],
    ) -> _Awaited[Any]:
        return self._arun(steps.step(self._journal, name, function, args, key, returns, options))

    def spawn(self, call: Call[R], *, key: _Key = None) -> Task[R]:
        """Enqueue a subtask now. A replay gets the same subtask, and does not enqueue another.

        In this handler, the subtask's `result()` is a wait. `key` is as for `step`.
        """
        return self._run(self._spawn(call, key))

    def aspawn(self, call: Call[R], *, key: _Key = None) -> _Awaited[Task[R]]:
        return self._arun(self._spawn(call, key))

    def changed(self, name: str) -> bool:
        """Guard a step that a deploy inserts or renames: `if ctx.changed("audit"): ...`.

        This is false in a task that older code has taken past this point, and true in any other.
        The answer is stored, and is the same for every call with this name.
        """
        return self._run(guards.changed(self._journal, name))

    def achanged(self, name: str) -> _Awaited[bool]:
        return self._arun(guards.changed(self._journal, name))

    def wait_for(
        self, tasks: Iterable[Task[R]], *, count: int | None = None, timeout: Duration | None = None
    ) -> list[Task[R]]:
        """Wait until all the tasks, or `count`, have ended in any way, or until the timeout.
        Returns those that have, in the order given."""
        return self._run(wait_for_tasks(self._journal, tasks, count, timeout))

    def await_for(
        self, tasks: Iterable[Task[R]], *, count: int | None = None, timeout: Duration | None = None
    ) -> _Awaited[list[Task[R]]]:
        return self._arun(wait_for_tasks(self._journal, tasks, count, timeout))

    def receive(self, *names: str, timeout: Duration | None = None) -> Signal:
        """Wait for the next signal with one of these names. Raises `WaitTimeout`."""
        return self._run(waits.receive(self._journal, names, timeout))

    def areceive(self, *names: str, timeout: Duration | None = None) -> _Awaited[Signal]:
        return self._arun(waits.receive(self._journal, names, timeout))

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
        return self._run(waits.ask(self._journal, question, about, key, timeout))

    def aask(
        self,
        question: str,
        *,
        about: object = None,
        key: _Key = None,
        timeout: Duration | None = None,
    ) -> _Awaited[Answer]:
        return self._arun(waits.ask(self._journal, question, about, key, timeout))

    def sleep(self, duration: Duration, *, name: str | None = None) -> None:
        """Wait for a time. Sleeps in concurrent branches need names."""
        self._run(waits.sleep(self._journal, duration, name))

    def asleep(self, duration: Duration, *, name: str | None = None) -> _Awaited[None]:
        return self._arun(waits.sleep(self._journal, duration, name))

    def emit(self, value: object) -> None:
        """Append to the task's stream. This does not wait."""
        encoded = self._encode("the emitted value", value, values.encode_for_stream)
        self._execution.emit(encoded)

    def then(self, call: Call[R]) -> Call[R]:
        """Add a follow-up. It becomes a task when, and only if, this attempt completes."""
        self._execution.require_own_process()
        if self._execution.is_over:
            raise InvalidState(
                f"the attempt of task {self.id} has ended, so it takes no follow-ups"
            )
        if enclosing_step.get():
            raise InvalidState(
                "a step's function cannot add a follow-up, since it does not run in a replay; "
                "do that in the handler"
            )
        if len(self._execution.followups) >= MAX_FOLLOWUPS:
            raise Fatal(f"no task can have more than {MAX_FOLLOWUPS:,} follow-ups")
        followup = spawns.with_stored_parents(
            self._execution.stored_ids, require_call("then", call)
        )
        with self._execution.sending(followup) as final:
            self._execution.add_followup(final)
        return call

    def progress(self, message: str) -> None:
        """Say what the attempt is doing, and reset its `stall_timeout`. This does not wait."""
        self._execution.tell(writes.SetProgress(clip(storable(str(message)), _MAX_PROGRESS)))

    def checkpoint(self, value: object) -> None:
        """Store a value for later attempts to find in `handoff.checkpoint`."""
        self._execution.write(self._checkpoint(value))

    async def acheckpoint(self, value: object) -> None:
        await self._execution.awrite(self._checkpoint(value))

    def _checkpoint(self, value: object) -> writes.SaveCheckpoint:
        write = writes.SaveCheckpoint(self._encode("checkpoint", value))
        self._execution.keep_text()
        self._execution.unstored_calls.checkpoint = write.value
        return write

    def spend(self, amount: Amount) -> None:
        """Record a cost that has been paid. If it passes the task's budget, the task fails. If it
        passes a resource's, the attempt soon stops, and the task waits for room."""
        self._execution.write(self._spend(amount))

    async def aspend(self, amount: Amount) -> None:
        await self._execution.awrite(self._spend(amount))

    def healthy(self, resource: str) -> None:
        """Say that a resource works. If this attempt is the probe, the breaker closes now."""
        self._execution.write(writes.ReportHealthy(units.resource_name("resource", resource)))

    async def ahealthy(self, resource: str) -> None:
        await self._execution.awrite(
            writes.ReportHealthy(units.resource_name("resource", resource))
        )

    def used(self, resource: str, amount: int) -> None:
        """Correct the attempt's weight against a resource's rate. `amount` is its total.

        Inside a step that needs the resource, this corrects the weight of that step instead.
        """
        self._execution.write(self._used(resource, amount))

    async def aused(self, resource: str, amount: int) -> None:
        await self._execution.awrite(self._used(resource, amount))

    def _used(self, resource: str, amount: object) -> writes.Write:
        total = units.whole("amount", amount, 0, units.MAX_WEIGHT)
        within = " ".join(self._execution.enclosing_steps())
        return writes.CorrectUsage(units.resource_name("resource", resource), total, within)

    def outage(self, resource: str, retry_after: Duration | datetime | bytes | None = None) -> None:
        """Tell a resource's breaker of an outage, as `Outage` does, and go on without it.

        Until the attempt calls `healthy`, its successes do not count as signs of recovery.
        """
        self._execution.write(self._outage(Outage(resource, retry_after)))

    async def aoutage(
        self, resource: str, retry_after: Duration | datetime | bytes | None = None
    ) -> None:
        await self._execution.awrite(self._outage(Outage(resource, retry_after)))

    def _outage(self, outage: Outage) -> writes.Write:
        is_new = self._execution.is_new("outage", outage.resource.encode())
        is_news = is_new and not is_replayed(sys.exception())
        return writes.ReportOutage(outage.resource, outage._retry_after_ms or None, is_news)

    def _spend(self, amount: object) -> writes.Write:
        checked = units.amount("amount", amount)
        is_new = self._execution.is_new("spend", checked.encode())
        return writes.Spend(checked if is_new else "0", " ".join(self._execution.enclosing_steps()))

    def _spawn(self, call: Call[R], key: object) -> Flow[Task[R]]:
        definition = self._client.registry.handlers.get(require_call("spawn", call).name)
        flow = spawns.spawn(self._journal, call, key, definition.function if definition else None)
        return mapped(flow, lambda id: Subtask(self._client, self._execution, id, call.name))

    @property
    def _journal(self) -> Journal:
        return self._execution.open_journal()

    def _encode(
        self, label: str, value: object, encode: Callable[..., bytes] = values.encode
    ) -> bytes:
        try:
            return self._client.vault.within_limit(encode, label, value)
        except InvalidInput as error:
            raise Unstorable(*error.args) from None

    def _run(self, flow: Flow[R]) -> R:
        return self._journal.activity.run(flow)

    def _arun(self, flow: Flow[R]) -> _Awaited[R]:
        """Its callers are not `async def`, so the calls in a `gather` are matched in order."""
        return self._journal.activity.arun(flow)


def _note_ending(error: Exception) -> None:
    if execution := current.find():
        execution.binding.append(error)


endings.observers.append(_note_ending)
