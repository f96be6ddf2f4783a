"""`rtq check` takes the same time for each waiting run, and its memory does not grow with them.

Each run has ten stored steps, and waits for a signal. Four times the runs may cost at most
1.25 times the CPU for each, and 1.25 times the memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rtq
from benchmarks.server import redis_server

MAX_RATIO, STEPS = 1.25, 10

app = rtq.App()


@app.task
async def agent(n: int) -> None:
    ctx = rtq.current()
    for turn in range(STEPS):
        await ctx.astep("model", lambda n, turn: "x" * 500, n, turn)
    await ctx.areceive("go")


def rtq_command(url: str, command: str, *flags: str) -> list[str]:
    return [sys.executable, "-m", "rtq", command, "benchmarks.check:app", "--url", url, *flags]


def measure(url: str, runs: int) -> tuple[float, float]:
    """Returns the CPU for each run, with the runners', and the peak memory of any process."""
    began = time.monotonic()
    with subprocess.Popen(rtq_command(url, "check", "--json"), stdout=subprocess.PIPE) as check:
        assert check.stdout
        found = json.load(check.stdout)
        *_, usage = os.wait4(check.pid, 0)
    assert (found["checked"], found["in_part"], found["problems"]) == (runs, 0, []), found
    seconds, cpu = time.monotonic() - began, usage.ru_utime + usage.ru_stime
    print(f"{runs:,} runs: {seconds:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB")
    return cpu / runs, usage.ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    runs = parser.parse_args().runs
    figures, stored = [], 0
    with tempfile.TemporaryDirectory() as folder, redis_server(Path(folder)) as url:
        producer = rtq.App(url)
        for size in (runs // 4, runs):
            producer.enqueue_many([agent.prepare(n) for n in range(stored, size)])
            worker = rtq_command(url, "worker", "--burst", "-c", "200", "--log-level", "error")
            subprocess.run(worker, check=True)
            figures.append(measure(url, stored := size))
    ratios = [large / small for small, large in zip(*figures, strict=True)]
    print(
        "With four times the runs: {:.2f} times the CPU for each, {:.2f} the memory".format(*ratios)
    )
    sys.exit(max(ratios) > MAX_RATIO)


if __name__ == "__main__":
    main()
