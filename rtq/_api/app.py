"""The app: where handlers are declared and tasks are found."""

from __future__ import annotations

import builtins
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    Unpack,
    overload,
)

from rtq._api import current, hooks, own_apps
from rtq._api.actor import actor
from rtq._api.breaker import Breaker
from rtq._api.client import Client
from rtq._api.handler import Handler
from rtq._api.registry import DEFAULT_HOLD_AFTER, unreserved
from rtq._api.run import Run
from rtq._api.sequence import Sequence
from rtq._api.task import Task
from rtq._calls import calls as core_calls
from rtq._calls.calls import Call, Template, require_call
from rtq._calls.commands import encode_command
from rtq._calls.options import Options
from rtq._calls.parameters import Parameters
from rtq._calls.published import encode_by_name
from rtq._codec.vault import Vault
from rtq._connections.ops import Op
from rtq._core import units
from rtq._core.errors import InvalidInput, InvalidState
from rtq._core.units import Duration, Moment
from rtq._declarations.matchers import Matchers
from rtq._declarations.resources import (
    DEFAULT_PROBE_TIMEOUT,
    DEFAULT_THRESHOLD,
    Limits,
    Probe,
    declare,
)
from rtq._models.tasks import TaskInfo
from rtq._models.usage import UsageRow
from rtq._store import overrides, pauses, tasks, usage
from rtq._store.listing import Listing

if TYPE_CHECKING:
    from prometheus_client.registry import Collector

    from rtq._api.context import Context
    from rtq._api.schedules import Schedules

P = ParamSpec("P")
R = TypeVar("R")
_Yields: TypeAlias = Iterator[object] | AsyncIterator[object]
_Middleware = TypeVar("_Middleware", bound=Callable[["Context"], _Yields])
_Lifespan = TypeVar("_Lifespan", bound=Callable[[], _Yields])
_OnEnqueue = TypeVar("_OnEnqueue", bound=Callable[[Call[Any]], object])


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Handler[P, R]: ...


def _command(client: Client, encode: Callable[P, bytes]) -> Handler[P, object]:
    """A handler that takes the arguments of `encode`."""
    parameters = Parameters.of("command", inspect.signature(encode))

    def checked(args: Any, kwargs: Any) -> bytes:
        parameters.check(args, kwargs)
        return encode(*args, **kwargs)

    return Handler(client, client.registry.command, checked, None)


class App:
    """A set of handlers, and the namespace in Redis that holds their tasks.

    `url` falls back to $RTQ_URL, then to redis://127.0.0.1:6379/0; `namespace` to $RTQ_NAMESPACE,
    then to "default". No connection is opened until one is needed. An app is safe to share between
    threads, event loops and forked processes.

    `name` tells this app from others in the namespace. By default it is the module that a worker
    is started with, so give a name before that module is renamed.

    `defaults` are task options for the app's handlers, such as {"timeout": "5m"}. A handler's
    own options go over them, as those of `using` go over a handler's.

    `blobs` is where values over 32 KiB go, such as "s3://bucket/prefix", and falls back to
    $RTQ_BLOBS. `encryption_keys` are 32 bytes each in base64, and fall back to
    $RTQ_ENCRYPTION_KEYS. The first key encrypts, and all decrypt.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        namespace: str | None = None,
        name: str | None = None,
        defaults: Options | None = None,
        blobs: str | None = None,
        encryption_keys: builtins.list[str] | tuple[str, ...] | None = None,
    ) -> None:
        self._client = Client(url, namespace, Vault.of(blobs, encryption_keys))
        own_apps.add(self._client)
        self._registry = self._client.registry
        self._registry.name = None if name is None else unreserved("an app's name", name)
        if defaults is not None:
            self._registry.set_defaults(defaults)
        self.command = _command(self._client, encode_command)
        """The handler of command tasks: `app.command.enqueue(["my-agent", "--fix"], cwd=...)`."""

    @property
    def namespace(self) -> str:
        return self._client.namespace

    def __repr__(self) -> str:
        return f"<App {self.namespace} at {self._client.address}>"

    @overload
    def task(
        self,
        function: Callable[P, R],
        /,
        *,
        name: str | None = None,
        mode: Literal["process", "async"] | None = None,
        fatal_on: Matchers | None = None,
        hold_after: int | None = DEFAULT_HOLD_AFTER,
        **options: Unpack[Options],
    ) -> Handler[P, R]: ...
    @overload
    def task(
        self,
        /,
        *,
        name: str | None = None,
        mode: Literal["process", "async"] | None = None,
        fatal_on: Matchers | None = None,
        hold_after: int | None = DEFAULT_HOLD_AFTER,
        **options: Unpack[Options],
    ) -> _Decorator: ...
    def task(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        mode: Literal["process", "async"] | None = None,
        fatal_on: Matchers | None = None,
        hold_after: int | None = DEFAULT_HOLD_AFTER,
        **options: Unpack[Options],
    ) -> Any:
        """Declare a handler, as `@app.task` or `@app.task(needs=["llm"], timeout="2h")`.

        `fatal_on` takes exception types, or a function of the exception, that are not retried.

        If `hold_after` different tasks fail with one type of error on a build where the handler
        has never succeeded, that build takes no more of its tasks for now. None turns that off.
        """
        checked = self._registry.checked(options)

        def declare(function: Callable[P, R], /) -> Handler[P, R]:
            found = self._registry.define(function, name, mode, fatal_on, hold_after, checked)
            return Handler(self._client, found.template, found.signature.encode, function)

        return declare if function is None else declare(function)

    def middleware(self, function: _Middleware) -> _Middleware:
        """Run a generator around each attempt. It takes the `Context`, and yields once.

        `result = yield` gives what the handler returned, which a middleware cannot change. The
        handler's exception is raised at the `yield`; it can be replaced, but not swallowed.

        A plain generator wraps all handlers, and an async one the async handlers. The first to be
        declared is outermost.
        """
        self._registry.hooks.middleware.append(
            hooks.checked_generator("middleware", function, "the context")
        )
        return function

    def lifespan(self, function: _Lifespan) -> _Lifespan:
        """Run a generator around the life of each process that runs handlers. It yields once.

        An async one runs on the event loop that handlers use.
        """
        self._registry.hooks.lifespans.append(hooks.checked_generator("lifespan", function))
        return function

    def on_enqueue(self, function: _OnEnqueue) -> _OnEnqueue:
        """Have a function see each `Call` as it is enqueued, spawned or added as a follow-up.

        It runs in the caller's context, and may change `call.headers`. If it raises, the caller
        gets the exception, and nothing is enqueued.
        """
        self._registry.hooks.on_enqueue.append(hooks.checked_on_enqueue(function))
        return function

    def resource(
        self,
        name: str,
        *,
        trips_on: Matchers | None = None,
        threshold: int | None = DEFAULT_THRESHOLD,
        cooldown: Duration | None = None,
        max_cooldown: Duration | None = None,
        concurrency: int | None = None,
        rate: str | None = None,
        budget: str | None = None,
        probe: Probe | None = None,
        probe_timeout: Duration = DEFAULT_PROBE_TIMEOUT,
        stop_on_partition: bool = False,
    ) -> None:
        """Declare something that tasks share. With a `*`, each matching name is one of its own.

        `threshold` outage errors in a row open its breaker for `cooldown` (30 s), which doubles up
        to `max_cooldown` (15 min). `concurrency` and `rate` ("50/min") hold for the whole fleet.
        `budget` ("50/day", or "500/month") caps what the tasks and steps that need it spend, with
        their subtasks and follow-ups. A paid step that has no room in it waits.

        `probe` is a function that raises while the resource is down. It tests for recovery, so that
        no task has to. With `stop_on_partition`, a worker that is cut off from Redis stops the
        resource's attempts before their leases lapse.

        A second call for a name adds its options. It raises if it gives one of them a new value.
        """
        options = {
            "trips_on": trips_on,
            "threshold": threshold,
            "cooldown": cooldown,
            "max_cooldown": max_cooldown,
            "concurrency": concurrency,
            "rate": rate,
            "budget": budget,
            "probe": probe,
            "probe_timeout": probe_timeout,
            "stop_on_partition": stop_on_partition,
        }
        declare(self._registry.resources, name, options)

    def schedule(
        self,
        name: str,
        call: Call[Any],
        *,
        cron: str | None = None,
        timezone: str | None = None,
        every: Duration | None = None,
        overlap: bool = False,
    ) -> None:
        """Have the fleet enqueue `call` once per tick of `cron` (by default in UTC) or `every`.

        Unless `overlap`, a tick is skipped while the last tick's task is unfinished. Workers
        declare schedules as they import the app, so a call made only in a producer does nothing.
        There, use `schedules.put`.
        """
        from rtq._declarations.schedules import Schedule

        self._registry.add_schedule(Schedule.checked(name, call, cron, timezone, every, overlap))

    @property
    def schedules(self) -> Schedules:
        """Make, read, pause and delete schedules at run time, such as one for each customer."""
        from rtq._api.schedules import Schedules

        return Schedules(self._client)

    def retention(
        self,
        *,
        completed: Duration = "24h",
        failed: Duration = "30d",
        count: int = 100_000,
        size: int | str | None = None,
        sequences: Duration | None = None,
    ) -> None:
        """Set how long finished tasks stay, and how many completed and cancelled ones.

        A run is removed as a whole, when the retention of its last task ends. No record is removed
        within five minutes of finishing, or while another task needs it.

        `size`, such as "1GiB", caps completed and cancelled runs. By default it is half of Redis's
        `maxmemory`, or 1 GiB. Over the cap, the oldest runs first lose their arguments, steps,
        streams and output, and then their records.

        `sequences` is how long an idle sequence keeps its state. By default, that is for ever.

        Where the apps of a namespace differ, the longest retention holds for all of them.
        """
        policy = {
            "keep_completed_ms": units.duration_ms("completed", completed),
            "keep_failed_ms": units.duration_ms("failed", failed),
            "keep_count": units.whole("count", count, 0, 1_000_000_000),
            "keep_bytes": None if size is None else units.size("size", size),
        }
        if sequences is not None:
            policy["keep_sequences_ms"] = units.positive_duration_ms("sequences", sequences)
        stated = core_calls.lines(policy)
        if self._registry.retention not in ("", stated):
            raise InvalidInput(
                "this app already has a retention, which a second call would replace; give all "
                "its options in one call"
            )
        self._registry.retention = stated

    def handler(self, name: str) -> Handler[..., object]:
        """A handler by its name. If its code is elsewhere, it has the options that workers publish.

        Enqueueing one that no worker has published raises `InvalidInput`, unless given a queue.
        """
        if found := self._registry.handlers.get(units.name("name", name)):
            return Handler(self._client, found.template, found.signature.encode, found.function)
        return Handler(self._client, Template(name, {}, by_name=True), encode_by_name, None)

    def enqueue_many(self, calls: Iterable[Call[R]]) -> builtins.list[Task[R]]:
        """Enqueue calls in order, after checking them all. Sending the same calls again is safe."""
        return self._client.link.run(self._enqueue(calls))

    async def aenqueue_many(self, calls: Iterable[Call[R]]) -> builtins.list[Task[R]]:
        return await self._client.link.arun(self._enqueue(calls))

    def _enqueue(self, calls: Iterable[Call[R]]) -> Op[builtins.list[Task[R]]]:
        if not isinstance(calls, Iterable):
            raise units.refuse("what enqueue_many takes", "a list of calls", calls)
        checked = [require_call("enqueue_many", call) for call in calls]
        ids = yield from self._client.enqueue(checked)
        return [Task(self._client, id) for id in ids]

    def get(self, id: str) -> Task[Any]:
        """A handle on a task. Redis is first asked when it is used."""
        return Task(self._client, units.name("id", id))

    def get_run(self, id: str) -> Run:
        """A handle on a run, by the id of its first task or its plan."""
        return Run(self._client, units.name("id", id))

    def sequence(self, key: str) -> Sequence:
        """A handle on the tasks that have this `sequence`, and on their state."""
        return Sequence(self._client, key)

    def list(
        self,
        *,
        state: str | None = None,
        queue: str | None = None,
        name: str | None = None,
        run: str | None = None,
        tenant: str | None = None,
        sequence: str | None = None,
        held: bool | str = False,
    ) -> Iterator[TaskInfo]:
        """The tasks that match, read a page at a time. Tasks may change between pages.

        `held=True` lists the tasks that wait for a fix, and `held=cause` those of one cause.
        """
        states = [] if state is None else [state]
        listing = Listing(states, queue, name, run=run, tenant=tenant, sequence=sequence, held=held)

        def pages() -> Iterator[TaskInfo]:
            while not listing.done:
                yield from (info for info, _ in self._client.link.run(listing.next_page()))

        return pages()

    async def alist(
        self,
        *,
        state: str | None = None,
        queue: str | None = None,
        name: str | None = None,
        run: str | None = None,
        tenant: str | None = None,
        sequence: str | None = None,
        held: bool | str = False,
    ) -> AsyncIterator[TaskInfo]:
        states = [] if state is None else [state]
        listing = Listing(states, queue, name, run=run, tenant=tenant, sequence=sequence, held=held)
        while not listing.done:
            for info, _ in await self._client.link.arun(listing.next_page()):
                yield info

    def erase(self, *, tenant: str, timeout: Duration | None = "10m") -> dict[str, int]:
        """Cancel and remove all of a tenant's tasks, sequences, schedules and blobs, for good.

        Returns how many of each were removed. This waits for attempts to stop and undos to end,
        and raises the built-in `TimeoutError` if they have not by `timeout`. After any error,
        call it again.
        """
        return self._client.link.run(self._erase(tenant, timeout))

    async def aerase(self, *, tenant: str, timeout: Duration | None = "10m") -> dict[str, int]:
        return await self._client.link.arun(self._erase(tenant, timeout))

    def _erase(self, tenant: str, timeout: Duration | None) -> Op[dict[str, int]]:
        from rtq._store.erasure import Erasure

        if (execution := current.find()) and execution.tenant == tenant:
            raise InvalidState("a task cannot erase its own tenant; enqueue it with tenant=None")
        return Erasure(self._client.link.prefix, tenant, actor(), timeout).run()

    def counts(self) -> dict[str, int]:
        """How many tasks are in each state."""
        return self._client.link.run(tasks.counts())

    async def acounts(self) -> dict[str, int]:
        return await self._client.link.arun(tasks.counts())

    def pause(self, queue: str | None = None, *, handler: str | None = None) -> None:
        """Stop workers from claiming a queue's tasks, or a handler's. Running attempts go on."""
        self._client.link.run(pauses.change(*pauses.subject_of(queue, handler), True, actor()))

    async def apause(self, queue: str | None = None, *, handler: str | None = None) -> None:
        change = pauses.change(*pauses.subject_of(queue, handler), True, actor())
        await self._client.link.arun(change)

    def resume(self, queue: str | None = None, *, handler: str | None = None) -> None:
        """End the pause of a queue or a handler."""
        self._client.link.run(pauses.change(*pauses.subject_of(queue, handler), False, actor()))

    async def aresume(self, queue: str | None = None, *, handler: str | None = None) -> None:
        change = pauses.change(*pauses.subject_of(queue, handler), False, actor())
        await self._client.link.arun(change)

    def breaker(self, name: str) -> Breaker:
        """The circuit breaker of a resource, declared or not."""
        return Breaker(self._client, name)

    def set_limits(self, name: str, **limits: Unpack[Limits]) -> None:
        """Override the `concurrency`, `rate` or `budget` of a resource or a pattern, for the fleet.

        The override holds whatever is deployed, until that limit is set to None. A limit that is
        left out stays as it is.
        """
        self._client.link.run(overrides.change(name, limits, actor()))

    async def aset_limits(self, name: str, **limits: Unpack[Limits]) -> None:
        await self._client.link.arun(overrides.change(name, limits, actor()))

    def usage(
        self,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        by: str | Iterable[str] = "day",
        tenant: str | None = None,
        resource: str | None = None,
    ) -> builtins.list[UsageRow]:
        """What was spent, by any of "day", "tenant", "handler" and "resource".

        It covers whole days in UTC, from `since` up to but not including `until`, within the last
        400. `tenant` and `resource` keep only what was charged to that one.
        """
        return self._client.link.run(usage.read(since, until, by, tenant, resource))

    async def ausage(
        self,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        by: str | Iterable[str] = "day",
        tenant: str | None = None,
        resource: str | None = None,
    ) -> builtins.list[UsageRow]:
        return await self._client.link.arun(usage.read(since, until, by, tenant, resource))

    def collector(self) -> Collector:
        """The fleet's metrics, for `prometheus_client.REGISTRY.register`."""
        from rtq._metrics.collector import FleetCollector

        return FleetCollector(self._client.address, self.namespace)
