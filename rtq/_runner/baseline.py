"""The process as the app's import and lifespans left it, which is how each attempt finds it.

Changes are noted as they are made, since comparing everything would tax every attempt.
"""

from __future__ import annotations

import asyncio
import contextvars
import decimal
import locale
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from rtq._runner import app_code
from rtq._runner.capture import underlying
from rtq._runner.patching import wrap

# How to undo each change since the baseline, by what it changed.
_undo: dict[object, Callable[[], object]] = {}

_set_timer = signal.setitimer


def _note(key: object, undo: Callable[[], object]) -> None:
    """A module that a handler imports will not run again, so what it sets up has to stay."""
    frames = app_code.stack(sys._getframe())
    if any(frame.f_code.co_name == "_find_and_load" for frame in frames):
        _undo.pop(key, None)
    else:
        _undo.setdefault(key, undo)


def _put_back(name: bytes, value: bytes | None) -> None:
    if value is None:
        os.environb.pop(name, None)
        os.unsetenv(name)
    else:
        os.environb[name] = value
    if name == b"TZ":
        time.tzset()


def _change_variable(change: Callable[..., None], name: str | bytes, *value: str | bytes) -> None:
    change(name, *value)
    key = os.fsencode(name)
    _note(key, partial(_put_back, key, os.environb.get(key)))


def _change_handler(change: Callable[..., Any], signalnum: int, handler: object) -> Any:
    before = change(signalnum, handler)
    if before is not None:  # One that was set from C cannot be put back.
        _note(signalnum, partial(change, signalnum, before))
    return before


def _change_umask(change: Callable[[int], int], mask: int) -> int:
    before = change(mask)
    _note("umask", partial(change, before))
    return before


def _track(owner: object, name: str, undoing: Callable[[Any], Callable[[], object]]) -> None:
    """`undoing` is given the function before each call, and says how to get back to that state."""

    def noting(change: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        _note(name, undoing(change))
        return change(*args, **kwargs)

    wrap(owner, name, noting)


def track_changes() -> None:
    """Call this before the app is imported, since that may keep references to the functions."""
    wrap(os, "putenv", _change_variable)
    wrap(os, "unsetenv", _change_variable)
    wrap(os, "umask", _change_umask)
    wrap(signal, "signal", _change_handler)
    for name in ("alarm", "setitimer"):
        _track(signal, name, lambda _: partial(_set_timer, signal.ITIMER_REAL, 0))
    _track(socket, "setdefaulttimeout", lambda change: partial(change, socket.getdefaulttimeout()))
    _track(sys, "setrecursionlimit", lambda change: partial(change, sys.getrecursionlimit()))
    _track(logging, "disable", lambda change: partial(change, logging.root.manager.disable))
    _track(
        locale, "setlocale", lambda change: partial(change, locale.LC_ALL, change(locale.LC_ALL))
    )


class Baseline:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        for module in (asyncio, asyncio.events):  # `asyncio.run` leaves its thread with no loop.
            _track(module, "set_event_loop", lambda change: partial(change, loop))
        _undo.clear()
        self._context = contextvars.copy_context()
        self._decimals = next(
            (each for each in self._context.values() if isinstance(each, decimal.Context)), None
        )
        self._folder = os.fsencode(os.getcwd())
        self._streams = sys.stdin, sys.stdout, sys.stderr
        self._outputs = underlying(sys.stdout), underlying(sys.stderr)
        self.new_context = self._with_own_decimals if self._decimals else self._context.copy

    def _with_own_decimals(self) -> contextvars.Context:
        """Programs change that one in place."""
        assert self._decimals
        context = self._context.copy()
        context.run(decimal.setcontext, self._decimals.copy())
        return context

    def restore(self) -> str | None:
        """Returns what cannot be undone, if there is any such thing."""
        if _undo:
            for undo in list(_undo.values()):
                undo()
            _undo.clear()
        sys.stdin, sys.stdout, sys.stderr = self._streams
        try:
            os.chdir(self._folder)
        except OSError:
            return "its working folder has gone"
        for stream in self._outputs:
            if getattr(stream, "closed", False):
                return "a handler closed its output"
        return None
