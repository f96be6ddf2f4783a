"""One round of one adapter: `python -m benchmarks.trial NAME PHASES`, as peers.py starts it.

An adapter is a module in `adapters/` with:

    PACKAGES              distributions whose versions are reported
    HANDLERS              "async" and/or "sync"; the first gets every measurement,
                          the second only a drain (`probe.HANDLER` says which is wanted)
    TASKS                 size of the drain; aim for about two seconds
    enqueue(data)         plain or async function
    enqueue_many(batch)   optional; plain or async function
    connect()             optional; async context manager around the producer
    work()                run one worker until killed; its handler calls `probe.hit(data)`
"""

import asyncio
import contextlib
import importlib
import importlib.metadata
import inspect
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import redis

from benchmarks import probe
from benchmarks.processes import worker_cpu
from benchmarks.server import Reading

BATCH = 500
ENQUEUE_SECONDS = 1.0
IDLE_SECONDS = 10.0
LATENCY_SAMPLES = 200
LATENCY_SECONDS = 4.0
TASK_TIMEOUT = 30.0

KEY_BYTES = (
    "local n = 0 for _, key in ipairs(redis.call('KEYS', '*')) do "
    "n = n + redis.call('MEMORY', 'USAGE', key, 'SAMPLES', 0) end return tostring(n)"
)

Metrics = dict[str, float]


async def send(function: Callable[[Any], Any], argument: Any) -> None:
    result = function(argument)
    if inspect.iscoroutine(result):
        await result


class Trial:
    """One round of one adapter. Runs in the peer's virtualenv, as the producer."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.adapter = importlib.import_module(f"benchmarks.adapters.{name}")
        self.server = redis.Redis.from_url(probe.URL, protocol=2)
        self.worker: subprocess.Popen[bytes] | None = None
        self.sent = 0
        self.metrics: Metrics = {}

    async def measure(self, phases: list[str]) -> None:
        async with getattr(self.adapter, "connect", contextlib.nullcontext)():
            if "enqueue" in phases:
                await self.time_enqueue("enqueue", self.put_one)
                if hasattr(self.adapter, "enqueue_many"):
                    await self.time_enqueue("bulk", self.put_batch)
            if "drain" in phases:
                await self.time_drain()
            if "idle" in phases:
                await self.time_idle()
        wrong = self.sent - bytes(probe.runs[: self.sent]).count(1)
        if wrong:
            raise RuntimeError(f"{wrong} of {self.sent} tasks did not run exactly once")

    async def put_one(self) -> None:
        await send(self.adapter.enqueue, probe.payload(self.sent))
        self.sent += 1

    async def put_batch(self, size: int = BATCH) -> None:
        batch = [probe.payload(self.sent + i) for i in range(size)]
        await send(self.adapter.enqueue_many, batch)
        self.sent += size

    def start_worker(self) -> None:
        if self.worker is None:
            command = [sys.executable, "-m", "benchmarks.trial", self.name, "work"]
            self.worker = subprocess.Popen(command, stdout=sys.stderr)

    async def wait_for(self, count: int, interval: float) -> int:
        """Wait until `count` tasks have started and return how many have."""
        deadline = time.monotonic() + TASK_TIMEOUT
        while (done := self.sent - bytes(probe.runs[: self.sent]).count(0)) < count:
            if time.monotonic() > deadline or (self.worker and self.worker.poll() is not None):
                raise RuntimeError(f"only {done} of {self.sent} tasks ran")
            await asyncio.sleep(interval)
        return done

    async def time_enqueue(self, label: str, put: Callable[[], Any]) -> None:
        """Enqueue with no worker running, then throw the tasks away."""
        await put()  # Connects and loads scripts.
        self.server.info()  # A command's first use takes memory in the server.
        first, cpu, before = self.sent, time.process_time(), Reading.take(self.server)
        while time.perf_counter() < before.clock + ENQUEUE_SECONDS:
            await put()
        after, cpu = Reading.take(self.server), time.process_time() - cpu
        count = self.sent - first
        self.metrics[f"{label}_per_s"] = count / (after.clock - before.clock)
        self.metrics[f"{label}_client_us"] = cpu / count * 1e6
        self.metrics[f"{label}_redis_us"] = (after.cpu - before.cpu) / count * 1e6
        self.metrics.setdefault("queued_bytes", (after.memory - before.memory) / count)
        self.server.flushall()
        self.sent = 0

    async def time_drain(self) -> None:
        """Time the middle 80% of a prefilled queue, which leaves out start-up."""
        total = self.adapter.TASKS
        while self.sent < total:
            if self.sent >= 50 and hasattr(self.adapter, "enqueue_many"):
                await self.put_batch(min(BATCH, total - self.sent))
            else:
                await self.put_one()
        self.start_worker()
        first = await self.wait_for(total // 10, 0.01)
        before, cpu = Reading.take(self.server), worker_cpu(self.worker.pid)
        count = await self.wait_for(total * 9 // 10, 0.01) - first
        after, cpu = Reading.take(self.server), worker_cpu(self.worker.pid) - cpu
        await self.wait_for(total, 0.01)
        if count < total // 2 or first + count == total:
            raise RuntimeError("the drain was too short to time: raise the adapter's TASKS")
        await asyncio.sleep(0.3)  # lets the last acknowledgements land
        self.metrics.update(
            drain_per_s=count / (after.clock - before.clock),
            drain_worker_us=cpu / count * 1e6,
            drain_redis_us=(after.cpu - before.cpu) / count * 1e6,
            drain_commands=(after.commands - before.commands) / count,
            left_bytes=int(self.server.eval(KEY_BYTES, 0)) / total,
        )

    async def latency_ms(self) -> float:
        index, begun = self.sent, time.monotonic_ns()
        await self.put_one()
        await asyncio.sleep(0.005)  # stays off the CPU while the worker reacts
        await self.wait_for(self.sent, 0.005)
        return float(probe.started_ns[index] - begun) / 1e6

    async def time_idle(self) -> None:
        """Send single tasks 5-25 ms apart, then leave the worker alone."""
        self.start_worker()
        await self.latency_ms()
        samples: list[float] = []
        deadline = time.monotonic() + LATENCY_SECONDS
        while len(samples) < LATENCY_SAMPLES and time.monotonic() < deadline:
            await asyncio.sleep(random.uniform(0, 0.02))
            samples.append(await self.latency_ms())
        time.sleep(1)  # blocking, so that the producer's own background tasks stay silent
        before = Reading.take(self.server)
        time.sleep(IDLE_SECONDS)
        after = Reading.take(self.server)
        self.metrics.update(
            latency_samples=len(samples),
            latency_p50_ms=statistics.median(samples),
            latency_p99_ms=statistics.quantiles(samples, n=100, method="inclusive")[98],
            latency_cold_ms=await self.latency_ms(),
            idle_commands_per_s=(after.commands - before.commands - 1) / IDLE_SECONDS,
        )


def trial_main(name: str, phases: str) -> None:
    trial = Trial(name)
    unknown = json.loads(os.environ["BENCH_KNOBS"]).keys() - probe.KNOBS.keys()
    if unknown:
        raise SystemExit(f"{name} has no knob named {', '.join(unknown)}")
    probe.run(trial.measure(phases.split(",")))
    report = {
        "handlers": trial.adapter.HANDLERS,
        "knobs": probe.KNOBS,
        "versions": {p: importlib.metadata.version(p) for p in trial.adapter.PACKAGES},
        "metrics": trial.metrics,
    }
    print(json.dumps(report))


if __name__ == "__main__":
    if sys.argv[2] == "work":
        importlib.import_module(f"benchmarks.adapters.{sys.argv[1]}").work()
    else:
        trial_main(*sys.argv[1:])
