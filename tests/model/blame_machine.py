"""Random weather on the real scripts and on the model of blame, compared after every step.

Time moves by amounts that no sum of cooldowns equals, so a run's real time decides nothing.
"""

import random

from rtq._attempts.writes import ReportHealthy, ReportOutage
from rtq._codec import values
from rtq._store import fleet, probe_calls, tasks
from tests.model.blame import COOLDOWN, MAX_COOLDOWN, THRESHOLD, BlameModel, Task
from tests.model.machine import empty_rig
from tests.support import audit

STEPS, MAX_TASKS = 70, 6
TENANTS = ["tenant:1", "tenant:2", "tenant:3"]
ACTIONS = ["add", "outage", "fail", "complete", "progress", "report", "wait", "call", "operate"]
# How often each action comes. Most rules need a long run of the right ones.
CLIMATES = [
    (3, 5, 2, 2, 2, 2, 3, 2, 1),
    (1, 8, 0, 0, 0, 0, 7, 0, 0),
    (3, 0, 6, 1, 1, 0, 5, 0, 0),
    (4, 5, 0, 5, 2, 1, 1, 0, 0),
    (2, 5, 0, 0, 6, 0, 2, 0, 0),
    (6, 3, 0, 0, 6, 3, 1, 0, 0),
    (2, 4, 0, 1, 0, 0, 4, 6, 1),
]


class BlameMachine:
    def __init__(self, server, seed):
        self.rig = empty_rig(server, lease=1_000_000)
        options = {"threshold": THRESHOLD, "cooldown": COOLDOWN, "max_cooldown": MAX_COOLDOWN}
        self.rig.resource("llm", probe=lambda: None, **options)
        self.rig.resource("tenant:*", **options)
        self.model, self.random = BlameModel(["llm", *TENANTS]), random.Random(seed)
        self.llm = self.model.breakers["llm"]
        self.header_share = self.random.choice([0.05, 0.05, 0.6])
        self.tenants = self.random.choice([[None], [None, *TENANTS], TENANTS])

    def run(self):
        climate = self.random.choice(CLIMATES)
        for action in ["add", *self.random.choices(ACTIONS, climate, k=STEPS)]:
            running = [task for task in self.model.tasks.values() if task.claim]
            if action in ("add", "wait", "call", "operate"):
                getattr(self, action)()
            elif running:
                getattr(self, action)(self.random.choice(running))
            self.compare()
            if action != "wait" or self.chance(0.7):
                self.claim()
        audit.assert_consistent(self.rig.link)
        audit.assert_no_leak(self.rig.link)
        self.rig.link.close()

    def chance(self, share):
        return self.random.random() < share

    def compare(self):
        model = self.model
        for info in self.rig.run(fleet.breakers(list(model.breakers))):
            breaker = model.breakers[info.name]
            if info.state == "probing" and model.newcomers_due(breaker):
                breaker.cools_at = min(breaker.cools_at, model.now)
            assert info.state == model.state(breaker), info.name
        for info in self.rig.run(tasks.infos(list(model.tasks))):
            assert info.failures == model.tasks[info.id].failures, info.id

    def claim(self):
        model = self.model
        while True:
            reply = self.rig.exchange(MAX_TASKS)
            self.compare()
            for claim in reply.claims:
                task = model.tasks[claim.id.decode()]
                assert model.can_start(task), f"{task.id} may not start"
                model.start(task, claim)
            if reply.next_in is None or reply.next_in > 0.2:
                break
            self.rig.advance(reply.next_in)  # The turn to probe passes to the next lane.
        assert not any(map(model.can_start, model.tasks.values())), "a task is stuck"

    def add(self):
        if len(self.model.tasks) < MAX_TASKS:
            needs = [*filter(None, ["llm", self.random.choice(self.tenants)])]
            id = self.rig.add(needs=needs, max_failures=100, max_deferrals=100).id
            self.model.tasks[id] = Task(id, needs)

    def header(self):
        """A Retry-After in seconds, or 0 for none."""
        return self.random.choice([700, 2500, 2500, 5700]) * self.chance(self.header_share)

    def outage(self, task):
        how = self.random.choice(["inferred"] * 3 + ["named", "confirmed"])
        header = self.header()
        self.rig.outage(task.claim, retry_after_ms=header * 1000 or None, **{how: 1})
        self.model.outage(task, how == "inferred", how == "confirmed", header)

    def fail(self, task):
        kind = self.random.choice("AAAAB")
        self.rig.fail(task.claim, kind)
        self.model.fail(task, kind)

    def complete(self, task):
        self.rig.complete(task.claim)
        self.model.complete(task)

    def progress(self, task):
        for _ in range(self.random.choice([1, 1, 4])):
            checkpoint = self.random.choice("abc")
            self.rig.update(task.claim, "checkpoint", values.pack(checkpoint))
            if checkpoint != task.checkpoint:
                task.checkpoint = checkpoint
                self.model.progress(task)

    def report(self, task):
        number, is_healthy = next(self.rig._rounds), self.chance(0.3)
        header = 0 if is_healthy else self.header()
        outage = ReportOutage("llm", header * 1000 or None, is_news=True)
        for _ in range(2):  # As after a lost reply.
            self.rig.write(task.claim, ReportHealthy("llm") if is_healthy else outage, number)
        if is_healthy:
            self.model.healthy(task, self.llm)
        else:
            self.model.fall_back(task, self.llm, header)

    def wait(self):
        model, seconds = self.model, self.random.choice([613, 1103, 1103, 2309])
        self.rig.advance(seconds)
        model.now += seconds
        for task in model.tasks.values():
            if task.claim and self.chance(0.5):
                self.rig.beat(task.claim)
                model.beat(task)
        self.rig.exchange()
        self.compare()
        if seconds > self.llm.newcomers_cooldown and model.state(self.llm) == "open":
            assert all(task.needs[1:] for task in model.newcomers_due(self.llm)), (
                "it waits too long"
            )

    def call(self):
        raises = self.chance(0.6)
        calls, _ = self.rig.run(probe_calls.take(["llm"], 4))
        assert len(calls) == self.model.call(self.llm, raises)
        for name, token in calls:
            self.rig.run(probe_calls.answer(name, token, "down" * raises))
            self.rig.run(probe_calls.answer(name, token, "stale" * (not raises)))

    def operate(self):
        if self.chance(0.5):
            self.rig.app.breaker("llm").open(2500)
            self.model.open(self.llm, "operator", hold=2500)
        else:
            self.rig.app.breaker("llm").reset()
            self.model.reset(self.llm)


def explore(server, examples, *, seeded=True, shrink=True):
    first = 0 if seeded else random.randrange(10**9)
    for seed in range(first, first + examples):
        try:
            BlameMachine(server, seed).run()
        except AssertionError as error:
            error.add_note(f"with the seed {seed}")
            raise
