"""How many instructions a task takes in a producer, a worker and a runner, counted by cachegrind.

Each case runs at two sizes. The difference gives the cost of a task, and the rest is the start.

python -m benchmarks.python_instructions            every case
python -m benchmarks.python_instructions async      those with one of these words in the title
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import rtq

_ROLES = {"rtq._runner": "runner", " worker ": "worker", "python_instructions": "producer"}
_VALGRIND = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--trace-children=yes", "--vgdb=no"]
_HERE = "benchmarks.python_instructions"

app = rtq.App()


@app.task(name="async")
async def async_noop(data: str) -> None:
    pass


@app.task(name="sync")
def sync_noop(data: str) -> None:
    pass


def enqueue(count: int) -> None:
    for _ in range(count):
        async_noop.enqueue("x" * 100)


def enqueue_many(count: int, handler: rtq.Handler = async_noop) -> None:
    for _ in range(count // 100):
        app.enqueue_many([handler.prepare("x" * 100) for _ in range(100)])


def _python(arguments: Sequence[str], url: str, under: Sequence[str] = ()) -> None:
    variables = os.environ | {"RTQ_URL": f"{url}?socket_timeout=60", "PYTHONHASHSEED": "0"}
    subprocess.run([*under, sys.executable, *arguments], env=variables, check=True)


def _call(code: str) -> list[str]:
    return ["-c", f"from {_HERE} import *; {code}"]


def producer(function: str) -> Callable[[int, str], list[str]]:
    def prepare(count: int, url: str) -> list[str]:
        _python(_call("enqueue(1)"), url)  # Loads the Lua.
        return _call(f"{function}({count})")

    return prepare


def worker(handler: str, slots: int) -> Callable[[int, str], list[str]]:
    def prepare(count: int, url: str) -> list[str]:
        _python(_call(f"enqueue_many({count}, {handler})"), url)
        return f"-m rtq worker {_HERE}:app --burst --concurrency {slots} --log-level error".split()

    return prepare


CASES = {
    "single enqueue": (producer("enqueue"), 2000),
    "bulk enqueue": (producer("enqueue_many"), 5000),
    "async mode, 256 slots": (worker("async_noop", 256), 10_000),
    "process mode, 1 slot": (worker("sync_noop", 1), 2000),
}


def measure(prepare: Callable[[int, str], list[str]], count: int) -> Counter[str]:
    """The instructions of each role, for so many tasks."""
    from benchmarks.server import redis_server  # Its imports would count towards each start.

    totals = Counter[str]()
    with tempfile.TemporaryDirectory() as folder, redis_server(Path(folder)) as url:
        files = [f"--cachegrind-out-file={folder}/counts.%p", f"--log-file={folder}/log.%p"]
        _python(prepare(count, url), url, [*_VALGRIND, *files])
        for text in map(Path.read_text, Path(folder).glob("counts.*")):
            command = re.findall(r"^cmd: (.*)", text, re.MULTILINE)[0]
            if role := next((role for word, role in _ROLES.items() if word in command), None):
                totals[role] += int(text.rpartition("summary:")[2])
    return totals


def main() -> None:
    print("| Case | In the | Instructions a task | Millions to start |\n|---|---|---|---|")
    for title, (prepare, count) in CASES.items():
        if any(word in title for word in sys.argv[1:] or [""]):
            few, many = measure(prepare, count // 10), measure(prepare, count)
            for role in sorted(many):
                each = (many[role] - few[role]) / (count - count // 10)
                start = (many[role] - each * count) / 1e6
                print(f"| {title} | {role} | {round(each, -2):,.0f} | {start:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
