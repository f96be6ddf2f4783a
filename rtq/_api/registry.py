"""What an app declares: handlers, resources, schedules and retention."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rtq._core import calls, units, values
from rtq._core.calls import Parameters, Template
from rtq._core.errors import InvalidInput
from rtq._core.manifest import Manifest
from rtq._core.options import DEFAULT_QUEUE, Checked
from rtq._core.resources import Resource
from rtq._core.schedules import Schedule


@dataclass(frozen=True)
class Definition:
    function: Callable[..., Any]
    template: Template
    parameters: Parameters
    mode: str

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        self.parameters.check(args, kwargs)
        return values.encode_arguments(args, kwargs)


def _mode(function: Callable[..., Any], mode: object) -> str:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidInput("a handler cannot be a generator; return a list, or use ctx.progress")
    is_async = inspect.iscoroutinefunction(function)
    if mode not in (None, "process", "async"):
        raise units.refuse("mode", "'process' or 'async'", mode)
    if mode == "async" and not is_async:
        raise InvalidInput("mode='async' needs an `async def`; a plain def would block the loop")
    return str(mode or ("async" if is_async else "process"))


def _place(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{getattr(function, '__qualname__', id(function))}"


@dataclass
class Registry:
    handlers: dict[str, Definition] = field(default_factory=dict)
    resources: dict[str, Resource] = field(default_factory=dict)
    schedules: dict[str, Schedule] = field(default_factory=dict)
    retention: str = ""

    def define(self, function: Any, name: str | None, mode: object, options: Checked) -> Definition:
        if not callable(function):
            raise units.refuse("what @app.task decorates", "a function (write name=...)", function)
        name = units.name("name", getattr(function, "__name__", None) if name is None else name)
        if name.startswith("rtq."):
            raise InvalidInput(f"names that begin with 'rtq.' are reserved, got {name!r}")
        taken = self.handlers.get(name)
        # The same function comes again when a module is reloaded or a notebook's cell is rerun.
        if taken and (_place(taken.function) != _place(function) or "<" in _place(function)):
            raise InvalidInput(
                f"a handler named {name!r} already exists ({_place(taken.function)}); "
                "give one of them another name=..."
            )
        parameters = Parameters.of(name, inspect.signature(function))
        self.handlers[name] = Definition(
            function, Template(name, options), parameters, _mode(function, mode)
        )
        return self.handlers[name]

    def manifest(self, url: str, namespace: str, *, commands: bool) -> Manifest:
        handlers = self.handlers.items()
        modes = {name: each.mode for name, each in handlers}
        queues = {each.template.queue for _, each in handlers}
        if commands:
            modes[calls.COMMAND] = "process"
            queues.add(DEFAULT_QUEUE)
        return Manifest(
            url=url,
            namespace=namespace,
            modes=modes,
            queues=sorted(queues),
            handlers={n: calls.publication(each.template, each.parameters) for n, each in handlers},
            resources={name: resource.encoded for name, resource in self.resources.items()},
            retention=self.retention,
            schedules=list(self.schedules.values()),
        )
