"""Which attempt, if any, this code runs in."""

from __future__ import annotations

import threading
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from rtq._core.errors import InvalidState

if TYPE_CHECKING:
    from rtq._api.execution import Execution

active: ContextVar[Any] = ContextVar("rtq_context", default=None)
"""The attempt's `Context`. Its module imports this one, so its type cannot be named here."""

alone: tuple[Any, list[threading.Thread]] | None = None
"""The `Context` of an attempt that has the process to itself, and the threads that are older than
it. A thread inherits no context variables, so every newer thread is taken to be the attempt's."""


def find_context() -> Any:
    if context := active.get():
        return context
    held = alone
    return held[0] if held and threading.current_thread() not in held[1] else None


def find() -> Execution | None:
    context = find_context()
    return context._execution if context else None


def refuse_inside_handler(action: str) -> None:
    if active.get() or alone:
        raise InvalidState(f"{action} is for people and their tools; a task may not call it")


def refuse_to_block_the_loop(call: str, instead: str) -> None:
    """A blocking wait could deadlock, since the awaited task may need the same event loop."""
    if active.get() and not alone:
        import asyncio

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return
        raise InvalidState(f"{call}() would block every async attempt; {instead}")
