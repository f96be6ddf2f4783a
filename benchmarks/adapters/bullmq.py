"""BullMQ: locks and stalled-job recovery; finished jobs are removed, events are kept."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bullmq import Job, Queue, Worker
from redis.asyncio import Redis

from benchmarks import probe

PACKAGES = ("bullmq", "redis", "hiredis")
HANDLERS = ("async",)
TASKS = probe.knob("tasks", 4000)
CONCURRENCY = probe.knob("concurrency", 32)
POOLED = probe.knob("pooled", 1)  # given a URL, the worker shares a single connection
OPTIONS = {"removeOnComplete": True}
probe.knob("uvloop", 0)

queue: Queue


async def noop(job: Job, token: str) -> None:
    probe.hit(job.data)


@asynccontextmanager
async def connect() -> AsyncIterator[None]:
    global queue
    queue = Queue("bench", {"connection": probe.URL})
    yield
    await queue.close()


async def enqueue(data: str) -> None:
    await queue.add("noop", data, dict(OPTIONS))


async def enqueue_many(batch: list[str]) -> None:
    await queue.addBulk([{"name": "noop", "data": data, "opts": dict(OPTIONS)} for data in batch])


async def serve() -> None:
    # The default socket timeout would race the worker's five-second blocking wait.
    pooled = Redis.from_url(probe.URL, decode_responses=True, socket_timeout=None)
    connection = pooled if POOLED else probe.URL
    options = {"connection": connection, "concurrency": CONCURRENCY, "autorun": False}
    await Worker("bench", noop, options).run()


def work() -> None:
    probe.run(serve())
