"""What an app declares: handlers, hooks, resources, schedules and retention."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from rtq._api.hooks import Hooks
from rtq._calls import app_defaults, calls, published
from rtq._calls import options as task_options
from rtq._calls.calls import Call, Template
from rtq._calls.options import DEFAULT_QUEUE, Checked
from rtq._calls.signatures import Signature
from rtq._codec.values import Typed
from rtq._core import units
from rtq._core.errors import InvalidInput
from rtq._core.importing import is_being_imported
from rtq._core.text import printable
from rtq._declarations import resources
from rtq._declarations.matchers import matching
from rtq._declarations.resources import Resource

if TYPE_CHECKING:
    from rtq._declarations.manifest import Manifest
    from rtq._declarations.schedules import Schedule

DEFAULT_HOLD_AFTER = 20
_MAX_HOLD_AFTER = 1000


def _warn(message: str, *args: object) -> None:
    from rtq._wording.logs import log  # Imported late, to keep `import rtq` quick.

    log.warning(message, *args)


@dataclass(frozen=True)
class Definition:
    function: Callable[..., Any]
    template: Template
    signature: Signature
    mode: str
    is_fatal: Callable[[BaseException], object]
    hold_after: int | None
    loaded_by: object

    @cached_property
    def is_async(self) -> bool:
        return self.mode == "async" or inspect.iscoroutinefunction(self.function)

    def prepare(self) -> Call[Any]:
        return Call(self.template, self.signature.encode((), {}))

    @cached_property
    def publication(self) -> bytes:
        return published.publication(self.template, self.signature, self.function)


def _mode(function: Callable[..., Any], mode: object) -> str:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidInput("a handler cannot be a generator; return a list, or use ctx.progress")
    if mode not in (None, "process", "async"):
        raise units.refuse("mode", "'process' or 'async'", mode)
    if inspect.iscoroutinefunction(function):
        return str(mode or "async")
    # Only its author knows whether a plain wrapper passes the coroutine on, or runs it.
    wraps_async = inspect.iscoroutinefunction(inspect.unwrap(function))
    if mode == "async" and not wraps_async:
        raise InvalidInput("mode='async' needs an `async def`; a plain def would block the loop")
    if mode is None and wraps_async:
        _warn(
            "%s is an `async def` inside a plain decorator, so each attempt gets a process; say "
            "mode='async' if the decorator returns the coroutine, or else mode='process'",
            _place(function),
        )
    return str(mode or "process")


def _place(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', id(function))}"


def _module(function: Callable[..., Any]) -> str:
    """Where its code is, beneath any decorator or `partial`."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _module(function.func)
    return printable(str(getattr(function, "__module__", None)))


def _loaded_by(function: Callable[..., Any]) -> object:
    """The spec of its module, which is a new object after each reload. A notebook has none."""
    return getattr(inspect.unwrap(function), "__globals__", {}).get("__spec__")


def _is_redefinition(taken: Definition, new: Callable[..., Any]) -> bool:
    """Is this the same function again, from a reloaded module or a notebook's cell?"""
    old = taken.function
    if old == new:
        return True
    if inspect.ismethod(old) or _place(old) != _place(new) or "<" in _place(new):
        return False
    before, after = (getattr(inspect.unwrap(each), "__code__", None) for each in (old, new))
    if not (before and after) or before is after:
        return False
    is_lower_in_the_same_file = (
        taken.loaded_by is _loaded_by(new)
        and before.co_filename == after.co_filename
        and before.co_firstlineno < after.co_firstlineno
    )
    return not is_lower_in_the_same_file


def unreserved(label: str, name: object) -> str:
    checked = units.name(label, name)
    if checked.startswith("rtq."):
        raise InvalidInput(f"names that begin with 'rtq.' are reserved, got {name!r}")
    return checked


def _check_function(function: Any, name: str | None) -> None:
    if not callable(function):
        raise units.refuse("what @app.task decorates", "a function (write name=...)", function)
    if name is None and not hasattr(function, "__name__"):
        raise InvalidInput(f"a {type(function).__name__} has no name; give it one with name=...")
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    first = next(iter(calls.signature_of(function).parameters), None)
    if owner and not owner.endswith("<locals>") and first in ("self", "cls"):
        raise InvalidInput(
            f"{function.__qualname__} is a method, and a task cannot carry its {first}; "
            "declare a function that makes the object and calls it"
        )


async def _discard(result: Awaitable[object]) -> None:
    await result


@dataclass
class Registry:
    hooks: Hooks = field(default_factory=Hooks)
    defaults: Checked = field(default_factory=dict)
    command: Template = field(default_factory=lambda: Template(calls.COMMAND, {}))
    handlers: dict[str, Definition] = field(default_factory=dict)
    resources: dict[str, Resource] = field(default_factory=dict)
    schedules: dict[str, Schedule] = field(default_factory=dict)
    retention: str = ""
    name: str | None = None
    started_with: str = "app"
    """The module that a worker was started with."""

    def app_name(self) -> str:
        return self.name or printable(self.started_with).replace(" ", "_")[: units.MAX_NAME]

    def set_defaults(self, given: object) -> None:
        self.defaults = app_defaults.check(given)
        self.command = self.template(calls.COMMAND, {})

    def template(self, name: str, options: Checked) -> Template:
        """For a handler of this app, so with the app's defaults."""
        template = Template(name, app_defaults.under(name, options, self.defaults))
        self._bind_on_failure(template)
        return template

    def define(
        self,
        function: Any,
        name: str | None,
        mode: object,
        fatal_on: object,
        hold_after: object,
        options: Checked,
    ) -> Definition:
        _check_function(function, name)
        name = unreserved("name", function.__name__ if name is None else name)
        taken = self.handlers.get(name)
        if taken and not _is_redefinition(taken, function):
            raise InvalidInput(
                f"a handler named {name!r} already exists ({_place(taken.function)}); "
                "give one of them another name=..."
            )
        self.handlers[name] = Definition(
            function,
            self.template(name, options),
            Signature(name, function),
            _mode(function, mode),
            matching("fatal_on", fatal_on),
            None
            if hold_after is None
            else units.whole("hold_after", hold_after, 1, _MAX_HOLD_AFTER),
            _loaded_by(function),
        )
        for template in self.command, *(each.template for each in self.handlers.values()):
            self._bind_on_failure(template)
        return self.handlers[name]

    def _bind_on_failure(self, template: Template) -> None:
        """Point an `on_failure` that is only a name at the app's handler, if the app has it by now.
        Otherwise no task could be enqueued until a worker had published that handler."""
        name, own, by_name = template.options.get("on_failure") or ("", {}, False)
        if by_name and name in self.handlers:
            _, declared, _ = self.checked({"on_failure": name})["on_failure"]
            template.revise({"on_failure": [name, task_options.layer(declared, own), False]})

    def checked(self, options: Mapping[str, object]) -> Checked:
        """An `on_failure` that is a name means the handler here, if there is one."""
        name = options.get("on_failure")
        if isinstance(name, str) and name in self.handlers:
            options = {**options, "on_failure": self.handlers[name]}
        return task_options.check(options)

    def rebuild_result(self, handler: str, stored: object, *, replayed: bool = True) -> Any:
        """Raises `NoLongerFits`. Without the handler's code, the result stays plain data.

        A stored field that the model lacks is a misfit only if the result is `replayed`. Any other
        reader may simply be older than the worker, and ignores the field.
        """
        if definition := self.handlers.get(handler):
            annotation = definition.signature.result
            return annotation.rebuild_result(f"the result of {handler}", stored, whole=replayed)
        return stored.data() if isinstance(stored, Typed) else stored

    def add_schedule(self, schedule: Schedule) -> None:
        if schedule.name in self.schedules:
            raise InvalidInput(f"a schedule named {schedule.name!r} already exists")
        self.schedules[schedule.name] = schedule
        if self._has_been_imported():
            _warn(
                "the schedule %r will not fire: workers declare schedules, so app.schedule() "
                "belongs in code that runs when they import the app",
                schedule.name,
            )

    def _has_been_imported(self) -> bool:
        """Is it certain that the code now running is no part of importing the app?"""
        own = {each.function.__module__ for each in self.handlers.values()}
        has_finished = all(is_being_imported(name) is False for name in own)
        return has_finished and not any(map(is_being_imported, list(sys.modules)))

    def call_probe(self, name: str) -> Awaitable[None] | None:
        """Call the probe function of a resource. Only whether it raises matters."""
        resource = resources.find(self.resources, name)
        result = resource.probe(name) if resource and resource.probe else None
        return _discard(result) if inspect.isawaitable(result) else None

    def manifest(self, url: str, namespace: str, *, commands: bool, build: str = "") -> Manifest:
        from rtq._declarations.manifest import Manifest

        handlers = self.handlers.items()
        modes = {name: each.mode for name, each in handlers}
        queues = {each.template.queue for _, each in handlers}
        if commands:
            modes[calls.COMMAND] = "process"
            queues |= {DEFAULT_QUEUE, self.command.queue}
        return Manifest(
            url=url,
            namespace=namespace,
            app=self.app_name(),
            is_named=bool(self.name),
            modes=modes,
            queues=sorted(queues),
            handlers={name: each.publication for name, each in handlers},
            origins={name: f"{it.template.queue} {_module(it.function)}" for name, it in handlers},
            resources={name: resource.encoded for name, resource in self.resources.items()},
            probe_timeouts_ms={
                name: each.probe_timeout_ms for name, each in self.resources.items() if each.probe
            },
            retention=self.retention,
            schedules=list(self.schedules.values()),
            has_on_killed=bool(self.hooks.on_killed),
            has_chores=bool(self.hooks.chores),
            hold_after={name: it.hold_after for name, it in handlers if it.hold_after},
            build=build,
        )
