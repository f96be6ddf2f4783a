"""`rtq.current`. It is apart from current.py, which the modules beneath `Context` import."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rtq._api import current as running
from rtq._core.errors import InvalidState

if TYPE_CHECKING:  # `import rtq` would be slow with it, since it imports asyncio.
    from rtq._api.context import Context


def current() -> Context:
    """The attempt that this code runs in. Raises `InvalidState` outside one."""
    context: Context | None = running.find_context()
    if context:
        return context
    if running.alone:
        raise InvalidState(
            "this thread is older than the attempt, so it may be working for another task; "
            "call rtq.current() in the handler, and pass the context to the thread"
        )
    raise InvalidState(
        "rtq.current() works only while a worker runs the handler; enqueue it, "
        "pass the context to a thread, or in a test use rtq.testing"
    )
