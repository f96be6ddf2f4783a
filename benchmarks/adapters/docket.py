"""Docket (pydocket): streams with redelivery; finished state is not kept (execution_ttl=0)."""

from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import Any

from docket import Docket, Worker

from benchmarks import probe

PACKAGES = ("pydocket", "redis", "hiredis")
HANDLERS = ("async",)
TASKS = probe.knob("tasks", 2500)
CONCURRENCY = probe.knob("concurrency", 50)
probe.knob("uvloop", 0)

docket = Docket(name="bench", url=probe.URL, execution_ttl=timedelta(0))


async def noop(data: str) -> None:
    probe.hit(data)


def connect() -> AbstractAsyncContextManager[Any]:
    return docket


async def enqueue(data: str) -> None:
    await docket.add(noop)(data)


async def enqueue_many(batch: list[str]) -> None:
    await docket.add_many([docket.call(noop)(data) for data in batch])


async def serve() -> None:
    async with docket:
        docket.register(noop)
        async with Worker(docket, concurrency=CONCURRENCY) as worker:
            await worker.run_forever()


def work() -> None:
    probe.run(serve())
