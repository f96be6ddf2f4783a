"""Finding the calls that are under way in the app's own pools of threads or processes.

A pool has no hook for `submit`, and does not say whether it is idle. But each call has a future,
and the garbage collector can list those. That search takes longer as the heap grows, so it is made
only if a pool has threads, and never for an attempt that has completed.
"""

from __future__ import annotations

import gc
import sys
import threading
import time
from concurrent.futures import Future
from typing import Any
from weakref import WeakSet

from rtq._runner.work_items import Suspect, WorkItem

DEFAULT_POOL = "rtq-asyncio"
"""Begins the name of each thread of the event loop's default pool."""

_POOL_MODULES = ("concurrent.futures.", "multiprocessing.pool", "anyio.")

accounted_for: WeakSet[Any] = WeakSet()
"""Futures that the search skips, since it is known whose they are."""
_searched_at = 0.0
_found: list[WorkItem] = []


def function_of(thread: threading.Thread) -> Any:
    """What a thread runs. `Thread` offers no public name for its target."""
    if isinstance(thread, threading.Timer):
        return thread.function
    return getattr(thread, "_target", None) or type(thread).run


def is_pool_thread(thread: threading.Thread) -> bool:
    return str(getattr(function_of(thread), "__module__", "")).startswith(_POOL_MODULES)


def _threads() -> list[threading.Thread]:
    threads = filter(is_pool_thread, threading.enumerate())
    return [each for each in threads if not each.name.startswith(DEFAULT_POOL)]


def exist() -> bool:
    return bool(_threads())


def _is_unfinished(future: Any) -> bool:
    try:
        return not (future.done() if isinstance(future, Future) else future.ready())
    except AttributeError:  # It is being constructed, or is an iterator from `imap`.
        return True


def _has_a_call(anyio_thread: Any) -> bool:
    """anyio's pool makes no futures. If a release of it has no such queue, assume the worst."""
    return bool(getattr(getattr(anyio_thread, "queue", None), "unfinished_tasks", True))


def futures() -> list[Any]:
    """Those that are unfinished. The search does not find instances of subclasses."""
    kinds: tuple[type, ...] = (Future,)
    if module := sys.modules.get("multiprocessing.pool"):
        kinds += (module.ApplyResult, module.MapResult)
        kinds += (module.IMapIterator, module.IMapUnorderedIterator)
    found = [each for each in gc.get_referrers(*kinds) if type(each) in kinds]
    return [each for each in found if each not in accounted_for and _is_unfinished(each)]


def calls(since: float) -> list[WorkItem]:
    """The calls that are running or queued, by a search that is no older than `since`."""
    global _found, _searched_at
    if _searched_at <= since:
        _searched_at, threads = time.monotonic(), _threads()
        of_anyio = [each for each in threads if type(each).__module__.startswith("anyio.")]
        _found = [Suspect(each, _has_a_call) for each in of_anyio]
        if len(threads) > len(of_anyio):
            _found += [Suspect(each, _is_unfinished) for each in futures()]
    return [each for each in _found if each.is_running()]
