"""Unlike workers share limits among tenants, and the rules of docs/reference/limits.md are checked.

Which task goes next is often left open, so this judges what rtq does rather than predicting it.
"""

import itertools
import sys
from dataclasses import dataclass

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from rtq._attempts.reports import Report, failure_report
from rtq._store import pauses
from tests.model.machine import empty_rig
from tests.support import audit

SLOTS, RATE, BUDGET, PERIOD = {"gpu": 3, "lock": 1}, 6, 3, 1500
# Each worker's queues, handlers and slots.
WORKERS = {
    "w": (["default"], ["job", "other"], 3),
    "v": (["urgent"], ["job", "other"], 2),
    "u": (["default", "urgent"], ["other"], 1),
}
NEEDS = [
    *([], ["gpu"], ["gpu"], ["lock"], ["lock"], ["lock"], ["tokens"], ["money"]),
    *(["gpu", "lock"], ["gpu", "tokens"], ["lock", "money"]),
]

number = st.integers(0, 30)
workers = st.permutations(list(WORKERS))
kinds = st.tuples(
    st.sampled_from(["default", "urgent"]),
    st.integers(0, 1),
    st.sampled_from(["job", "other"]),
    st.sampled_from(NEEDS).map(tuple),
)
members = st.lists(
    st.tuples(st.sampled_from([None, "a", "a", "b"]), st.sampled_from([1, 1, 2, 4])),
    min_size=1,
    max_size=4,
)


@dataclass(eq=False)
class Task:
    id: str
    queue: str
    priority: int
    handler: str
    needs: tuple
    tenant: str | None
    weight: int
    claim: object = None
    worker: str | None = None

    @property
    def kind(self):
        return self.queue, self.priority, self.handler, self.needs


class AdmissionMachine(RuleBasedStateMachine):
    STEPS = 25

    def __init__(self, server):
        super().__init__()
        self.rig = rig = empty_rig(server, lease=10**6)
        for name, slots in SLOTS.items():
            rig.app.resource(name, concurrency=slots)
        rig.app.resource("tokens", rate=f"{RATE}/{PERIOD}s")
        rig.app.resource("money", budget=f"{BUDGET}/{PERIOD}s")
        for worker, (queues, handlers, _) in WORKERS.items():
            rig.join(worker, queues, handlers)
        self.ready, self.running, self.is_paused = [], [], False
        self.now, self.tokens, self.spends = 0, [], []
        self.names = (f"t{n}" for n in itertools.count())

    def free_slots(self, worker):
        return WORKERS[worker][2] - sum(task.worker == worker for task in self.running)

    def has_a_worker(self, task):
        return not (self.is_paused and task.queue == "urgent") and any(
            task.queue in queues and task.handler in handlers and self.free_slots(worker)
            for worker, (queues, handlers, _) in WORKERS.items()
        )

    def fits(self, task):
        def recent(log):
            return sum(amount for at, amount in log if at > self.now - PERIOD)

        def has_room(name):
            if name == "tokens":
                return recent(self.tokens) + task.weight <= RATE
            if name == "money":
                return recent(self.spends) <= BUDGET
            used = sum(each.weight for each in self.running if name in each.needs)
            return not used or used + task.weight <= SLOTS[name]

        return all(map(has_room, task.needs))

    def start(self, claim, worker):
        (task,) = (each for each in self.ready if each.id == claim.id.decode())
        alike = [each for each in self.ready if each.kind == task.kind]

        def count(tenant):
            if tenant is None:
                return sum(t.queue == task.queue and not t.tenant for t in self.running)
            return sum(t.kind == task.kind and t.tenant == tenant for t in self.running)

        assert self.fits(task), "a limit was passed"
        assert next(each for each in alike if each.tenant == task.tenant) is task
        assert count(task.tenant) == min(count(each.tenant) for each in alike), "an unfair turn"
        task.claim, task.worker = claim, worker
        self.ready.remove(task)
        self.running.append(task)
        if "tokens" in task.needs:
            self.tokens.append((self.now, task.weight))
        return task

    def round(self, worker, ended=()):
        """Returns the tasks that started, and whether something is due at once."""
        reply = self.rig.exchange(self.free_slots(worker), worker, ended=ended)
        return [self.start(claim, worker) for claim in reply.claims], reply.next_in == 0

    def rounds(self, order):
        started = []
        for _ in range(100):
            results = [self.round(worker) for worker in order]
            started += (task for tasks, _ in results for task in tasks)
            if not any(tasks or is_due for tasks, is_due in results):
                return started
        raise AssertionError("the workers are never told to rest")

    @initialize(batches=st.lists(st.tuples(kinds, members), min_size=2, max_size=4))
    def begin(self, batches):
        for batch in batches:
            self.enqueue(*batch)

    @rule(kind=kinds, members=members)
    def enqueue(self, kind, members):
        for tenant, weight in members:
            task = Task(next(self.names), *kind, tenant, weight)
            options = {"id": task.id, "queue": task.queue, "priority": task.priority}
            needs = dict.fromkeys(task.needs, weight)
            getattr(self.rig, task.handler).using(**options, needs=needs, tenant=tenant).enqueue()
            self.ready.append(task)

    @rule(n=number, members=members)
    def enqueue_alike(self, n, members):
        if tasks := self.ready + self.running:
            self.enqueue(tasks[n % len(tasks)].kind, members)

    @rule(order=workers)
    def one_round(self, order):
        self.round(order[0])

    @rule(order=workers)
    def settle(self, order):
        self.rounds(order)
        self.rig.advance(1.01)  # Nothing is kept for longer for a task that will not come.
        self.rounds(order)
        for task in self.ready:
            alike = [each for each in self.ready if each.kind == task.kind]
            rivals = [
                each
                for each in self.ready
                if each.kind != task.kind
                and each.priority >= task.priority
                and set(each.needs) & set(task.needs) - {"money"}
                and not (self.is_paused and each.queue == "urgent")
                and not self.fits(each)
            ]
            assert rivals or not (self.has_a_worker(task) and all(map(self.fits, alike))), "stuck"

    @rule(n=number, spend=st.integers(0, 3), again=st.booleans())
    def end_one(self, n, spend, again):
        if self.running:
            self.end(n, spend, again)

    def end(self, n, spend=0, again=False):
        task = self.running.pop(n % len(self.running))
        self.rig.update(task.claim, "spend", str(spend))
        if "money" in task.needs:
            self.spends.append((self.now, spend))
        if again:
            self.ready.append(task)
        report = failure_report("deferred", "again") if again else Report("completed", b"")
        return self.round(task.worker, [(task.claim, report)])[0]

    @rule(order=workers)
    def hand_the_lock_over(self, order):
        self.settle(order)
        for n, holder in enumerate(self.running):
            if "lock" in holder.needs:
                started = self.end(n) + self.rounds(order)
                better = [t for t in self.ready if t.needs == ("lock",) and self.has_a_worker(t)]
                for task in (each for each in started if "lock" in each.needs):
                    assert all(each.priority <= task.priority for each in better), "overtaken"
                return

    @rule(n=number)
    def cancel(self, n):
        if self.ready:
            assert self.rig.app.get(self.ready.pop(n % len(self.ready)).id).cancel()

    @rule(is_paused=st.sampled_from([True, False, False]))
    def pause(self, is_paused):
        self.is_paused = is_paused
        self.rig.run(pauses.change("queue", "urgent", is_paused))

    @rule()
    def pass_time(self):
        self.rig.advance(1000)
        self.now += 1000

    @invariant()
    def the_keys_agree_with_each_other(self):
        audit.assert_consistent(self.rig.link)

    def teardown(self):
        if sys.exception() is None:
            self.drain()
        self.rig.link.close()

    def drain(self):
        """No runnable task waits for ever."""
        self.pause(False)
        while self.ready or self.running:
            while self.running:
                self.end(0)
            self.rounds(list(WORKERS))
            for _ in range(2 * (not self.running)):
                self.pass_time()
                self.rounds(list(WORKERS))
            assert self.running or not self.ready, "nothing runs, and nothing can start"
        audit.assert_no_leak(self.rig.link)
