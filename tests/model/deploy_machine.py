"""Random deploys on the real scripts, beside the rules for held builds, for breakers that hold some
handlers, and for tasks that lose workers. Each claim must be allowed, and nothing may be stuck.

A wait is far shorter than any cooldown, or longer than all, so cooldowns need no model here.
"""

import itertools
import random
from collections import defaultdict
from dataclasses import dataclass, field

from rtq._store import fleet
from tests.model.machine import empty_rig
from tests.support import audit
from tests.support.builds import BuiltWorker

STEPS, MAX_TASKS, THRESHOLD = 60, 7, 2
ACTIONS = ["add", "fail", "complete", "lose", "wait", "reset", "cancel"]
CLIMATES = [(4, 8, 1, 0, 3, 1, 1), (4, 8, 0, 1, 3, 0, 0), (3, 2, 2, 7, 1, 0, 1)]


@dataclass(eq=False)
class Task:
    id: str
    handler: str
    worker: BuiltWorker | None = None
    claim: object = None
    began: int = 0
    lost_workers: int = 0
    has_just_failed: bool = False


@dataclass
class Breaker:
    """The hold of a build for one handler, or the breaker of "smtp"."""

    handlers: set = field(default_factory=set)
    kinds: set = field(default_factory=set)
    failed: dict = field(default_factory=lambda: defaultdict(set))
    opened: int = 0
    is_cooling: bool = False
    probe: Task | None = None
    is_proven: bool = False

    def blocks(self, task):
        return task.handler in self.handlers and bool(self.is_cooling or self.probe)

    def close(self):
        self.handlers, self.kinds, self.is_cooling, self.probe = set(), set(), False, None
        self.failed.clear()


class DeployMachine:
    """Either builds can be held, or else all tasks need "smtp"."""

    def __init__(self, server, seed):
        self.random, self.tick = random.Random(seed), itertools.count(1).__next__
        self.rig = empty_rig(server, lease=1_000_000)
        self.rig.resource("smtp", threshold=THRESHOLD)
        self.rig.join(queues=["unused"])
        self.needs = self.random.choice([[], [], ["smtp"]])
        self.workers = [
            BuiltWorker(self.rig, build, f"w{n}", None if self.needs else THRESHOLD)
            for n, build in enumerate(self.random.choice(["aa", "ab", "aab"]))
        ]
        self.tasks, self.breakers = {}, defaultdict(Breaker)

    def run(self):
        for action in ["add", *self.random.choices(ACTIONS, self.random.choice(CLIMATES), k=STEPS)]:
            running = [task for task in self.tasks.values() if task.claim]
            if action in ("add", "wait", "reset", "cancel"):
                getattr(self, action)()
            elif running:
                getattr(self, action)(self.random.choice(running))
            if self.random.random() < 0.8:
                self.claim(self.random.choice(self.workers))
            retrying = {
                entry.split()[1] for entry in audit.members(self.rig.link, "index:retrying")
            }
            assert retrying == {id for id, task in self.tasks.items() if task.has_just_failed}
        for info in self.rig.run(fleet.breakers(list(self.breakers))):
            assert set(info.handlers) == self.breakers[info.name].handlers, info.name
        audit.assert_consistent(self.rig.link)
        audit.assert_no_leak(self.rig.link)
        self.rig.link.close()

    def breaker(self, worker, task):
        return self.breakers[
            "smtp" if self.needs else f"rtq.build:app:{task.handler}@{worker.build}"
        ]

    def can_start(self, worker, task):
        own = (each for each in self.tasks.values() if each.worker is worker)
        is_second = task.lost_workers >= 2 and any(each.lost_workers >= 2 for each in own)
        return not (task.claim or is_second or self.breaker(worker, task).blocks(task))

    def claim(self, worker):
        for _ in range(20):
            reply = self.rig.exchange(MAX_TASKS + 1, worker.id)
            for claim in reply.claims:
                task = self.tasks[claim.id.decode()]
                assert self.can_start(worker, task), f"{task.id} may not start"
                task.worker, task.claim, task.began = worker, claim, self.tick()
                if task.handler in (breaker := self.breaker(worker, task)).handlers:
                    breaker.probe = task
            if not any(self.can_start(worker, task) for task in self.tasks.values()):
                return
            self.rig.advance(0.1)  # The turn to probe passes to the next lane.
        raise AssertionError("a task is stuck")

    def add(self):
        if len(self.tasks) < MAX_TASKS:
            handler = self.random.choice([self.rig.job, self.rig.job, self.rig.other])
            id = handler.using(needs=self.needs, max_failures=100).enqueue().id
            self.tasks[id] = Task(id, handler.name)

    def fail(self, task):
        kind, breaker = self.random.choice("AAAB"), self.breaker(task.worker, task)
        task.worker.fail(task.claim, kind)
        if breaker.probe is task and (kind in breaker.kinds or not self.needs):
            breaker.is_cooling, breaker.opened = True, self.tick()
            breaker.failed.clear()
        elif task.handler not in breaker.handlers and task.began > breaker.opened:
            self.count(breaker, task, kind)
        self.release(task, has_failed=True)

    def count(self, breaker, task, kind):
        if self.needs and kind not in breaker.failed:  # A resource counts only errors in a row.
            breaker.failed.clear()
        breaker.failed[kind].add(task)
        if len(breaker.failed[kind]) >= THRESHOLD and not breaker.is_proven:
            if not breaker.handlers:
                breaker.is_cooling, breaker.opened = True, self.tick()
            breaker.handlers |= {each.handler for each in breaker.failed[kind]}
            breaker.kinds.add(kind)
            breaker.failed.clear()

    def complete(self, task):
        breaker = self.breaker(task.worker, task)
        task.worker.complete(task.claim)
        breaker.is_proven = not self.needs
        if breaker.is_proven or breaker.probe is task:
            breaker.close()
        elif task.handler not in breaker.handlers and (
            breaker.handlers or task.began > breaker.opened
        ):
            breaker.failed.clear()
        self.release(self.tasks.pop(task.id))

    def lose(self, task):
        task.worker.fail(task.claim, None, "orphaned")
        task.lost_workers += 1
        self.release(task, has_failed=True)

    def release(self, task, has_failed=False):
        if (breaker := self.breaker(task.worker, task)).probe is task:
            breaker.probe = None
        task.worker, task.claim, task.has_just_failed = None, None, has_failed

    def wait(self):
        self.rig.advance(1000)
        for breaker in self.breakers.values():
            breaker.is_cooling = False

    def reset(self):
        for name in self.random.sample(sorted(self.breakers), min(len(self.breakers), 1)):
            self.rig.app.breaker(name).reset()
            self.breakers[name].close()

    def cancel(self):
        if waiting := [id for id, task in self.tasks.items() if not task.claim]:
            self.rig.app.get(self.tasks.pop(self.random.choice(waiting)).id).cancel()


def explore(server, examples, *, seeded=True, shrink=True):
    first = 0 if seeded else random.randrange(10**9)
    for seed in range(first, first + examples):
        try:
            DeployMachine(server, seed).run()
        except AssertionError as error:
            error.add_note(f"with the seed {seed}")
            raise
