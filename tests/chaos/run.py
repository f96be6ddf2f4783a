"""Run many tasks while workers, Redis and the network all fail, then audit: `make chaos`.

Then do the same for deploys and failovers; see deploys.py. conversations.py is for sequences,
trips.py for steps with `once` and `undo`, and edits.py for debounce and schedules.
"""

import argparse
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import rtq
from tests.chaos import deploys
from tests.chaos.audit import audit
from tests.chaos.director import Director
from tests.support.processes import Fleet
from tests.support.proxy import Proxy
from tests.support.servers import Server
from tests.support.waiting import until

WORKERS, TTL, BATCH = 3, 2, 100
KINDS = {"plain": 55, "calls": 20, "spawns": 10, "flaky": 8, "spends": 6, "doomed": 1}
HARMS = [
    "sigkill",
    "sigstop",
    "sigterm",
    "redis_killed",
    "connections_cut",
    "replies_dropped",
    "outage",
]


def in_background(function, *args):
    """Unlike an executor's, the thread does not hold up a run that has failed."""
    future = Future()

    def call():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


class Chaos:
    def __init__(self, folder, seed):
        self.random, self.seed = random.Random(seed), seed
        self.server = Server(folder, "appendonly yes", "appendfsync always")
        self.proxy = Proxy(self.server)
        self.fleet = Fleet(self.proxy.url, folder)
        # The audit lists every key in one command.
        self.direct = rtq.App(f"{self.server.url}?socket_timeout=60", namespace="default")
        self.workers = [self.worker() for _ in range(WORKERS)]
        self.acknowledged, self.harms = [], Counter()

    def worker(self):
        flags = [
            "--concurrency",
            40,
            "--heartbeat-ttl",
            TTL,
            "--grace",
            0.5,
            "--log-level",
            "error",
        ]
        return self.fleet.worker(*flags, app="tests.chaos.app:app", wait=False)

    def produce(self, total):
        choose = random.Random(self.seed)
        while len(self.acknowledged) < total:
            calls = []
            for n in range(len(self.acknowledged), len(self.acknowledged) + BATCH):
                (kind,) = choose.choices(list(KINDS), KINDS.values())
                parents = choose.sample(
                    range(max(n - 300, 0), n), min(n, choose.choice([0, 0, 0, 0, 1, 2]))
                )
                name = "heavy" if kind == "plain" and choose.random() < 0.03 else "light"
                options = {
                    "needs": ["upstream"] * (kind == "calls"),
                    "after": [f"t{p}" for p in parents],
                }
                calls.append(
                    self.fleet.handler(name, id=f"t{n}", backoff=0.05, **options).prepare(kind)
                )
            self.acknowledged += [task.id for task in until(lambda: self.enqueue(calls), 120)]  # noqa: B023
            until(lambda: self.unfinished() < 3000, 300, 0.1)

    def enqueue(self, calls):
        with suppress(rtq.Unavailable):
            return self.fleet.app.enqueue_many(calls)

    def unfinished(self):
        with suppress(rtq.Unavailable):
            counts = self.direct.counts()
            return sum(counts[state] for state in ("pending", "ready", "claimed", "in_progress"))
        return float("inf")

    def harm(self, kind):
        slot = self.random.randrange(WORKERS)
        worker, pause = self.workers[slot], self.random.uniform(0.2, 1.5 * TTL)
        if kind in ("sigkill", "sigterm"):
            worker.send_signal(getattr(signal, kind.upper()))
            self.workers[slot] = self.worker()
        elif kind == "sigstop":
            worker.send_signal(signal.SIGSTOP)
            time.sleep(pause)
            worker.send_signal(signal.SIGCONT)
        elif kind == "redis_killed":
            self.server.kill()
            time.sleep(pause)
            self.server.start(timeout=120)  # It replays its log, which grows with the run.
        elif kind == "connections_cut":
            self.proxy.cut()
        elif kind == "replies_dropped":
            self.proxy.drop_reply_if = lambda request: random.random() < 0.1
            time.sleep(1)
            self.proxy.drop_reply_if = lambda request: False
        else:
            self.fleet.flag("down")
            time.sleep(pause)
            self.fleet.flag("down", up=False)
        self.harms[kind] += 1
        time.sleep(self.random.uniform(0.3, 1.2))

    def run(self, total):
        director = Director(self.fleet, self.seed)
        producing = in_background(self.produce, total)
        until(lambda: self.fleet.folder.joinpath("ledger").exists(), 60)
        directing = in_background(director.run)
        while not producing.done() or len(self.harms) < len(HARMS):
            for kind in self.random.sample(HARMS, len(HARMS)):
                self.harm(kind)
        director.stopping.set()
        producing.result()
        directing.result()
        until(lambda: self.unfinished() == 0, 300, 0.2)
        # None may have given up by itself, whatever was done to Redis.
        assert [worker.poll() for worker in self.workers] == [None] * WORKERS
        figures = audit(self.direct, self.acknowledged, director, self.fleet.folder / "ledger")
        return figures | {"harms": dict(self.harms), "replies dropped": self.proxy.dropped}

    def close(self):
        for process in self.fleet.processes:
            process.kill()
            process.wait()
        self.proxy.close()
        self.server.kill()


def run(folder, tasks, seed):
    chaos = Chaos(folder, seed)
    try:
        return chaos.run(tasks)
    finally:
        chaos.close()


if __name__ == "__main__":
    from tests.chaos import conversations, edits, spending, trips  # They import this module.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=5, help="of deploys and failovers")
    parser.add_argument("--seed", type=int, default=1)
    options, began = parser.parse_args(), time.monotonic()
    parts = [(run, options.tasks), (deploys.run, options.rounds)]
    parts += [(conversations.run, options.rounds), (trips.run, options.rounds)]
    parts += [(spending.run, options.rounds), (edits.run, options.rounds)]
    for part, size in parts:
        with tempfile.TemporaryDirectory() as scratch:
            for name, figure in part(Path(scratch), size, options.seed).items():
                print(f"{name}: {figure}")
    print(f"The audit passed, after {time.monotonic() - began:.0f} s.")
