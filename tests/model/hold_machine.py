"""Tasks that are held for a fix, among ordinary ones, while the worker's build keeps changing."""

from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from rtq._attempts.reports import failure_report
from rtq._store import actions, holds, tasks
from tests.model.machine import Machine, number, pick, rarely
from tests.model.steps import StepModel
from tests.support import audit

options = st.fixed_dictionaries(
    {
        "priority": st.integers(0, 1),
        "needs": st.sampled_from([(), (), ["db"], ["api"], ["llm"]]),
        "max_deferrals": st.sampled_from([0, 9]),
    }
)
build = st.sampled_from(["a", "b", "ab", "a,b"])
cause = st.sampled_from(["c" * 12, "c" * 12, "d" * 12])


class HoldModel(StepModel):
    def __init__(self):
        super().__init__()
        self.build, self.announced = "", []

    def may_be_claimed(self, task):
        return self.build not in task.tried_by if task.is_held else super().may_be_claimed(task)

    def state(self, task):
        return "pending" if task.is_held else super().state(task)

    def start(self, task, token):
        super().start(task, token)
        task.is_held, task.claimed_by = False, self.build

    def deploy(self, build):
        if build != self.build:
            self.build = build
            for task in self.tasks.values():
                task.claimed_by = None

    def finish(self, task, state, reason=None, gently=False):
        task.is_held, task.cause, task.tried_by = False, None, []
        super().finish(task, state, reason, gently)

    def conclude(self, task, outcome, **how):
        if outcome in ("held", "shutdown"):
            task.starts -= 1
        if outcome in ("held", "completed"):
            task.choice = None
        if outcome == "held":
            if all(other.cause != how["cause"] for other in self.tasks.values()):
                self.announced.append(how["cause"])
            task.is_held, task.cause = True, how["cause"]
            if task.claimed_by is not None:
                task.tried_by.append(task.claimed_by)
            return
        task.tried_by = []
        if outcome != "shutdown":
            super().conclude(task, outcome, **how)

    def retry(self, task, choice=None):
        if not task.is_held:
            return not choice and super().retry(task)
        task.is_held, task.tried_by, task.choice = False, [], choice
        return True


class HoldMachine(Machine):
    STEPS = 30

    def __init__(self, server):
        super().__init__(server)
        self.model = HoldModel()

    @initialize(batch=st.lists(options, min_size=2, max_size=5))
    def begin(self, batch):
        for each in batch:
            self.enqueue(each)

    @rule(given=options)
    def enqueue_one(self, given):
        self.enqueue(given)

    def stop(self, claim, outcome, report, twice=False, **how):
        for _ in range(1 + twice):
            self.rig.end(claim, report)
        self.model.end(self.owner(claim), outcome, **how)

    @rule(causes=st.lists(cause, min_size=1, max_size=3), twice=rarely)
    def diverge(self, causes, twice=False):
        for each in causes:
            self.claim(1)
            if claim := self.held(0):
                report = failure_report("held", "boom", cause=each, call="ca11", can_choose=1)
                self.stop(claim, "held", report, twice, cause=each)

    @rule(n=number)
    def shut_down(self, n):
        if claim := self.held(n):
            self.stop(claim, "shutdown", failure_report("interrupted", "SIGTERM", uncharged=1))

    @rule(build=build, then=st.sampled_from([None, "held", "held", "error", "completed"]))
    def deploy(self, build, then):
        self.rig.join(build=build)
        self.model.deploy(build)
        if then == "held":
            self.diverge(["c" * 12])
        elif then:
            self.claim(1)
            self.end(0, then)
            self.diverge(["c" * 12])

    @rule(n=number, choice=st.sampled_from([None, "reuse", "as_new"]))
    def choose(self, n, choice):
        task = pick((t for t in self.model.tasks.values() if t.is_held), n) or self.task(n)
        refusals = self.rig.run(actions.retry([task.id], **{choice: True} if choice else {}))
        assert (not refusals) == self.model.retry(task, choice)

    @rule(action=st.sampled_from(["open", "reset", "pause", "resume", "resume", "tidy"]))
    def operate(self, action):
        if action == "tidy":
            self.rig.tidy()
        else:
            self.turn_switch(action)

    @rule(build=build, actions=st.sampled_from([("pause", "resume"), ("open", "reset")]))
    def deploy_while_blocked(self, build, actions):
        self.deploy(build, None)
        for action in actions:
            self.operate(action)
            self.claim(2)

    @invariant()
    def the_holds_agree(self):
        rig, modelled = self.rig, self.model.tasks
        for info, task in zip(rig.run(tasks.infos(list(modelled))), modelled.values(), strict=True):
            hold = info.hold and (info.hold.cause, info.hold.builds)
            assert hold == ((task.cause, task.tried_by) if task.is_held else None), task
            assert audit.fields(rig.link, f"task:{task.id}").get("choice") == task.choice, task
        counts = Counter(task.cause for task in modelled.values() if task.is_held)
        assert {each.cause: each.count for each in rig.run(holds.causes()).shown} == counts
        assert [event.subject for event in rig.events("tasks_held")] == self.model.announced

    def clear_the_way(self):
        self.operate("resume")
        self.deploy("fix", None)
        super().clear_the_way()
