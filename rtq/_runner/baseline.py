"""What a runner resets between attempts: context, folder, streams, alarm and event loop.

Other changes to the process stay, such as an environment variable or a signal handler.
"""

from __future__ import annotations

import asyncio
import contextvars
import decimal
import os
import signal
import sys
from contextlib import suppress
from typing import TextIO


def _is_closed(stream: TextIO) -> bool:
    try:
        return getattr(stream, "closed", False)
    except ValueError:  # A handler has called its `detach`, to wrap its buffer in another encoding.
        return True


class Baseline:
    """Remembers the process as the app's import and lifespans left it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._context = contextvars.copy_context()
        values = self._context.values()
        self._decimals = next((each for each in values if isinstance(each, decimal.Context)), None)
        self._folder, self._folder_stat = os.fsencode(os.getcwd()), os.stat(".")
        self._streams = sys.stdin, sys.stdout, sys.stderr
        self._app_has_alarm = any(signal.getitimer(signal.ITIMER_REAL))

    def new_context(self) -> contextvars.Context:
        context = self._context.copy()
        if self._decimals:  # Programs change this value in place, so attempts cannot share it.
            context.run(decimal.setcontext, self._decimals.copy())
        return context

    def restore(self) -> str | None:
        """Returns why the runner must be replaced, if something could not be restored."""
        sys.stdin, sys.stdout, sys.stderr = self._streams
        if not self._app_has_alarm:
            signal.alarm(0)
        if self._loop.is_closed():
            return "a handler closed its event loop"
        asyncio.set_event_loop(self._loop)  # `asyncio.run` leaves its thread with no loop.
        try:
            os.chdir(self._folder)
        except OSError:
            if not self._is_in_folder():  # A deploy may have moved or removed it.
                return "its working folder has gone"
        if _is_closed(sys.stdout) or _is_closed(sys.stderr):
            return "a handler closed its output"
        return None

    def _is_in_folder(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.stat("."), self._folder_stat)
        return False
