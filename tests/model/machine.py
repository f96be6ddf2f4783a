"""Random operations on the real scripts and on the model, compared after every step.

Every duration is hundreds of seconds, so the real time that a run takes decides nothing. Rules
choose their targets by number, so that Hypothesis can replay and shrink them.
"""

import itertools
import sys

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    rule,
    run_state_machine_as_test,
)

from rtq._attempts.reports import failure_report
from rtq._connections import address
from rtq._connections.link import Link
from rtq._store import actions, pauses, tasks
from tests.model.model import COOLDOWN, LEASE, PERIOD, RATE, THRESHOLD
from tests.model.records import Task
from tests.model.steps import StepModel
from tests.support import audit
from tests.support.rig import Rig, ids

number = st.integers(0, 30)
rarely = st.sampled_from([False, False, False, True])
ending = st.sampled_from(["completed", "error", "outage", "outage", "crashed", "fatal", "deferred"])
# The options that rtq and the model call by the same name.
STATED = ("priority", "max_failures", "max_deferrals", "max_followups", "max_steps")
PLAIN = {
    **dict.fromkeys(["runs_anyway", "unapproved"], False),
    **dict.fromkeys(["unique", "budget"], None),
    **dict.fromkeys(["needs", "parents"], ()),
    "priority": 1,
    "delay": 0,
    "max_failures": 3,
    "max_deferrals": 9,
    "max_followups": 3,
    "max_steps": 10_000,
}


def pick(items, n):
    items = list(items)
    return items[-1 - n % len(items)] if items else None


def empty_rig(server, **options):
    """Each example begins on a server that has no data."""
    server.client.flushall()
    return Rig(Link(address.parse(server.url), "default"), **options)


class Machine(RuleBasedStateMachine):
    """The rules that the machines of queues, agents and holds share."""

    STEPS = 40

    def __init__(self, server):
        super().__init__()
        self.rig = rig = empty_rig(server, lease=LEASE)
        rig.resource("llm", threshold=THRESHOLD, cooldown=COOLDOWN, max_cooldown=COOLDOWN)
        rig.resource("db", concurrency=1)
        rig.resource("api", rate=f"{RATE}/{PERIOD}s")
        self.model, self.claims = StepModel(), []
        self.names = (f"t{n}" for n in itertools.count())

    def turn_switch(self, action):
        """Open or reset the breaker, or pause or resume the queue."""
        if action == "open":
            self.rig.app.breaker("llm").open(COOLDOWN)
            self.model.trip()
        elif action == "reset":
            self.rig.app.breaker("llm").reset()
            self.model.reset()
        else:
            self.model.paused = action == "pause"
            self.rig.run(pauses.change("queue", "default", self.model.paused))

    def task(self, n):
        return pick(self.model.tasks.values(), n)

    def owner(self, claim):
        """The task, if the claim is still its current one."""
        task = self.model.tasks[claim.id.decode()]
        return task if task.token == claim.token else None

    def held(self, n, stale=False):
        return pick((claim for claim in self.claims if stale != bool(self.owner(claim))), n)

    def enqueue(self, given, twice=False):
        given = PLAIN | given
        parents = list(dict.fromkeys(filter(None, map(self.task, given.pop("parents")))))
        delay, needs, unique = given.pop("delay"), set(given.pop("needs")), given.pop("unique")
        task = Task(
            next(self.names),
            parents=parents,
            needs=needs,
            not_before=self.model.now + delay,
            **given,
        )
        task.unique = None if parents else unique
        call = self.rig.job.using(
            **{name: given[name] for name in STATED},
            id=task.id,
            needs=needs,
            after=ids(parents),
            on_parent_failure="run" if task.runs_anyway else "fail",
            delay=delay,
            approval=task.unapproved,
            unique=task.unique,
            budget=task.budget and float(task.budget),
        ).prepare()
        for _ in range(1 + twice):
            assert ids(self.rig.app.enqueue_many([call])) == [self.model.add(task).id]

    @rule(count=st.integers(1, 4), repeat=rarely)
    def claim(self, count, repeat=False):
        rig, model = self.rig, self.model
        while count:
            round = next(rig._rounds)
            reply = rig.exchange(count, round=round)
            if repeat:
                assert ids(rig.exchange(count, round=round).claims) == ids(reply.claims)
            for claim in reply.claims:
                task = model.tasks.get(claim.id.decode())
                assert task, f"{claim.id} should not exist"
                assert model.can_start(task), f"{task.id} may not start"
                free = [t for t in model.tasks.values() if not t.needs and model.can_start(t)]
                rivals = [] if task.is_held else [t for t in free if not t.is_held]
                model.start(task, claim.token)
                assert model.probe is task or all(t.priority <= task.priority for t in rivals)
                self.claims.append(claim)
            count -= len(reply.claims)
            if not reply.joined:
                rig.join()
            elif reply.next_in is None or reply.next_in > 0.2:
                break
            elif reply.next_in:
                rig.advance(0.11)  # The turn to probe passes to the next lane.
        assert not (count and any(map(model.can_start, model.tasks.values()))), "a task is stuck"

    @rule(n=number, outcome=ending, extra=st.integers(0, 2), stale=rarely, twice=rarely)
    def end(self, n, outcome, extra=0, stale=False, twice=False):
        if not (claim := self.held(n, stale)):
            return
        rig, followups = self.rig, [next(self.names) for _ in range(extra)]
        delay, approval, result = 1500 * (extra == 1), extra == 2, claim.token
        for _ in range(1 + twice):
            match outcome:
                case "completed":
                    rig.complete(
                        claim, result, [rig.job.using(id=id).prepare() for id in followups]
                    )
                case "outage":
                    rig.outage(claim)
                case "deferred":
                    rig.defer(claim, delay_ms=delay * 1000, approval=int(approval) or None)
                case "fatal":
                    rig.fail(claim, fatal=1)
                case _:
                    rig.end(claim, failure_report(outcome, "boom"))
        if task := self.owner(claim):
            self.model.end(task, outcome, followups, result=result, delay=delay, approval=approval)

    @rule(
        seconds=st.sampled_from([1000, 2000]),
        survivors=st.lists(number, max_size=2),
        reap=st.booleans(),
    )
    def pass_time(self, seconds, survivors=(), reap=True):
        rig, model = self.rig, self.model
        rig.advance(seconds)
        model.now += seconds
        for claim in filter(None, map(self.held, survivors)):
            task, reply = self.owner(claim), rig.beat(claim)
            assert bool(reply.must_wind_down) == task.finishes_steps
            assert bool(reply.must_stop) == (task.revoked and not task.finishes_steps)
            model.beat(task)
        if reap:
            assert sorted(rig.reap()) == sorted(ids(model.reap()))
        model.propagate()
        rig.exchange()  # Opens the gates that are due.

    @rule(n=number)
    def cancel(self, n):
        task = self.task(n)
        assert self.rig.app.get(task.id).cancel() == self.model.cancel(task)

    @rule(n=number)
    def retry(self, n):
        if task := pick((t for t in self.model.tasks.values() if t.ended), n):
            assert (not self.rig.run(actions.retry([task.id]))) == self.model.retry(task)

    @invariant()
    def the_keys_agree_with_each_other(self):
        audit.assert_consistent(self.rig.link)

    @invariant()
    def redis_agrees_with_the_model(self):
        rig, model = self.rig, self.model
        assert sum(rig.app.counts().values()) == len(model.tasks)
        assert rig.app.breaker("llm").state == model.breaker
        infos = rig.run(tasks.infos(list(model.tasks)))
        for info, task in zip(infos, model.tasks.values(), strict=True):
            state = "running" if info.state in ("claimed", "in_progress") else info.state
            assert (state, info.reason) == (model.state(task), task.reason), task.id
            assert (info.failures, info.deferrals) == (task.failures, task.deferrals), task.id
            assert (info.spent, info.checkpoint, info.result) == (
                float(task.spent),
                task.checkpoint,
                task.result,
            )
            assert task.starts <= task.max_failures + task.max_deferrals + task.steps_counted
            assert task.steps_counted <= task.max_steps

    def teardown(self):
        if sys.exception() is None:
            self.drain()
        self.rig.link.close()

    def clear_the_way(self):
        """Do what only a person can, so that every task can end."""
        for task in self.model.tasks.values():
            if task.unapproved and self.model.state(task) == "pending":
                self.rig.app.get(task.id).approve()
                self.model.approve(task)

    def drain(self):
        for _ in range(len(self.model.tasks) + 3):
            self.clear_the_way()
            self.claim(100)
            while self.held(0):
                self.end(0, "completed")
            if all(task.ended for task in self.model.tasks.values()):
                break
            self.pass_time(2000)
        self.redis_agrees_with_the_model()
        self.the_keys_agree_with_each_other()
        assert all(task.ended for task in self.model.tasks.values())
        audit.assert_no_leak(self.rig.link)


def explore(machine, server, examples, *, seeded=True, shrink=True):
    chosen = settings(
        max_examples=examples,
        stateful_step_count=machine.STEPS,
        deadline=None,
        derandomize=seeded,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate, *[Phase.shrink] * shrink],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(lambda: machine(server), settings=chosen)
