"""Taskiq: the stream broker, acknowledging after the run; no result backend."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from taskiq_redis import RedisStreamBroker

from benchmarks import probe

PACKAGES = ("taskiq", "taskiq-redis", "redis", "hiredis", "uvloop")
HANDLERS = ("async", "sync")
TASKS = probe.knob("tasks", 4000)
CONCURRENCY = probe.knob("concurrency", 10)
PREFETCH = probe.knob("prefetch", 100)
probe.knob("uvloop", 1)  # for the producer; the worker always takes uvloop if it is installed

broker = RedisStreamBroker(probe.URL, consumer_id="0", xread_count=probe.knob("count", 100))


def sync_noop(data: str) -> None:
    probe.hit(data)


async def async_noop(data: str) -> None:
    probe.hit(data)


noop = broker.task("noop")(sync_noop if probe.HANDLER == "sync" else async_noop)


@asynccontextmanager
async def connect() -> AsyncIterator[None]:
    await broker.startup()
    yield
    await broker.shutdown()


async def enqueue(data: str) -> None:
    await noop.kiq(data)


def work() -> None:
    command = [sys.executable, "-B", "-m", "taskiq", "worker", f"{__name__}:broker", "--workers=1"]
    command += ["--log-level=ERROR", "--no-parse", "--ack-type=when_executed"]
    command += [f"--max-async-tasks={CONCURRENCY}", f"--max-prefetch={PREFETCH}"]
    os.execv(sys.executable, command)
