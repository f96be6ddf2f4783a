"""`kill_after` in `process` mode: the worker's signal unwinds the handler."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from rtq._attempts.endings import AttemptEnded
from rtq._runner.pipe import Pipe

SIGNAL = signal.SIGWINCH
"""A signal reaches a handler even in a blocked system call. This one is ignored by default, so the
worker can repeat it until it comes at a safe moment, and a runner has no terminal that would send
it. SIGURG would not do, because libraries written in Go send that to themselves."""

is_allowed = False
"""Whether a handler is running, so that the signal may raise."""
_instead: list[Callable[[], object]] = []


def _raise() -> None:
    error = AttemptEnded("the attempt was told to stop")
    gevent: Any = sys.modules.get("gevent")
    if gevent and (greenlet := gevent.getcurrent()).parent:
        while greenlet.parent:  # The handler runs in the main greenlet.
            greenlet = greenlet.parent
        gevent.get_hub().loop.run_callback_threadsafe(greenlet.throw, error)
    else:
        raise error


def listen(pipe: Pipe) -> None:
    def on_signal(_number: int, _frame: FrameType | None) -> None:
        if is_allowed and not pipe.is_sending:  # Half a message would break the pipe.
            signal.signal(SIGNAL, signal.SIG_IGN)  # Repeats must not disturb the clean-up.
            (_instead[-1] if _instead else _raise)()

    signal.signal(SIGNAL, on_signal)


@contextmanager
def calling(stop: Callable[[], object]) -> Iterator[None]:
    """Inside this block, the signal calls `stop` and raises nothing."""
    _instead.append(stop)
    try:
        yield
    finally:
        _instead.remove(stop)
