"""Interrupting a sync function at a deadline. Python can do that only in the main thread."""

from __future__ import annotations

import re
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from rtq._replay.activity import Activity, Bell

# An exception in this code could leave half a message on the pipe, or lose an inner step's result.
_DELICATE = re.compile(r"rtq\.(_replay|_runner)\b|fakeredis\b")
_AGAIN_SECONDS = 0.02
_AT_ONCE_SECONDS = 1e-6


class Overdue(BaseException):
    """Unwinds a step's function. A client's own retry loop would catch a `TimeoutError`."""


def call_within(seconds: float, function: Callable[[], Any], overdue: Overdue) -> Any:
    """Call the function. After so many seconds, raise `overdue` inside it, if that is possible."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
        with sys.modules["gevent"].Timeout(seconds, overdue):
            return _call(function)
    if threading.current_thread() is not threading.main_thread():
        return _call(function)
    other_in, other_interval = signal.getitimer(signal.ITIMER_REAL)
    other_handler = signal.getsignal(signal.SIGALRM)
    # An alarm that is due sooner must ring. It is usually that of a step around this one.
    if 0 < other_in <= seconds or other_handler is None:
        return _call(function)
    began, is_armed = time.monotonic(), True

    def on_alarm(_number: int, frame: FrameType | None) -> None:
        if is_armed and _may_raise_in(frame):
            raise overdue
        if is_armed:
            signal.setitimer(signal.ITIMER_REAL, _AGAIN_SECONDS)

    signal.signal(signal.SIGALRM, on_alarm)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        return _call(function)
    finally:
        is_armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, other_handler)
        if other_in:
            left = max(other_in - (time.monotonic() - began), _AT_ONCE_SECONDS)
            signal.setitimer(signal.ITIMER_REAL, left, other_interval)


def _call(function: Callable[[], Any]) -> Any:
    return function()


# Under these, the thread is in a step's function, or an inner step is only waiting.
_SAFE = {_call.__code__, Activity.serve.__code__, Bell.wait.__code__}


def _may_raise_in(frame: FrameType | None) -> bool:
    while frame and frame.f_code not in _SAFE:
        if _DELICATE.match(frame.f_globals.get("__name__", "")):
            return False
        frame = frame.f_back
    return frame is not None
