"""An app's hooks: the functions that are called around its enqueues and attempts."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from rtq._calls import calls as core_calls
from rtq._calls.calls import Call
from rtq._core import units
from rtq._core.errors import InvalidInput

Hook: TypeAlias = Callable[..., Any]


class KilledAttempt(NamedTuple):
    """An attempt that was stopped from outside, so that no middleware saw why it ended."""

    id: str
    run_id: str
    name: str
    queue: str
    attempt: int
    outcome: str
    """timeout, stalled, crashed or orphaned."""
    error: str
    headers: dict[str, str]


def name_of(hook: Hook) -> str:
    return str(getattr(hook, "__qualname__", type(hook).__qualname__))


def _require_parameters(kind: str, hook: Hook, *names: str) -> None:
    try:
        core_calls.signature_of(hook).bind(*names)
    except TypeError:
        takes = f"one argument, {names[0]}" if names else "no arguments"
        raise InvalidInput(f"@app.{kind} gives {name_of(hook)} {takes}") from None


def checked_generator(kind: str, hook: Hook, *parameters: str) -> Hook:
    if not (inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook)):
        rule = "a function that yields once, with no @contextmanager"
        raise units.refuse(f"what @app.{kind} decorates", rule, hook)
    _require_parameters(kind, hook, *parameters)
    return hook


def checked_on_enqueue(hook: Hook) -> Hook:
    tests = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if not callable(hook) or any(test(hook) for test in tests):
        raise units.refuse("what @app.on_enqueue decorates", "a plain def with no yield", hook)
    _require_parameters("on_enqueue", hook, "the call")
    return hook


@dataclass
class Hooks:
    middleware: list[Hook] = field(default_factory=list)
    """This and `lifespans` hold plain or async generator functions, outermost first."""
    lifespans: list[Hook] = field(default_factory=list)
    on_enqueue: list[Callable[[Call[Any]], object]] = field(default_factory=list)

    # The rest are for rtq's own integrations.
    around_send: list[Callable[[Sequence[Call[Any]]], AbstractContextManager[object]]] = field(
        default_factory=list
    )
    around_step: list[Callable[[str], AbstractContextManager[object]]] = field(default_factory=list)
    on_killed: list[Callable[[KilledAttempt], object]] = field(default_factory=list)
    chores: list[Callable[[], bool]] = field(default_factory=list)
    """Each worker has these called every few seconds, and again at once if one returns True."""

    @contextmanager
    def sending(
        self, calls: Sequence[Call[Any]], inherited: dict[str, str] | None = None
    ) -> Iterator[list[Call[Any]]]:
        """Yields copies of the calls, with the headers that the hooks have given them."""
        drafts = [core_calls.draft(call, inherited or {}) for call in calls]
        with ExitStack() as stack:
            for around in self.around_send:
                stack.enter_context(around(drafts))
            for hook in self.on_enqueue:
                _call_for_each(hook, drafts)
            yield [core_calls.with_own_headers(draft) for draft in drafts]

    @contextmanager
    def running_step(self, name: str) -> Iterator[None]:
        with ExitStack() as stack:
            for around in self.around_step:
                stack.enter_context(around(name))
            yield


def _call_for_each(hook: Hook, calls: Sequence[Call[Any]]) -> None:
    try:
        for call in calls:
            hook(call)
    except Exception as error:
        error.add_note(f"The on_enqueue hook {name_of(hook)} raised this. Nothing was enqueued.")
        raise
