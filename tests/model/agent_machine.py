"""Durable handlers and their runs. An attempt's calls are random, as if its code kept changing."""

from collections import Counter, defaultdict
from fractions import Fraction

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

import rtq
from rtq._attempts.reports import failure_report
from rtq._store import actions, work
from tests.model import calls
from tests.model.machine import Machine, number, pick, rarely
from tests.support import writes

NEWEST = 6

options = st.fixed_dictionaries(
    {
        "priority": st.just(0),
        "parents": st.sampled_from([[], [], [], [0], [1]]),
        "runs_anyway": rarely,
        "unique": st.sampled_from([None, None, None, "key"]),
        "max_failures": st.integers(1, 2),
        "max_deferrals": st.sampled_from([1, 9]),
        "max_steps": st.sampled_from([20, 20, 3]),
        "budget": st.sampled_from([None, Fraction(3, 10)]),
        "max_followups": st.sampled_from([6, 6, 2]),
    }
)
ENDINGS = [
    *["suspended"] * 4,
    "subtask_failed",
    "fatal",
    "completed",
    "outage",
    "interrupted",
    None,
]
ending = st.sampled_from(ENDINGS)


def has_asked(task):
    return any(step.kind == "ask" for step in task.steps.values())


def allowed(action, *args):
    try:
        return action(*args) is not False
    except rtq.InvalidState:
        return False


class AgentMachine(Machine):
    STEPS = 30

    def __init__(self, server):
        super().__init__(server)
        self.last_batch = None
        self.question_ids = defaultdict(dict)

    def among(self, n, condition):
        return pick(filter(condition, self.model.tasks.values()), n)

    @initialize(batch=st.lists(options, min_size=1, max_size=2))
    def begin(self, batch):
        for each in batch:
            self.enqueue(each)

    @rule(given=options)
    def enqueue_one(self, given):
        self.enqueue(given)

    def attempt(self, n=0):
        """A claim whose attempt is open."""
        if not self.held(0):
            self.claim(2)
        return self.held(n) or self.fresh_attempt()

    def fresh_attempt(self, **given):
        """The claim of a new task, which is the newest of both."""
        self.enqueue({"priority": 2, "max_followups": 9} | given)
        self.claim(1)
        return self.held(0)

    def write(self, claim, batch):
        self.last_batch = claim, batch, writes.batch(self.rig, claim, *(c.write for c in batch))
        return self.send_last_batch()

    def send_last_batch(self):
        """Returns the keys of the waits that timed out."""
        claim, batch, updates = self.last_batch
        task, replies = self.owner(claim), self.rig.run(work.update(updates))
        late = []
        for call, reply in zip(batch, replies, strict=True):
            is_paid_for = task and task.finishes_steps and call.write.kind in ("step", "forget")
            outcome = task and (not task.revoked or is_paid_for) and call.apply(task)
            self.model.propagate()
            may_write = task and (not task.revoked or task.finishes_steps)
            assert (reply is not None) == bool(may_write), call.key
            if reply is not None:
                assert ("over" in reply) == task.revoked, call.key
                assert ("timed_out" in reply) == (outcome == "timed_out"), call.key
                late += [call.key] * (outcome == "timed_out")
        return late

    @rule(n=number, chosen=st.lists(calls.choice, min_size=1, max_size=3), stale=rarely)
    def call(self, n, chosen, stale=False):
        if claim := self.held(n, stale) if stale else self.attempt(n):
            task = self.model.tasks[claim.id.decode()]
            late = self.write(claim, [calls.make(self, task, *each) for each in chosen])
            if late and n % 2:
                self.write(claim, [calls.go_on_from_timeout(self, key) for key in late])

    @rule()
    def lose_a_reply(self):
        """The batch is sent again, whatever has happened since."""
        if self.last_batch:
            self.send_last_batch()

    @rule(n=number, outcome=ending, twice=rarely)
    def stop(self, n, outcome, twice=False):
        if not (claim := outcome and self.held(n)):
            return
        task, how = self.owner(claim), {}
        spawned = [step.task for step in task.steps.values() if step.task]
        if outcome == "suspended":
            question = next((wait.key for wait in self.model.open_questions(task)), None)
            report = writes.suspension(question)
        elif outcome == "subtask_failed" and spawned:
            how["subtask"] = min(spawned, key=lambda each: not each.is_down)
            report = failure_report("error", "boom", subtask=how["subtask"].id, fatal=1)
        else:
            self.end(n, outcome.replace("subtask_failed", "error"), twice=twice)
            return
        for _ in range(1 + twice):
            self.rig.end(claim, report)
        self.model.end(task, outcome, **how)

    @rule(turns=st.lists(st.tuples(st.lists(calls.choice, max_size=3), ending), max_size=4))
    def work(self, turns):
        for chosen, outcome in turns:
            self.call(0, chosen)
            self.stop(0, outcome)
            self.redis_agrees_with_the_model()

    @rule(n=number, count=st.integers(1, 2))
    def let_a_failure_escape(self, n, count):
        if claim := self.held(n):
            self.write(claim, [calls.forget(self, list(self.owner(claim).steps)[::-1][:count])])
            if self.owner(claim):
                self.end(n, "error")

    @rule(n=number, name=calls.signal_name, key=st.sampled_from([None, None, "once"]))
    def send(self, n, name, key):
        self.signal(self.among(n, lambda task: task.waits) or self.task(n), name, key)

    def signal(self, task, name, key=None):
        accepted, value = self.model.send(task, name, key)
        assert allowed(lambda: self.rig.app.get(task.id).send(name, value, key=key)) == accepted

    @rule(n=number, approved=st.booleans(), naming=st.sampled_from([None, "current", "earlier"]))
    def answer(self, n, approved, naming):
        if task := self.among(n, lambda task: task.unapproved or has_asked(task)):
            self.give_answer(task, approved, naming)

    def give_answer(self, task, approved, naming):
        self.compare_question(task)
        ids, posed = self.question_ids[task], self.model.posed(task)
        earlier = pick((id for step, id in ids.items() if step is not posed), 0)
        named = {"current": ids.get(posed), "earlier": earlier}.get(naming)
        action = actions.approve if approved else actions.reject
        is_accepted = not self.rig.run(action([task.id], question=named))
        is_stale = naming == "earlier" and earlier
        assert is_accepted == (not is_stale and self.model.approve(task, approved))

    @rule(n=number, at=number)
    def retry_from_a_step(self, n, at):
        if task := self.among(n, lambda task: task.steps):
            self.rewind(task, pick(task.steps, at))

    def rewind(self, task, key):
        assert self.rig.app.get(task.id).cancel() == self.model.cancel(task)
        is_accepted = not self.rig.run(actions.retry([task.id], from_step=key))
        assert is_accepted == self.model.retry_from(task, key)

    @rule(n=number, action=st.sampled_from(["cancel", "retry", "retry"]))
    def act_on_a_run(self, n, action):
        self.act_on_run_of(self.task(n), action)

    def act_on_run_of(self, task, action):
        expected = getattr(self.model, f"{action}_run")(task.first)
        assert allowed(getattr(self.rig.app.get_run(task.first.id), action)) == expected

    @invariant()
    def steps_and_runs_agree(self):
        """For the newest tasks, which the rules favour; the last comparison takes in all."""
        self.compare_steps_and_runs(list(self.model.tasks.values())[-NEWEST:])

    def compare_steps_and_runs(self, tasks):
        app, model = self.rig.app, self.model
        for task in tasks:
            if task.began:
                assert calls.as_stored(app.get(task.id).steps()) == calls.as_modelled(task), task
                self.compare_question(task)
            if task.first is task:
                info, counts = app.get_run(task.id).info(), Counter()
                for state, count in info.counts.items():
                    counts["running" if state in ("claimed", "in_progress") else state] += count
                expected = model.run_state(task), model.run_counts(task), float(task.spent)
                assert (info.state, counts, info.spent) == expected, task

    def compare_question(self, task):
        if not has_asked(task):
            return
        posed, ids = self.model.posed(task), self.question_ids[task]
        shown = [w for w in self.rig.app.get(task.id).info().waiting_on if w.kind == "question"]
        assert [wait.text for wait in shown] == [step.key for step in filter(None, [posed])]
        if posed:
            ids[posed] = shown[0].subject
        assert len(set(ids.values())) == len(ids), "two questions have one id"

    def drain(self):
        self.compare_steps_and_runs(self.model.tasks.values())
        super().drain()

    def clear_the_way(self):
        for task in self.model.tasks.values():
            if task.suspended or task.not_before > self.model.now:
                assert self.rig.app.get(task.id).cancel() == self.model.cancel(task)
        super().clear_the_way()
