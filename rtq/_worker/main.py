"""The worker's process: its event loop, its signals and its children."""

from __future__ import annotations

import asyncio
import signal

from rtq._runner.scratch import scratch_prefix
from rtq._worker.processes import Processes
from rtq._worker.settings import Settings
from rtq._worker.worker import Worker


async def _serve(settings: Settings) -> None:
    processes = Processes(scratch_prefix() if settings.allow_commands else None)
    try:
        if settings.reload:
            from rtq._worker.reloader import Reloader

        service = (Reloader if settings.reload else Worker)(settings, processes)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, service.shut_down)
        await service.run()
    finally:
        await processes.close()


def run(settings: Settings) -> None:
    asyncio.run(_serve(settings))
