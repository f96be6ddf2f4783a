"""Dramatiq: default middleware, no results. It always acknowledges after the run."""

import os
import threading

from benchmarks import probe

# Dramatiq reads this when it is imported.
os.environ["dramatiq_queue_prefetch"] = str(probe.knob("prefetch", 1000))  # noqa: SIM112

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import AsyncIO

PACKAGES = ("dramatiq", "redis", "hiredis")
HANDLERS = ("sync", "async")
TASKS = probe.knob("tasks", 10_000)
THREADS = probe.knob("threads", 1)
MAX_POLL_MS = probe.knob("max_poll_ms", 1000)

broker = RedisBroker(url=probe.URL)
dramatiq.set_broker(broker)
if probe.HANDLER == "async":
    broker.add_middleware(AsyncIO())


def sync_noop(data: str) -> None:
    probe.hit(data)


async def async_noop(data: str) -> None:
    probe.hit(data)


noop = dramatiq.actor(async_noop if probe.HANDLER == "async" else sync_noop, actor_name="noop")


def enqueue(data: str) -> None:
    noop.send(data)


def work() -> None:
    broker.emit_after("process_boot")
    dramatiq.Worker(broker, worker_threads=THREADS, worker_timeout=MAX_POLL_MS).start()
    threading.Event().wait()
