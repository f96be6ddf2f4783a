"""A model of retention and purge: which tasks are stored, which are trimmed, and what is retried.

The other models predict the tasks' states, so this one reads those from Redis.
"""

import random
from contextlib import suppress
from dataclasses import dataclass, field

import rtq
from rtq._connections import address
from rtq._connections.link import Link
from rtq._operator.changing import changes
from rtq._store import actions, enqueue
from tests.support import audit, writes
from tests.support.rig import Rig

MINUTE, HOUR, DAY = 60, 3600, 86_400
LARGE = "x" * 100_000
# Three large tasks fit under the cap, together with all the small ones. Four do not.
CAP, LARGE_THAT_FIT = "430KB", 3


@dataclass(eq=False)
class Task:
    id: str
    run: "Run"
    is_large: bool = False
    state: str = "ready"
    finished_at: int | None = None
    is_due: bool = False
    """Its own retention has ended."""
    is_trimmed: bool = False
    has_steps: bool = False
    spawner: "Task | None" = None
    waiters: list["Task"] = field(default_factory=list)


@dataclass(eq=False)
class Run:
    """A task that is in no run is a run of its own."""

    id: str
    is_lone: bool = True
    tasks: list[Task] = field(default_factory=list)
    has_expired: bool = False

    @property
    def has_ended(self):
        return all(task.finished_at for task in self.tasks)

    @property
    def ended_at(self):
        return max(task.finished_at for task in self.tasks)

    @property
    def has_data(self):
        worth_it = [t for t in self.tasks if t.is_large or t.has_steps or not self.is_lone]
        return any(not task.is_trimmed for task in worth_it)


class Model:
    def __init__(self, rig, seed):
        self.rig, self.random, self.runs, self.made = rig, random.Random(seed), [], 0
        self.declare(CAP)

    def declare(self, size):
        self.rig.retention(size=size)
        self.rig.join()

    @property
    def tasks(self):
        return [task for run in self.runs for task in run.tasks]

    def pick(self, *states):
        found = [task for task in self.tasks if task.state in states]
        return self.random.choice(found) if found else None

    def new_call(self, run, is_large):
        """Each task has a queue of its own, so that the model can choose which is claimed."""
        self.made += 1
        task = Task(run.id if not run.tasks else f"t{self.made}", run, is_large)
        run.tasks.append(task)
        options = {"id": task.id, "queue": task.id, "max_failures": 1}
        return self.rig.job.using(**options).prepare(LARGE if is_large else "")

    def claim(self, task):
        self.rig.join(queues=[task.id])
        return self.rig.one(task)

    def enqueue(self):
        self.runs.append(run := Run(f"r{self.made}"))
        self.rig.run(enqueue.enqueue([self.new_call(run, self.random.random() < 0.6)]))

    def spawn(self):
        task = self.pick("ready")
        if task and len(task.run.tasks) < 4 and not task.waiters:
            is_large = task.is_large and self.random.random() < 0.5
            task.run.is_lone, task.has_steps, claim = False, True, self.claim(task)
            writes.spawn_all(self.rig, claim, [self.new_call(task.run, is_large)])
            task.run.tasks[-1].spawner = task
            self.rig.defer(claim)

    def wait_for_another(self):
        small = [t for t in self.tasks if not (t.has_steps and t.run.is_lone)]
        small = [t for t in small if not any(each.is_large for each in t.run.tasks)]
        task, other = self.pick("ready"), self.random.choice([None, *small])
        if task and other and other.run is not task.run and not task.waiters:
            self.wait(task, other)

    def wait(self, task, other):
        task.has_steps, claim = True, self.claim(task)
        writes.send(self.rig, claim, writes.wait_for(f"wait-{other.id}", [other.id]))
        other.waiters.append(task)
        self.rig.defer(claim)

    def outlast_a_run(self):
        """A failed task stays for its waiter when the rest of its run is purged."""
        self.runs.append(run := Run(f"r{self.made}", is_lone=False))
        self.rig.run(enqueue.enqueue([self.new_call(run, False)]))
        (first,), claim = run.tasks, self.claim(run.tasks[0])
        writes.spawn_all(self.rig, claim, [self.new_call(run, False)])
        first.has_steps, run.tasks[1].spawner = True, first
        self.rig.fail(claim, fatal=1)
        self.runs.append(other := Run(f"r{self.made}"))
        self.rig.run(enqueue.enqueue([self.new_call(other, False)]))
        self.wait(other.tasks[0], first)
        self.read_states()
        self.purge_these(run.tasks)

    def complete(self):
        if task := self.pick("ready"):
            self.rig.complete(self.claim(task))

    def fail(self):
        if task := self.pick("ready"):
            self.rig.fail(self.claim(task), fatal=1)

    def cancel(self):
        if task := self.pick("ready"):
            self.rig.run(actions.cancel([task.id]))

    def cancel_while_it_runs(self):
        """It stops after housekeeping has measured a task that finished later."""
        task, later = self.pick("ready"), self.pick("ready")
        if task and task.run.is_lone and later.run.is_lone and later is not task:
            claim = self.claim(task)
            self.rig.run(actions.cancel([task.id]))
            self.rig.advance(1)
            self.rig.run(actions.cancel([later.id]))
            self.rig.advance(1)
            self.declare("1GiB")
            self.rig.tidy()
            self.rig.complete(claim)
            self.declare(CAP)

    def retry(self):
        if task := self.pick("failed", "cancelled"):
            refusal = self.rig.run(actions.retry([task.id])).get(task.id)
            is_gone = task.is_trimmed or (task.run.has_expired and not task.run.is_lone)
            assert isinstance(refusal, actions.NotRetained) == is_gone, (task.id, refusal)

    def retry_run(self):
        if task := self.pick("failed", "cancelled"):
            with suppress(rtq.InvalidState, rtq.TaskNotFound):
                self.rig.run(actions.act_on_run("retry", task.run.id))

    def purge(self):
        if task := self.pick(*audit.FINISHED):
            some = self.random.choice([[task], task.run.tasks])
            self.purge_these([each for each in some if each.finished_at])

    def purge_these(self, chosen):
        targets = changes.Targets([each.id for each in chosen])
        result = self.rig.run(changes.apply(changes.purge(), targets, "ann"))
        for each in chosen:
            each.is_due = True
        self.expire()
        stored = {each.id for each in self.tasks}
        assert result.refused == {}
        assert result.kept == [id for id in targets.ids if id in stored]
        assert result.changed == [id for id in targets.ids if id not in stored]

    def pass_time(self):
        self.rig.advance(self.random.choice([10 * MINUTE, 13 * HOUR, 13 * HOUR, 16 * DAY]))

    def squeeze(self):
        """With a cap that nothing fits under, only failed work and new records are left."""
        self.declare("1B")
        self.rig.tidy()
        self.declare(CAP)
        too_new = self.rig.now() - 5 * MINUTE * 1000
        for run in self.under_cap:
            self.trim(run)
            for task in run.tasks:
                task.is_due |= run.ended_at <= too_new
        # How many tasks of other runs come due before the total is down to zero is left open.
        kept = {entry.split()[1] for entry in audit.members(self.rig.link, "index:kept")}
        for task in self.tasks:
            if task.id in kept and not task.is_due:
                assert task.state != "failed", task.id
                assert task.finished_at <= too_new, task.id
                task.is_due = True
        self.expire()

    @property
    def under_cap(self):
        """The completed and cancelled runs, oldest first."""
        ended = [run for run in self.runs if run.has_ended and not run.has_expired]
        left_over = [task for run in self.runs if run.has_expired for task in run.tasks]
        ended += [Run(t.id, tasks=[t]) for t in left_over if t.state != "failed"]
        return sorted((run for run in ended if not self.has_failed(run)), key=lambda r: r.ended_at)

    def has_failed(self, run):
        def is_unhandled(task):
            return task.state != "completed" and (not task.spawner or is_unhandled(task.spawner))

        has_failure = any(task.state == "failed" and is_unhandled(task) for task in run.tasks)
        return has_failure and run.tasks[0].state != "cancelled"

    def trim(self, run):
        if run.has_data:
            for task in run.tasks:
                task.is_trimmed = True

    def expire(self):
        def is_needed(task):
            return any(w.state != "completed" and not w.run.has_expired for w in task.waiters)

        for run in self.runs:
            run.has_expired = run.has_ended and all(task.is_due for task in run.tasks)
        for run in self.runs:
            if run.has_expired:
                run.tasks = self.with_spawners([task for task in run.tasks if is_needed(task)])
        self.runs = [run for run in self.runs if run.tasks]

    def with_spawners(self, needed):
        """A subtask that can be retried keeps the first task of its run, which owns its caps."""
        if any(task.state != "completed" and task.id != task.run.id for task in needed):
            return list(dict.fromkeys([needed[0].run.tasks[0], *needed]))
        return needed

    def read_states(self):
        for task in self.tasks:
            if record := audit.fields(self.rig.link, f"task:{task.id}"):
                finished_at = int(record.get("finished_at", 0)) or None
                assert finished_at or not task.is_trimmed, f"{task.id} is back without its data"
                task.is_due &= finished_at == task.finished_at
                task.state, task.finished_at = record.get("state", "ready"), finished_at

    def keep_house(self):
        self.rig.advance(1)
        audit.ask(self.rig.link, "HDEL", f"{self.rig.link.prefix}meta", "swept_at")
        self.rig.tidy()
        audit.ask(self.rig.link, "HDEL", f"{self.rig.link.prefix}meta", "swept_at")
        self.rig.tidy()
        now = self.rig.now()
        for task in self.tasks:
            days = 30 if task.state == "failed" else 1
            task.is_due |= bool(task.finished_at) and task.finished_at <= now - days * DAY * 1000
        self.expire()
        runs = self.under_cap
        for run in runs:
            if sum(t.is_large and not t.is_trimmed for r in runs for t in r.tasks) > LARGE_THAT_FIT:
                self.trim(run)

    def check(self):
        link = self.rig.link
        stored = {key.removeprefix("task:") for key in audit.keys(link, "task:*")}
        assert stored == {task.id for task in self.tasks}
        with_data = {key.removeprefix("payload:") for key in audit.keys(link, "payload:*")}
        assert with_data == {task.id for task in self.tasks if not task.is_trimmed}
        for task in self.tasks:
            if task.finished_at and not task.run.has_expired:
                assert "size" in audit.fields(link, f"task:{task.id}"), f"{task.id} is not counted"
        self.check_sizes()

    def check_sizes(self):
        link = self.rig.link
        records = {key[5:]: audit.fields(link, key) for key in audit.keys(link, "task:*")}
        audit.assert_sizes_match(link, {id: {"state": "ready"} | r for id, r in records.items()})

    def play(self):
        moves = {self.enqueue: 16, self.spawn: 10, self.wait_for_another: 8, self.complete: 14}
        moves |= {self.fail: 7, self.cancel: 5, self.cancel_while_it_runs: 3, self.retry: 6}
        moves |= {self.retry_run: 3, self.purge: 5, self.pass_time: 6, self.squeeze: 2}
        moves |= {self.outlast_a_run: 2}
        for move in self.random.choices(list(moves), moves.values(), k=60):
            print(move.__name__)
            move()
            self.read_states()
            self.check_sizes()
            self.keep_house()
            self.check()
        audit.assert_consistent(self.rig.link)
        audit.assert_no_leak(self.rig.link)


def explore(server, examples, seeded=True, shrink=False):
    link, first = (
        Link(address.parse(server.url), "default"),
        0 if seeded else random.getrandbits(32),
    )
    try:
        for seed in range(first, first + examples):
            print("seed", seed)
            server.client.flushall()
            Model(Rig(link), seed).play()
    finally:
        link.close()
