"""How rtq's costs grow, each at two sizes a factor of ten apart: `python -m benchmarks.scale`."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import redis

import rtq
from benchmarks.processes import worker_mib
from benchmarks.server import redis_server

DRAIN = 40_000
ROUNDS = 5


class Site:
    """A fresh server."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.app = rtq.App(url, namespace="default")
        self.server = redis.Redis.from_url(url, protocol=2)
        self.server.config_set("slowlog-log-slower-than", 1000)
        self.server.config_set("slowlog-max-len", 100_000)

    def handler(self, name: str = "noop", **options) -> rtq.Handler:
        return self.app.handler(name).using(queue="default", **options)

    def fill(self, count: int, **options) -> None:
        noop = self.handler(**options)
        for done in range(0, count, 10_000):
            self.app.enqueue_many([noop.prepare() for _ in range(min(10_000, count - done))])

    def rtq(self, *args: object) -> list[str]:
        target = ["--url", self.url, "--namespace", "default"]
        return [sys.executable, "-m", "rtq", *map(str, args), *target]

    @contextlib.contextmanager
    def worker(self, *flags: object) -> Iterator[int]:
        flags = ("--concurrency", 256, "--grace", 0, "--log-level", "error", *flags)
        with subprocess.Popen(self.rtq("worker", "benchmarks.scale_app:app", *flags)) as process:
            try:
                self.handler().enqueue().result(60)
                yield process.pid
            finally:
                process.terminate()

    def await_count(self, state: str, count: int) -> None:
        while self.app.counts()[state] < count:
            time.sleep(0.02)

    def script_times(self) -> str:
        times = [entry["duration"] / 1000 for entry in self.server.slowlog_get(100_000)]
        calls = self.server.info("commandstats")["cmdstat_evalsha"]["calls"]
        slow = sum(ms > 20 for ms in times)
        return f"longest script {max(times, default=1):.1f} ms, {slow} of {calls:,} over 20 ms"


@contextlib.contextmanager
def site() -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder, redis_server(Path(folder)) as url:
        yield Site(url)


def drain_rate(at: Site) -> float:
    """Tasks a second from a queue that is filled while paused."""
    done = at.app.counts()["completed"]
    subprocess.run(at.rtq("pause", "default"), check=True, capture_output=True)
    at.fill(DRAIN)
    subprocess.run(at.rtq("resume", "default"), check=True, capture_output=True)
    started, began = at.app.counts()["completed"], time.perf_counter()
    at.await_count("completed", done + DRAIN)
    return (done + DRAIN - started) / (time.perf_counter() - began)


def behind(block: Callable[[Site, int], None]) -> Callable[[int], str]:
    def measure(size: int) -> str:
        with site() as clear, site() as crowded:
            crowded.app.breaker("llm").open("1h")
            block(crowded, size)
            with clear.worker(), crowded.worker():
                ratios = [drain_rate(crowded) / drain_rate(clear) for _ in range(ROUNDS)]
        spread = f"[{min(ratios):.0%}-{max(ratios):.0%}]"
        return f"{statistics.median(ratios):.0%} of the usual rate {spread}"

    return measure


def distinct_names(at: Site, size: int) -> None:
    at.app.enqueue_many([at.handler(needs=["llm", f"repo:{n}"]).prepare() for n in range(size)])


def graph(build: Callable[[Site, int], int]) -> Callable[[int], str]:
    def measure(size: int) -> str:
        with site() as at, at.worker():
            began = time.perf_counter()
            at.await_count("completed", 1 + build(at, size))
            seconds = time.perf_counter() - began
            return f"{seconds:.2f} s, {seconds / size * 1e6:.0f} µs a task; {at.script_times()}"

    return measure


def followups(at: Site, size: int) -> int:
    at.handler("fan_out", max_followups=size).enqueue(size)
    return size + 1


def children(at: Site, size: int) -> int:
    parent = at.handler(approval=True).enqueue()
    at.fill(size, after=parent)
    parent.approve()
    return size + 1


def chain(at: Site, size: int) -> int:
    calls = [at.handler().prepare()]
    for _ in range(size - 1):
        calls.append(at.handler(after=calls[-1]).prepare())
    return len(at.app.enqueue_many(calls))


def join(at: Site, size: int) -> int:
    first = at.handler(approval=True).prepare()
    parent = at.handler(after=first)
    parents = [parent.prepare() for _ in range(size)]
    tasks = at.app.enqueue_many([first, *parents, at.handler(after=parents).prepare()])
    tasks[0].approve()
    return len(tasks)


def sleepers(name: str) -> Callable[[int], str]:
    def measure(size: int) -> str:
        with site() as at, at.worker("--concurrency", size, "--heartbeat-ttl", 3) as pid:
            idle, sleeper = worker_mib(pid), at.handler(name)
            at.app.enqueue_many([sleeper.prepare(600) for _ in range(size)])
            at.await_count("in_progress", size)
            time.sleep(10)
            reaped = sum(info.failures for info in at.app.list())
            busy = worker_mib(pid)
        each = f"{(busy - idle) / size * 1024:,.0f} KiB a slot"
        memory = f"{idle:.0f} MiB idle, {busy:.0f} MiB full, {each}"
        return f"{reaped} reaped in 10 s at a TTL of 3 s; {memory}"

    return measure


def reports(size: int) -> str:
    def median_ms(read: Callable[[], object]) -> float:
        times = []
        for _ in range(25):
            began = time.perf_counter()
            read()
            times.append(time.perf_counter() - began)
        return statistics.median(times) * 1000

    with site() as at:
        at.fill(size // 2)
        at.fill(size // 2, delay="1h")
        collector = at.app.collector()
        scrape = median_ms(lambda: list(collector.collect()))
        page = median_ms(lambda: next(at.app.list(state="pending")))
        return f"a scrape (and status) {scrape:.1f} ms, a page of list {page:.1f} ms"


CASES: dict[str, tuple[Callable[[int], str], tuple[int, int]]] = {
    "behind gated tasks": (behind(lambda at, n: at.fill(n, delay="1h")), (100_000, 1_000_000)),
    "behind an open breaker": (behind(lambda at, n: at.fill(n, needs="llm")), (100_000, 1_000_000)),
    "behind resource names": (behind(distinct_names), (1000, 10_000)),
    "fan-out of follow-ups": (graph(followups), (10_000, 100_000)),
    "fan-out of children": (graph(children), (10_000, 100_000)),
    "chain": (graph(chain), (1000, 10_000)),
    "join": (graph(join), (1000, 10_000)),
    "sleeping async tasks": (sleepers("sleeper"), (500, 5000)),
    "sleeping process slots": (sleepers("sleeper_in_process"), (4, 40)),
    "reports": (reports, (1000, 1_000_000)),
}

if __name__ == "__main__":
    print("| Case | Size | Result |\n|---|---|---|")
    for title, (measure, sizes) in CASES.items():
        if any(word in title for word in sys.argv[1:] or [""]):
            for size in sizes:
                print(f"| {title} | {size:,} | {measure(size)} |", flush=True)
