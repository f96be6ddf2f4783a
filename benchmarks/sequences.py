"""A sequence's costs do not grow with its past, its length or the number of sequences. Linux only.

A late turn may cost at most 1.2 times an early one, with the same size of state. A claim among many
busy sequences, or ahead of a long line, may cost Redis at most twice a plain claim.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import redis

import rtq
from benchmarks.processes import worker_cpu
from benchmarks.server import redis_server
from rtq._attempts.reports import Report
from rtq._store import work

MAX_TURN_RATIO, MAX_CLAIM_RATIO = 1.2, 2.0
STATE = "x" * 2000
EARLY_TURN, ROUNDS = 50, 400

app = rtq.App()


@app.task
async def reply() -> None:
    ctx = rtq.current()
    ctx.emit(len(ctx.sequence.missed))
    ctx.sequence.save(await ctx.astep("model", str, ctx.sequence.state or STATE, key=0))


def scripts_microseconds(server: redis.Redis) -> int:
    stats = server.info("commandstats")
    return sum(stats.get(f"cmdstat_{name}", {}).get("usec", 0) for name in ("fcall", "fcall_ro"))


def turn_ratios(url: str, late_turn: int) -> dict[str, float]:
    """Turns of an old sequence and of young ones alternate, so that noise falls on both alike."""
    client, server = rtq.App(url, namespace="turns"), redis.Redis.from_url(url)
    handler = client.handler("reply").using(queue="default")
    argv = [sys.executable, "-m", "rtq", "worker", "benchmarks.sequences:app", "--url", url]
    worker = subprocess.Popen([*argv, "--namespace", "turns", "--log-level", "error"])

    def reading() -> list[float]:
        info = server.info()
        traffic = info["total_net_input_bytes"] + info["total_net_output_bytes"]
        commands = info["total_commands_processed"]
        return [commands, traffic, scripts_microseconds(server), worker_cpu(worker.pid)]

    def cost_of_turns(key: str, count: int) -> list[float]:
        before = reading()
        calls = [handler.using(sequence=key).prepare() for _ in range(count)]
        client.enqueue_many(calls)[-1].result(3600)
        return [after - first for after, first in zip(reading(), before, strict=True)]

    try:
        cost_of_turns("old", late_turn)
        early, late = [], []
        for number in range(10):
            cost_of_turns(f"young {number}", EARLY_TURN)
            early.append(cost_of_turns(f"young {number}", EARLY_TURN))
            late.append(cost_of_turns("old", EARLY_TURN))
    finally:
        worker.terminate()
        worker.wait()
    names = ["Redis's commands", "Bytes sent", "Redis's time in scripts", "The worker's CPU"]
    return {
        name: sum(each[at] for each in late) / sum(each[at] for each in early)
        for at, name in enumerate(names)
    }


class Backlog:
    """A namespace with `size` tasks, and a worker that claims them by calling the scripts."""

    def __init__(self, url: str, name: str, size: int, key_of: Callable[[int], str | None]) -> None:
        self._server, self._rounds = redis.Redis.from_url(url), itertools.count(1)
        client = rtq.App(url, namespace=name)
        job = client.task(name="job")(lambda: None)
        for first in range(0, size, 5000):
            numbers = range(first, min(first + 5000, size))
            client.enqueue_many([job.using(sequence=key_of(n)).prepare() for n in numbers])
        self._link = client._client.link
        manifest = client._registry.manifest("", name, commands=False, build="")
        self._link.run(work.join("w", manifest, queues=["default"], slots=1, lease=3600))
        self.claims: list[int] = []
        self.endings: list[int] = []

    def run_one(self) -> None:
        before = scripts_microseconds(self._server)
        (claim,) = self._link.run(work.exchange("w", next(self._rounds), 1)).claims
        claimed = scripts_microseconds(self._server)
        self._link.run(work.report_endings("w", [(claim, Report("completed", b""))]))
        self.claims.append(claimed - before)
        self.endings.append(scripts_microseconds(self._server) - claimed)


def claim_ratios(url: str, size: int) -> dict[str, tuple[float, float]]:
    """For each case, the median times of a claim and of a completion, over a plain task's."""
    plain = Backlog(url, "plain", size, lambda n: None)
    cases = {
        f"{size:,} busy sequences": Backlog(url, "many", size, lambda n: f"chat:{n}"),
        f"{size:,} tasks behind one": Backlog(url, "long", size + 1, lambda n: "chat"),
    }
    for _ in range(min(ROUNDS, size)):
        for each in plain, *cases.values():
            each.run_one()
    median = statistics.median
    return {
        name: (median(it.claims) / median(plain.claims), median(it.endings) / median(plain.endings))
        for name, it in cases.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5000)
    parser.add_argument("--tasks", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, redis_server(Path(folder)) as url:
        turns = turn_ratios(url, options.turns)
        print(f"| Turn {options.turns:,} against turn {EARLY_TURN} | Ratio |\n|---|---|")
        for name, ratio in turns.items():
            print(f"| {name} | {ratio:.2f}x |", flush=True)
        claims = claim_ratios(url, options.tasks)
    print("\n| Against a plain task | A claim | A completion |\n|---|---|---|")
    for name, (claim, ending) in claims.items():
        print(f"| {name} | {claim:.2f}x | {ending:.2f}x |")
    is_met = all(claim <= MAX_CLAIM_RATIO for claim, _ in claims.values())
    return 0 if is_met and max(turns.values()) <= MAX_TURN_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
