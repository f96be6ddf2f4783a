"""`kill_after` in `process` mode: the worker's signal unwinds the handler."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from rtq._attempts.endings import AttemptEnded
from rtq._runner import app_code
from rtq._runner.pipe import Pipe

SIGNAL = signal.SIGWINCH
"""A runner has no terminal to send it, and by default it is ignored. So the worker can repeat it
until it comes at a good moment, and a signal also reaches a handler that is blocked in a system
call. SIGURG would not do: libraries written in Go send that to themselves."""

is_welcome = False
_instead: list[Callable[[], object]] = []


def _raise() -> None:
    error = AttemptEnded("the attempt was told to stop")
    gevent: Any = sys.modules.get("gevent")
    if gevent and (greenlet := gevent.getcurrent()).parent:
        while greenlet.parent:  # The handler runs in the first.
            greenlet = greenlet.parent
        gevent.get_hub().loop.run_callback_threadsafe(greenlet.throw, error)
    else:
        raise error


def _on_signal(_number: int, frame: FrameType | None) -> None:
    is_sending = any(each.f_code is Pipe.send.__code__ for each in app_code.stack(frame))
    if is_welcome and not is_sending:
        signal.signal(SIGNAL, signal.SIG_IGN)  # Repeats must not disturb the clean-up.
        (_instead[-1] if _instead else _raise)()


def listen() -> None:
    signal.signal(SIGNAL, _on_signal)


@contextmanager
def calling(stop: Callable[[], object]) -> Iterator[None]:
    """Meanwhile, the signal calls `stop` and raises nothing."""
    _instead.append(stop)
    try:
        yield
    finally:
        _instead.remove(stop)
