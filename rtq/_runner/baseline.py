"""The process as the app's import and lifespans left it, which is how each attempt finds it.

Changes are noted as they are made, since comparing everything would tax every attempt.
"""

from __future__ import annotations

import asyncio
import locale
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from rtq._api import current
from rtq._runner import app_code, side_work
from rtq._runner.capture import underlying
from rtq._runner.patching import wrap
from rtq._runner.variables import Variables

# How to undo each change since the baseline, by what it changed.
_undo: dict[object, Callable[[], object]] = {}

_set_timer = signal.setitimer


def _is_an_attempts_change() -> bool:
    """Those of the app's own threads and tasks have to stay, such as a token that is kept fresh.
    So do those of a module that a handler imports, since it will not run again."""
    if not (side_work.current() or (current.alone and current.find())):
        return False
    frames = app_code.stack(sys._getframe())
    return not any(frame.f_code.co_name == "_find_and_load" for frame in frames)


def _note(key: object, undo: Callable[[], object]) -> None:
    if _is_an_attempts_change():
        _undo.setdefault(key, undo)
    else:
        _undo.pop(key, None)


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


def _change_loop(own: object, change: Callable[..., None], loop: object) -> None:
    """`asyncio.run` leaves its thread with no loop. Each thread has a setting of its own."""
    if threading.current_thread() is threading.main_thread():
        _note("loop", partial(change, own))
    change(loop)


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
        for module in (asyncio, asyncio.events):
            wrap(module, "set_event_loop", partial(_change_loop, loop))
        _undo.clear()
        self.new_context = Variables().new_context
        self._folder, self._folder_stat = os.fsencode(os.getcwd()), os.stat(".")
        self._streams = sys.stdin, sys.stdout, sys.stderr
        self._outputs = underlying(sys.stdout), underlying(sys.stderr)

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
            if not self._is_in_folder():  # A deploy may have moved or removed it.
                return "its working folder has gone"
        for stream in self._outputs:
            if getattr(stream, "closed", False):
                return "a handler closed its output"
        return None

    def _is_in_folder(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.stat("."), self._folder_stat)
        return False
