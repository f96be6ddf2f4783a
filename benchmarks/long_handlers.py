"""Long handlers cost what their work does. Linux only.

Each case runs at two sizes, one twice the other. The larger may take at most 2.5 times the
smaller's commands, bytes and CPU. Then one more turn is timed, after 400 turns of 20 KB.
"""

import statistics
import sys
import time
from collections.abc import Callable

import redis

import rtq
from benchmarks.processes import worker_cpu
from benchmarks.scale.site import PATIENCE_SECONDS, Site, site, wait_until

MAX_RATIO, MAX_TURN_SECONDS = 2.5, 0.2
TURN_BYTES = 20_000
TIMED_TURNS = 9


def sleeps(at: Site, turns: int) -> None:
    at.handler("chat").enqueue(turns, 100, True, 0.02).result(PATIENCE_SECONDS)


def single_endings(at: Site, width: int) -> None:
    at.handler("gather_results").enqueue(width, 0.02).result(PATIENCE_SECONDS)


def chat(has_keys: bool) -> Callable[[Site, int], None]:
    def run(at: Site, turns: int) -> None:
        task = at.handler("chat").enqueue(turns, TURN_BYTES, has_keys)
        for entry in task.stream():
            if entry.kind == "emit":
                task.send("next")

    return run


CASES = {
    "A step and a sleep of 20 ms in each turn": (sleeps, 500),
    "`gather` of results that end 20 ms apart": (single_endings, 200),
    "A chat of 20 KB a turn, with keys": (chat(has_keys=True), 200),
    "The same, without keys": (chat(has_keys=False), 200),
}


def cost_of(run: Callable[[Site, int], None], size: int) -> list[float]:
    """Redis's commands and bytes, and the CPU seconds of Redis and of the worker."""
    with site() as at, at.worker() as pid, redis.Redis.from_url(at.url) as server:

        def reading() -> list[float]:
            info = server.info()
            traffic = info["total_net_input_bytes"] + info["total_net_output_bytes"]
            cpu = info["used_cpu_sys"] + info["used_cpu_user"]
            return [info["total_commands_processed"], traffic, cpu, worker_cpu(pid)]

        before = reading()
        run(at, size)
        return [after - first for after, first in zip(reading(), before, strict=True)]


def one_more_turn(has_keys: bool, *, is_cold: bool) -> float:
    """From a signal until the next reply, for a task that has suspended.

    `is_cold`: the runner is new, so it must read the whole past from Redis.
    """
    with site() as at:
        task = at.handler("chat").enqueue(400 + TIMED_TURNS + 1, TURN_BYTES, has_keys)
        for _ in range(399):
            task.send("next")
        flags, took = ["--max-tasks", 2] * is_cold, []
        with at.worker(*flags):
            for _ in range(TIMED_TURNS):
                wait_until(lambda: task.info().state == "pending", "the suspension")
                if is_cold:
                    _warm_up_a_new_runner(at)
                took.append(_time_a_turn(task))
        return statistics.median(took)


def _warm_up_a_new_runner(at: Site) -> None:
    """A runner leaves after two tasks. This one is a runner's first, and the turn its second."""
    at.handler().enqueue().result(PATIENCE_SECONDS)


def _time_a_turn(task: rtq.Task) -> float:
    stored = len(task.info().attempts)
    entries = task.stream()
    next(each for each in entries if each.attempt == stored)
    began = time.perf_counter()
    task.send("next")
    next(each for each in entries if each.kind == "emit" and each.attempt > stored)
    return time.perf_counter() - began


def main() -> int:
    is_met = True
    print("| Case | Sizes | Commands | Bytes | Redis's CPU | Worker's CPU |")
    print("|---|---|---|---|---|---|")
    for title, (run, size) in CASES.items():
        small, large = cost_of(run, size), cost_of(run, 2 * size)
        ratios = [b / a for a, b in zip(small, large, strict=True)]
        is_met &= max(ratios) <= MAX_RATIO
        cells = " | ".join(f"{ratio:.2f}x" for ratio in ratios)
        print(f"| {title} | {size:,}; {2 * size:,} | {cells} |", flush=True)
    print("\n| One more turn after 400 | On the same runner | On a new runner |\n|---|---|---|")
    for has_keys in (True, False):
        seconds = [one_more_turn(has_keys, is_cold=is_cold) for is_cold in (False, True)]
        is_met &= max(seconds) < MAX_TURN_SECONDS
        cells = " | ".join(f"{each * 1000:.0f} ms" for each in seconds)
        print(f"| {'With' if has_keys else 'Without'} keys | {cells} |", flush=True)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
