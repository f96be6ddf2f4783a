"""One `rtq serve` holds many open streams on a fixed number of Redis connections.

Each stream follows a task of its own, which emits a timestamp every second. With ten times the
streams, the server may have no more connections, and may use 1.5 times the CPU for each entry.
"""

import argparse
import asyncio
import json
import os
import resource
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

import rtq
import rtq.http
from benchmarks.processes import worker_cpu, worker_mib
from benchmarks.server import free_port, redis_server

MAX_RATIO = 1.5

app = rtq.App()


@app.task(mode="async")
async def speak(offset: float, count: int) -> None:
    await asyncio.sleep(offset)
    for number in range(count):
        await asyncio.sleep(1)
        rtq.current().emit([number, time.time()])


class Figures(NamedTuple):
    connections: int
    mib: float
    cpu_per_entry: float
    delays: list[float]


@contextmanager
def running(*arguments: str) -> Iterator[int]:
    with subprocess.Popen([sys.executable, "-m", "rtq", *arguments, "--log-level=error"]) as child:
        try:
            yield child.pid
        finally:
            child.terminate()


async def connect(port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    async with asyncio.timeout(60):
        while True:
            try:
                return await asyncio.open_connection("127.0.0.1", port)
            except ConnectionRefusedError:  # The server is still starting.
                await asyncio.sleep(0.5)


async def follow(port: int, task: rtq.Task[None], count: int, opened: list[str]) -> list[float]:
    """Returns how long each entry took from the handler to here."""
    path = f"/v1/tasks/{task.id}/stream?token={await rtq.http.atoken(task=task)}"
    reader, writer = await connect(port)
    writer.write(f"GET {path} HTTP/1.1\r\nHost: rtq\r\nConnection: close\r\n\r\n".encode())
    assert b" 200 " in await reader.readline()
    opened.append(task.id)
    numbers, delays = [], []
    async for line in reader:
        if line.startswith(b"data: ") and (entry := json.loads(line[6:]))["kind"] == "emit":
            numbers.append(entry["value"][0])
            delays.append(time.time() - entry["value"][1])
    writer.close()
    assert numbers == [*range(count)], "an entry was lost or doubled"
    return delays


async def measure(url: str, streams: int, count: int) -> Figures:
    port, opened, redis_port = free_port(), list[str](), int(url.split(":")[2].split("/")[0])
    calls = [speak.prepare(n / streams, count) for n in range(streams)]
    tasks = await rtq.App(url).aenqueue_many(calls)
    worker = ["worker", "benchmarks.http_streams:app", f"--concurrency={streams}"]
    with running("serve", "--url", url, "--listen", f"127.0.0.1:{port}") as pid:
        readers = asyncio.gather(*(follow(port, task, count, opened) for task in tasks))
        while len(opened) < streams and not readers.done():
            await asyncio.sleep(0.1)
        cpu, connections = worker_cpu(pid), 0
        with running(*worker, "--url", url):
            while not (await asyncio.wait([readers], timeout=1))[0]:
                held = psutil.Process(pid).net_connections()
                connections = max(connections, sum(redis_port in each.raddr for each in held))
        delays = [delay for each in readers.result() for delay in each]
        return Figures(connections, worker_mib(pid), (worker_cpu(pid) - cpu) / len(delays), delays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=20)
    options = parser.parse_args()
    os.environ["RTQ_API_KEY"] = secrets.token_hex(32)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    found = []
    print("streams  connections    MiB  CPU per entry  median delay  99th percentile")
    for streams in (options.streams // 10, options.streams):
        with tempfile.TemporaryDirectory() as folder, redis_server(Path(folder)) as url:
            found.append(figures := asyncio.run(measure(url, streams, options.seconds)))
        centiles = statistics.quantiles(figures.delays, n=100)
        print(
            f"{streams:7,} {figures.connections:12} {figures.mib:6.0f} "
            f"{figures.cpu_per_entry * 1000:11.2f} ms {centiles[49] * 1000:10.0f} ms "
            f"{centiles[98] * 1000:13.0f} ms"
        )
    few, many = found
    if many.connections > few.connections or many.cpu_per_entry > MAX_RATIO * few.cpu_per_entry:
        sys.exit("more streams need more connections, or more CPU for each entry")


if __name__ == "__main__":
    main()
