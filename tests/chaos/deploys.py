"""The chaos run's second part: deploys that do not fit running orders, and lossy failovers.

It has its own servers, since the first part's audit relies on Redis losing nothing.
"""

import random
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.chaos.director import insist
from tests.chaos.shop_audit import SIGNALS, audit_shop
from tests.support.processes import Fleet
from tests.support.servers import Server
from tests.support.topologies import LaggingPair
from tests.support.waiting import until

WORKERS, LIVE, WAITING = 2, 30, 10
CHANGES = ["failover", "rollback", "reuse"]
EDITS = {"Be brief.": "Be kind.", 'step("email",': 'step("notify",'}


def write_builds(folder):
    """Returns the file of each build."""
    source = Path(__file__).with_name("shop.py").read_text()
    edited = source
    for old, new in EDITS.items():
        assert old in edited
        edited = edited.replace(old, new)
    files = [folder / name / "shop.py" for name in ("original", "edited")]
    for file, text in zip(files, (source, edited), strict=True):
        file.parent.mkdir()
        file.write_text(text)
    return files


class Deploys(ExitStack):
    def __init__(self, folder, seed):
        super().__init__()
        self.random, self.folder = random.Random(seed), folder
        self.builds = write_builds(folder)
        self.orders, self.losses, self.changes = [], [], Counter()

    def server(self, *lines):
        server = Server(self.folder, *lines)
        self.callback(server.kill)
        return server

    def start_workers(self, build, count=WORKERS):
        flags = ["--concurrency", 20, "--heartbeat-ttl", 3]
        workers = [self.fleet.worker(*flags, app=str(build), wait=False) for _ in range(count)]
        for worker in workers:
            self.callback(worker.wait)
            self.callback(worker.kill)
        for worker in workers:
            worker.says(" is ready")
        return workers

    def place(self, count):
        names = ["order" if n % 10 else "sync_order" for n in range(count)]
        calls = [self.fleet.app.handler(name).prepare() for name in names]
        tasks = insist(partial(self.fleet.app.enqueue_many, calls))
        self.orders += [task.id for task in tasks]
        return tasks

    def signal(self, tasks):
        for value in SIGNALS:
            for task in tasks:
                insist(partial(task.send, "news", value, key=value))

    def work_for(self, effects):
        """Wait until so many more effects have happened, or there is nothing left to do."""

        def count():
            ledger = self.folder / "ledger"
            return ledger.read_bytes().count(b'"what": "effect"') if ledger.exists() else 0

        goal = count() + effects
        until(lambda: count() >= goal or not self.count("ready", "claimed", "in_progress"), 120)

    def count(self, *states):
        counts = insist(self.fleet.app.counts)
        return sum(counts[state] for state in states)

    def wait_for(self, tasks, condition):
        for task in tasks:
            until(lambda: condition(insist(task.info)), 120)  # noqa: B023

    def fail_over(self):
        """No order is placed meanwhile, so only workers' writes are lost."""
        self.pair.add_replica()
        self.signal(self.place(LIVE))
        self.work_for(self.random.randrange(1, 4 * LIVE))
        began = time.monotonic()
        self.pair.lag()
        self.work_for(self.random.randrange(LIVE // 2, 2 * LIVE))
        self.pair.fail_over()
        self.losses.append((began, time.monotonic()))

    def deploy(self):
        """The other build takes over, while both run for a time."""
        self.builds.reverse()
        old, self.workers = self.workers, self.start_workers(self.builds[0])
        self.signal(self.place(LIVE))
        self.work_for(self.random.randrange(1, 4 * LIVE))
        for worker in old:
            worker.terminate()
        assert [worker.wait(60) for worker in old] == [0] * len(old)

    def deploy_and_mend(self, remedy):
        waiting = self.place(WAITING)
        self.wait_for(waiting, lambda info: any(w.kind == "signal" for w in info.waiting_on))
        self.deploy()
        self.signal(waiting)
        self.wait_for(waiting, lambda info: info.hold)
        if self.random.random() < 0.3:
            self.fail_over()
            self.changes["failover"] += 1
        if remedy == "rollback":
            self.deploy()
        else:
            self.wait_for(waiting, lambda info: info.hold)
            for task in waiting:
                insist(partial(task.retry, reuse=True))
        self.wait_for(waiting, lambda info: info.state == "completed")

    def run(self, rounds):
        self.pair = LaggingPair(self.server)
        self.callback(self.pair.close)
        self.fleet = Fleet(self.pair.url, self.folder)
        self.workers = self.start_workers(self.builds[0])
        for _ in range(rounds):
            for change in self.random.sample(CHANGES, len(CHANGES)):
                self.fail_over() if change == "failover" else self.deploy_and_mend(change)
                self.changes[change] += 1
        # Every order that is still held fits the other build, so all must end with no command.
        self.workers += self.start_workers(self.builds[1], 1)
        until(lambda: not self.count("pending", "ready", "claimed", "in_progress"), 120, 0.1)
        assert {worker.poll() for worker in self.workers} == {None}
        figures = audit_shop(self.fleet.app, self.orders, self.losses, self.folder / "ledger")
        return figures | {"deploys and failovers": dict(self.changes)}


def run(folder, rounds, seed):
    with Deploys(folder, seed) as deploys:
        return deploys.run(rounds)
