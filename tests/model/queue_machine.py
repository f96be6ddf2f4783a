"""Plain tasks, with their dependencies, limits, breakers and schedules."""

import itertools
from fractions import Fraction

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from rtq._codec import values
from rtq._store import actions
from tests.model.machine import PLAIN, STATED, Machine, ending, number, pick, rarely
from tests.model.records import Task
from tests.support.rig import ids

TICK = 4000
weather = st.sampled_from(["outage", "outage", "completed", "completed", "blink"])
options = st.fixed_dictionaries(
    {
        "priority": st.integers(-1, 1),
        "needs": st.sampled_from([(), ("llm",), ("llm",), ("db",), ("api",), ("llm", "db")]),
        "parents": st.lists(number, max_size=2),
        "runs_anyway": rarely,
        "delay": st.sampled_from([0, 0, 0, 1500]),
        "unapproved": rarely,
        "unique": st.sampled_from([None, None, "key"]),
        "max_failures": st.integers(1, 3),
        "max_deferrals": st.sampled_from([0, 2, 9]),
        "budget": st.sampled_from([None, Fraction(3, 10)]),
        "max_followups": st.integers(1, 3),
    }
)


class QueueMachine(Machine):
    def __init__(self, server):
        super().__init__(server)
        rig = self.rig
        rig.advance(TICK + 1 - rig.now() / 1000 % TICK)
        rig.app.schedule("tick", rig.job.prepare(), every=TICK)
        rig.declare_schedules()
        self.ticked, self.last_tick, self.spends = None, 0, itertools.count(1)

    @initialize(batch=st.lists(options, min_size=3, max_size=6))
    def begin(self, batch):
        for each in batch:
            self.enqueue(each)

    @rule(given=options, twice=rarely)
    def enqueue_one(self, given, twice):
        self.enqueue(given, twice)

    @rule(count=st.integers(2, 3), twice=rarely)
    def enqueue_alike(self, count, twice):
        given = {name: PLAIN[name] for name in STATED}
        batch = [
            Task(next(self.names), parents=[], needs=set(), not_before=self.model.now, **given)
            for _ in range(count)
        ]
        calls = [self.rig.job.using(id=task.id, **given).prepare() for task in batch]
        for _ in range(1 + twice):
            assert ids(self.rig.app.enqueue_many(calls)) == ids(map(self.model.add, batch))

    @rule(outcomes=st.lists(ending, min_size=1, max_size=4))
    def work(self, outcomes):
        for outcome in outcomes:
            self.claim(1)
            self.end(0, outcome)

    # The next two make likely what needs a long run of the right steps.

    @rule(steps=st.lists(st.tuples(number, weather), min_size=4, max_size=8))
    def flaky_upstream(self, steps):
        for _ in range(3):
            self.enqueue(PLAIN | {"needs": ["llm"]}, twice=False)
        for n, step in steps:
            self.claim(3)
            if step == "blink":
                self.operate("open")
                self.operate("reset")
            else:
                self.end(n, step)
            self.redis_agrees_with_the_model()

    @rule(cap=st.integers(1, 3), sizes=st.lists(st.integers(1, 2), min_size=2, max_size=3))
    def grow_a_family(self, cap, sizes):
        self.enqueue(PLAIN | {"max_followups": cap}, twice=False)
        for size in sizes:
            self.claim(100)
            self.end(0, "completed", size)

    @rule(n=number, stale=rarely, twice=rarely, tenths=st.integers(1, 3))
    def write(self, n, stale, twice, tenths):
        if not (claim := self.held(n, stale)):
            return
        task, first, spend = self.owner(claim), next(self.spends), next(self.spends)
        stands = bool(task and not task.revoked)
        for update in [
            ("checkpoint", values.pack(spend), first),
            ("progress", "hi"),
            ("output", b"x", spend),
        ]:
            assert self.rig.update(claim, *update) == stands
        if stands or (task and task.finishes_steps):
            task.checkpoint = spend
            self.model.progress(task)
            self.model.spend(task, Fraction(tenths, 10))
        for _ in range(1 + twice):
            assert self.rig.update(claim, "spend", f"0.{tenths}", spend) == (
                stands and not task.revoked
            )

    @rule()
    def tick(self):
        self.rig.fire()
        new = set(ids(self.rig.app.list())) - self.model.tasks.keys()
        due, self.last_tick = self.model.now // TICK > self.last_tick, self.model.now // TICK
        assert len(new) == (due and (not self.ticked or bool(self.ticked.ended)))
        for id in new:
            self.ticked = self.model.add(Task(id))

    @rule(action=st.sampled_from(["open", "reset", "pause", "resume", "resume"]))
    def operate(self, action):
        self.turn_switch(action)

    @rule(n=number)
    def approve(self, n):
        if task := pick((t for t in self.model.tasks.values() if t.unapproved), n):
            assert (not self.rig.run(actions.approve([task.id]))) == self.model.approve(task)

    def clear_the_way(self):
        self.operate("resume")
        super().clear_the_way()
