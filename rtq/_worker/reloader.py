"""`rtq dev --reload`: a new worker for each change to the code."""

from __future__ import annotations

import asyncio
import logging
import os
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

import watchfiles

from rtq._core.errors import InvalidInput
from rtq._maintenance.task_scope import TaskScope
from rtq._wording.logs import log
from rtq._worker.processes import Processes
from rtq._worker.settings import Settings
from rtq._worker.worker import Worker


def _folders(app: str | None) -> set[Path]:
    """Where the app's code may be."""
    target = (app or "").partition(":")[0]
    named = [".", os.path.dirname(target), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return {Path(each).resolve() for each in named if os.path.isdir(each)}


def _forget_bytecode(source: str) -> None:
    """Python would reuse stale bytecode after two saves of the same size within a second."""
    with suppress(OSError):
        os.remove(cache_from_source(source))


class Reloader:
    """An old worker finishes its attempts beside the new one, so that a save interrupts nothing."""

    def __init__(self, settings: Settings, processes: Processes) -> None:
        self._settings = settings
        self._processes = processes
        self._scope = TaskScope()
        self._workers: dict[Worker, asyncio.Task[None]] = {}
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        await self._scope.run(self._watch())

    def shut_down(self) -> None:
        self._stopping.set()
        for worker in self._workers:
            worker.shut_down()

    async def _watch(self) -> None:
        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        self._start_worker()  # Its import begins after the watch below, so no save is missed.
        async for changes in watchfiles.awatch(
            *_folders(self._settings.app),
            watch_filter=watchfiles.PythonFilter(),
            stop_event=self._stopping,
            ignore_permission_denied=True,
        ):
            paths = sorted({path for _, path in changes})
            for path in paths:
                _forget_bytecode(path)
            log.info("%s changed, so the worker restarts", os.path.relpath(paths[0]))
            for worker in self._workers:
                worker.make_way()
            self._start_worker()
        await asyncio.gather(*self._workers.values())

    def _start_worker(self) -> None:
        if not self._stopping.is_set():
            worker = Worker(self._settings, self._processes)
            self._workers[worker] = self._scope.start(self._serve(worker))

    async def _serve(self, worker: Worker) -> None:
        try:
            await worker.run()
        except InvalidInput as error:
            log.error("%s; waiting for the next change", error)
        finally:
            del self._workers[worker]
