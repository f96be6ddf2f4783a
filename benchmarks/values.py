"""What large values cost in Redis's memory and in a runner's. Blobs go to a folder.

python -m benchmarks.values [--steps 300] [--megabytes 200] [--keys 1000000] [--encrypt]
"""

import argparse
import base64
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import redis

import rtq
from benchmarks.server import Reading, redis_server
from rtq._store import blob_sweep, stored

STEP_BYTES = 200_000
MAX_SHARE_IN_REDIS, MAX_COPIES = 0.01, 3
MEMORY_CAP = 512 * 2**20
PATIENCE_SECONDS = 600
USES = (
    ("argument", "bytes", "as argument and result"),
    ("step", "bytes", "as step and result"),
    ("step", "text", "as step and result"),
    ("undo", "bytes", "as a step with an undo"),
    ("pass", "text", "given to a step and a spawn"),
)

_FILLED_AT_ONCE = 5000
_FILL = """
local record = {}
for at = 1, 24 do
  record[at] = string.format("%014d", at)
end
for id = tonumber(ARGV[2]), tonumber(ARGV[3]) do
  redis.call("HSET", ARGV[1] .. "task:" .. id, unpack(record))
  redis.call("SET", ARGV[1] .. "payload:" .. id, string.rep("x", 200))
end
"""

app = rtq.App()


def peak_bytes() -> int:
    """The most that this process has held. Unlike getrusage, it leaves out what its parent did."""
    found = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(found[1] if found else 0)


def make(size: int, kind: str) -> bytes | str:
    return os.urandom(size) if kind == "bytes" else "x" * size


@app.task(name="agent")
def agent(steps: int) -> None:
    for number in range(steps):
        rtq.current().step("tool", os.urandom, STEP_BYTES, key=number)


@app.task(name="argument")
def argument(value: bytes | str) -> bytes | str:
    """Takes a large value, and returns it."""
    return value


@app.task(name="step")
def step(size: int, kind: str) -> bytes | str:
    """Stores a large value, replays it, and returns it."""
    value = rtq.current().step("make", make, size, kind)
    rtq.current().sleep("10ms")
    return value


@app.task(name="discard")
def discard(value: bytes | str) -> None: ...


@app.task(name="undo")
def undo(size: int, kind: str) -> None:
    rtq.current().step("make", make, size, kind, undo=discard)


@app.task(name="pass")
def pass_on(size: int, kind: str) -> None:
    """Gives a large value to a step and to a subtask."""
    value = make(size, kind)
    rtq.current().step("measure", len, value)
    rtq.current().spawn(discard.prepare(value))


@app.task(name="peak")
def peak() -> int:
    return peak_bytes()


@contextmanager
def worker(url: str) -> Iterator[rtq.App]:
    """It has one runner, so `peak` measures the process that ran the tasks before it."""
    command = [sys.executable, "-m", "rtq", "worker", "benchmarks.values:app", "--url", url]
    with subprocess.Popen([*command, "--concurrency", "1", "--log-level", "error"]) as process:
        try:
            yield rtq.App(url)
        finally:
            process.terminate()


def run(client: rtq.App, name: str, *args: object) -> object:
    return client.handler(name).using(queue="default").enqueue(*args).result(PATIENCE_SECONDS)


def share_in_redis(url: str, steps: int) -> float:
    server = redis.Redis.from_url(url)
    with worker(url) as client:
        run(client, "agent", steps)
    used = sum(server.memory_usage(key, samples=0) or 0 for key in server.scan_iter())
    return used / (steps * STEP_BYTES)


def copies_in_runner(url: str, size: int, name: str, kind: str) -> float:
    """The runner's whole peak, which includes Python and the libraries."""
    with worker(url) as client:
        run(client, name, *([make(size, kind)] if name == "argument" else [size, kind]))
        return int(str(run(client, "peak"))) / size


def sweep_cost(url: str, keys: int) -> str:
    """Half of the keys are tasks' records, and half are their arguments."""
    server, client = redis.Redis.from_url(url), rtq.App(url)
    link = client._client.link
    for first in range(0, keys // 2, _FILLED_AT_ONCE):
        server.eval(_FILL, 0, link.prefix, first, min(first + _FILLED_AT_ONCE, keys // 2) - 1)
    link.run(stored.store([os.urandom(STEP_BYTES)]))  # With no reference, so every key is searched.
    server.delete(f"{link.prefix}blob_sweeps")
    server.config_resetstat()
    before = Reading.take(server)
    link.run(blob_sweep.sweep_if_due(link.prefix))
    cpu, calls = Reading.take(server).cpu - before.cpu, server.info("commandstats")
    scripts = sum(each["calls"] for name, each in calls.items() if "fcall" in name)
    return f"{cpu:.1f} s of Redis's CPU, in {scripts:,} scripts"


def refuse() -> None:
    """Runs in a process of its own."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    for value in (bytes(257 * 2**20), [bytes(2**20)] * 100_000):
        began = time.process_time()
        try:
            argument.prepare(value)  # type: ignore[arg-type]
        except rtq.InvalidInput as error:
            spent_ms = 1000 * (time.process_time() - began)
            print(f"{type(value).__name__} past the limit: {spent_ms:.1f} ms of CPU; {error}")
        else:
            sys.exit("a value past the limit was accepted")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--encrypt", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, redis_server(Path(folder)) as url:
        os.environ["RTQ_BLOBS"] = Path(folder, "blobs").as_uri()
        key = base64.b64encode(os.urandom(32)).decode()
        os.environ["RTQ_ENCRYPTION_KEYS"] = key if options.encrypt else ""
        share = share_in_redis(url, options.steps)
        print(f"{options.steps} steps of 200 KB: Redis holds {share:.2%} of their size")
        copies = []
        for name, kind, use in USES:
            copies.append(copies_in_runner(url, options.megabytes * 10**6, name, kind))
            print(f"{options.megabytes} MB of {kind}, {use}: {copies[-1]:.2f} times")
        print(f"a sweep of {options.keys:,} keys: {sweep_cost(url, options.keys)}")
        refusing = "from benchmarks.values import refuse; refuse()"
        subprocess.run([sys.executable, "-c", refusing], check=True)
    # With a small value, the interpreter is most of a runner's memory.
    is_too_big = options.megabytes >= 200 and max(copies) > MAX_COPIES
    sys.exit(int(share > MAX_SHARE_IN_REDIS or is_too_big))


if __name__ == "__main__":
    main()
