"""The process as the app's import and lifespans left it, which is how each attempt finds it."""

from __future__ import annotations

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
from rtq._runner.patching import wrap

# How to undo each change since the baseline, by the variable's name or the signal's number.
_undo: dict[object, Callable[[], object]] = {}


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
    key = os.fsencode(name)
    change(name, *value)
    _note(key, partial(_put_back, key, os.environb.get(key)))


def _change_handler(change: Callable[..., Any], signalnum: int, handler: object) -> Any:
    before = change(signalnum, handler)
    if before is not None:  # One that was set from C cannot be put back.
        _note(signalnum, partial(change, signalnum, before))
    return before


def track_changes() -> None:
    """Call this before the app is imported, since that may keep references to the functions."""
    wrap(os, "putenv", _change_variable)
    wrap(os, "unsetenv", _change_variable)
    wrap(signal, "signal", _change_handler)


def _settings() -> tuple[Any, ...]:
    return (
        sys.stdin,
        sys.stdout,
        sys.stderr,
        socket.getdefaulttimeout(),
        logging.root.manager.disable,
        locale.setlocale(locale.LC_ALL),
    )


class Baseline:
    def __init__(self) -> None:
        _undo.clear()
        self._context = contextvars.copy_context()
        self._decimals = next(
            (each for each in self._context.values() if isinstance(each, decimal.Context)), None
        )
        self._folder = os.getcwd()
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._has_alarm = any(signal.getitimer(signal.ITIMER_REAL))
        self._settings = _settings()

    def new_context(self) -> contextvars.Context:
        context = self._context.copy()
        if self._decimals:  # Programs change it in place.
            context.run(decimal.setcontext, self._decimals.copy())
        return context

    def restore(self) -> str | None:
        """Returns what cannot be undone, if there is any such thing."""
        os.umask(self._umask)
        if not self._has_alarm:
            signal.alarm(0)
        if _undo:
            for undo in list(_undo.values()):
                undo()
            _undo.clear()
        if _settings() != self._settings:
            sys.stdin, sys.stdout, sys.stderr, timeout, disabled, language = self._settings
            socket.setdefaulttimeout(timeout)
            logging.disable(disabled)
            locale.setlocale(locale.LC_ALL, language)
        try:
            os.chdir(self._folder)
        except OSError:
            return "its working folder has gone"
        if getattr(sys.stdout, "closed", False) or getattr(sys.stderr, "closed", False):
            return "a handler closed its output"
        return None
