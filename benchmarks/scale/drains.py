"""Draining a queue: behind tasks that cannot run, and spread over many handlers or queues."""

import itertools
import statistics
import time
from collections.abc import Callable

from benchmarks.scale.site import Site, site

DRAIN = 40_000
ROUNDS = 3
SPREAD_DRAIN = 5000
# Small batches expose what a round pays for its handlers and queues; full ones, what a task pays.
SPREAD_SLOTS = (4, 256)


def drain_rate(at: Site) -> float:
    """Tasks a second from a queue that is filled while paused."""
    done = at.app.counts()["completed"]
    at.run("pause", "default")
    at.fill(DRAIN)
    at.run("resume", "default")
    started, began = at.app.counts()["completed"], time.perf_counter()
    at.await_count("completed", done + DRAIN)
    return (done + DRAIN - started) / (time.perf_counter() - began)


def _behind(block: Callable[[Site], None]) -> str:
    with site() as clear, site() as crowded:
        crowded.app.breaker("llm").open("1h")
        block(crowded)
        with clear.worker(), crowded.worker():
            ratios = [drain_rate(crowded) / drain_rate(clear) for _ in range(ROUNDS)]
    spread = f"[{min(ratios):.0%}-{max(ratios):.0%}]"
    return f"{statistics.median(ratios):.0%} of the usual rate {spread}"


def behind_gates(size: int) -> str:
    return _behind(lambda at: at.fill(size, delay="1h"))


def behind_a_breaker(size: int) -> str:
    return _behind(lambda at: at.fill(size, needs="llm"))


def behind_resource_names(size: int) -> str:
    def block(at: Site) -> None:
        at.enqueue(at.handler(needs=["llm", f"repo:{n}"]).prepare() for n in range(size))

    return _behind(block)


def _drain_us(slots: int, handlers: int = 1, queues: int = 1) -> float:
    """Redis CPU a task, when tasks rotate among so many handlers and queues."""
    with site() as at:
        at.environment["BENCH_HANDLERS"] = str(handlers)
        flags = [f"--concurrency={slots}", *(f"--queue=queue-{n}" for n in range(queues))]
        kinds = itertools.cycle(
            at.handler(f"project.tasks.handler_{handler}", f"queue-{queue}")
            for handler, queue in itertools.product(range(handlers), range(queues))
        )
        at.burst(*flags)  # Loads the Lua.
        with at.meter.measure() as start_up:
            at.burst(*flags)
        at.enqueue(next(kinds).prepare() for _ in range(SPREAD_DRAIN))
        with at.meter.measure() as drain:
            at.burst(*flags)
        at.expect_count("completed", SPREAD_DRAIN)
    return (drain.cpu - start_up.cpu) / SPREAD_DRAIN * 1e6


def _beside_one(**many: int) -> str:
    figures = []
    for slots in SPREAD_SLOTS:
        pairs = [(_drain_us(slots, **many), _drain_us(slots)) for _ in range(ROUNDS)]
        us, ratios = statistics.median(a for a, _ in pairs), [a / b for a, b in pairs]
        times = f"{statistics.median(ratios):.1f} [{min(ratios):.1f}-{max(ratios):.1f}]"
        figures.append(f"{slots} slots: {us:,.0f} µs of Redis a task, {times} times that with one")
    return "; ".join(figures)


def busy_handlers(size: int) -> str:
    return _beside_one(handlers=size)


def busy_queues(size: int) -> str:
    return _beside_one(queues=size)
