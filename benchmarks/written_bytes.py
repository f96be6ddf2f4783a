"""How many bytes Redis writes to its append-only file for each byte that a task stores.

Replicas are sent the same bytes. Each kind of value is measured at two sizes, and may cost at most
ten bytes a byte. Emitted values and output are each followed by a step, so that the worker cannot
merge them. The cost of that step, and of an empty task, is subtracted.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import redis

import rtq
from benchmarks.server import redis_server

MAX_RATIO = 10
PATIENCE_SECONDS = 600
COUNTS = {200: 2000, 100_000: 100}
"""How many values of each size. Both pass the limit of output, and the larger that of a stream."""
TOKEN_BYTES = 4
KINDS = ("arguments", "results", "steps", "checkpoints", "signals", "emitted values", "output")

app = rtq.App()


def value(number: int, size: int) -> str:
    """Each differs from the last, since a checkpoint that has not changed is not written."""
    return str(number).rjust(size, "x")[:size]


@app.task(name="one")
def one(argument: str, result_size: int) -> str:
    return value(0, result_size)


@app.task(name="many")
def many(kind: str, size: int, count: int) -> None:
    ctx = rtq.current()
    for number in range(count):
        if kind == "checkpoints":
            ctx.checkpoint(value(number, size))
        elif kind == "signals":
            ctx.receive("next")
        else:
            if size and kind == "emitted values":
                ctx.emit(value(number, size))
            elif size and kind == "output":
                print(value(number, size - 1))
            ctx.step("turn", value, number, size if kind == "steps" else 0)


class Meter:
    """Runs tasks on a worker, and reads how much the server has written for them."""

    def __init__(self, url: str) -> None:
        self._app = rtq.App(url)
        self._server = redis.Redis.from_url(url)
        self._server.config_set("auto-aof-rewrite-percentage", 0)
        self.written("arguments", 0, 1)  # The worker joins, and the Lua is loaded.

    def written(self, kind: str, size: int, count: int) -> int:
        before = self._server.info("persistence")["aof_current_size"]
        self._run(kind, size, count)
        return self._server.info("persistence")["aof_current_size"] - before

    def ratio(self, kind: str, size: int, count: int) -> float:
        if kind in ("arguments", "results"):
            count = min(count, 100)
        is_whole_cost = kind in ("steps", "checkpoints", "signals")
        baseline = self.written(kind, 0, 0 if is_whole_cost else count)
        return (self.written(kind, size, count) - baseline) / (size * count)

    def _run(self, kind: str, size: int, count: int) -> None:
        if kind in ("arguments", "results"):
            handler = self._app.handler("one").using(queue="default")
            for number in range(count):
                args = (value(number, size), 0) if kind == "arguments" else ("", size)
                handler.enqueue(*args).result(PATIENCE_SECONDS)
            return
        task = self._app.handler("many").using(queue="default").enqueue(kind, size, count)
        for number in range(count if kind == "signals" else 0):
            task.send("next", value(number, size))
        task.result(PATIENCE_SECONDS)


@contextlib.contextmanager
def meter() -> Iterator[Meter]:
    with tempfile.TemporaryDirectory() as folder, redis_server(Path(folder), (), "no") as url:
        command = [sys.executable, "-m", "rtq", "worker", "benchmarks.written_bytes:app"]
        env, quiet = os.environ | {"RTQ_URL": url}, subprocess.DEVNULL
        with subprocess.Popen(command, env=env, stdout=quiet, stderr=quiet) as worker:
            try:
                yield Meter(url)
            finally:
                worker.terminate()


def main() -> int:
    is_met = True
    print(f"| Bytes written for a byte of | {' | '.join(f'{size:,} B' for size in COUNTS)} |")
    print("|---|---|---|")
    with meter() as at:
        for kind in KINDS:
            ratios = [at.ratio(kind, size, count) for size, count in COUNTS.items()]
            is_met &= max(ratios) <= MAX_RATIO
            print(f"| {kind} | {' | '.join(f'{each:.1f}' for each in ratios)} |", flush=True)
        each_token = at.ratio("emitted values", TOKEN_BYTES, 2000) * TOKEN_BYTES
        print(f"\nA token of {TOKEN_BYTES} bytes, written alone: {each_token:.0f} bytes")
        written = at.written("output", 200, 4000)
        print(f"4,000 steps that each print 200 bytes, in all: {written / 1e6:.1f} MB")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
