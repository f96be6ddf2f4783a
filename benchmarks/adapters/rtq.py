"""rtq with its defaults: heartbeats, fencing, history and results all stay on.

With the knob `keep=0`, tasks have `keep=False`, which is like the peers' settings.
"""

import os
import sys
from itertools import cycle
from pathlib import Path

import rtq
from benchmarks import probe

PACKAGES = ("rtq", "redis", "hiredis")
HANDLERS = ("async", "sync")
SYNC = probe.HANDLER == "sync"
TASKS = probe.knob("tasks", 20_000 if SYNC else 60_000)
CONCURRENCY = probe.knob("concurrency", 16 if SYNC else 256)
MIXED = probe.knob("mixed", 0)  # Neighbours in a batch differ in an option.
KEEP = bool(probe.knob("keep", 1))

app = rtq.App(probe.URL)


def sync_noop(data: str) -> None:
    probe.hit(data)


async def async_noop(data: str) -> None:
    probe.hit(data)


noop = app.task(name="noop", keep=KEEP)(sync_noop if SYNC else async_noop)
variants = [noop, noop.using(max_failures=2)] if MIXED else [noop]


def enqueue(data: str) -> None:
    noop.enqueue(data)


def enqueue_many(batch: list[str]) -> None:
    app.enqueue_many([each.prepare(data) for each, data in zip(cycle(variants), batch)])


def work() -> None:
    command = str(Path(sys.executable).with_name("rtq"))
    flags = ["--concurrency", str(CONCURRENCY), "--log-level", "warning"]
    os.execv(command, [command, "worker", "benchmarks.adapters.rtq:app", *flags])
