"""Tasks whose concurrent branches have steps with needs, beside tasks with needs of their own.

This plays the runner, and judges what rtq admits by the rules of docs/reference/limits.md
and docs/contributing/bounds.md.
"""

import itertools
import sys
import time
from dataclasses import dataclass, field

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from rtq._attempts import writes
from rtq._attempts.reports import Report, failure_report
from tests.model.machine import empty_rig, number, pick
from tests.needs import steps
from tests.support import audit

SLOTS, RATE, PERIOD, COOLDOWN = {"gpu": 3, "lock": 1}, 3, 1500, 500
NEEDS = [
    *({"lock": 1}, {"lock": 1}, {"gpu": 1}, {"gpu": 2}, {"llm": 1}, {"llm": 2}, {"crm": 1}),
    *({"gpu": 2, "lock": 1}, {"llm": 1, "lock": 1}, {"crm": 1, "gpu": 1}),
]
# A grant lapses after a real second, so what depends on it is checked only if less has passed.
SURELY_GRANTED_SECONDS = 0.8

plans = st.tuples(
    st.sampled_from([0, 0, 1]),
    st.sampled_from([{}, {}, {}, {"lock": 1}, {"gpu": 1}]),
    st.lists(st.lists(st.sampled_from(NEEDS), min_size=1, max_size=2), min_size=1, max_size=2),
)


@dataclass(eq=False)
class Step:
    key: str
    needs: dict
    arrival: int | None = None
    """Set while it waits."""
    was_woken: bool = False
    granted_at: float | None = None
    slots: dict | None = None
    """Set while it runs."""
    is_probe: bool = False


@dataclass(eq=False)
class Task:
    id: str
    priority: int
    needs: dict
    branches: list = field(default_factory=list)
    claim: object = None

    @property
    def steps(self):
        """The step that each branch has reached."""
        return [branch[0] for branch in self.branches if branch]


class NeedsMachine(RuleBasedStateMachine):
    STEPS = 25

    def __init__(self, server):
        super().__init__()
        self.rig = rig = empty_rig(server, lease=10**6)
        for name, slots in SLOTS.items():
            rig.app.resource(name, concurrency=slots)
        rig.app.resource("llm", rate=f"{RATE}/{PERIOD}s")
        rig.resource("crm", threshold=1, cooldown=COOLDOWN, max_cooldown=COOLDOWN)
        self.tasks, self.starts, self.now, self.numbers = [], [], 0, itertools.count()
        self.crm_opened_at, self.began_before_opening = None, set()
        self.looked_at = time.monotonic()

    def all_steps(self):
        return [(task, step) for task in self.tasks for step in task.steps]

    def waiting(self):
        return [(task, step) for task, step in self.all_steps() if step.arrival is not None]

    def slots_used(self, name):
        of_tasks = sum(task.needs.get(name, 0) for task in self.tasks if task.claim)
        return of_tasks + sum((step.slots or {}).get(name, 0) for _, step in self.all_steps())

    def slots_for(self, task, step):
        held = task.needs if task.claim else {}
        return {name: n for name, n in step.needs.items() if name in SLOTS and name not in held}

    def fits(self, task, step):
        recent = sum(weight for at, weight in self.starts if at > self.now - PERIOD)
        is_crm_shut = self.crm_opened_at is not None and (
            self.now < self.crm_opened_at + COOLDOWN or any(s.is_probe for _, s in self.all_steps())
        )
        return (
            all(self.slots_used(k) + n <= SLOTS[k] for k, n in self.slots_for(task, step).items())
            and recent + step.needs.get("llm", 0) <= RATE
            and not ("crm" in step.needs and is_crm_shut)
        )

    def note_grants(self):
        """A step that is woken here was not when this last looked."""
        looked_at, self.looked_at = self.looked_at, time.monotonic()
        woken = []
        for task, step in self.waiting():
            row = audit.rows_of(self.rig.link, f"waiting_steps:{task.id}").get(step.key, {})
            if "woken" in row and not step.was_woken:
                step.was_woken, step.granted_at = True, looked_at
                woken.append((task, step))
        for task, step in woken:
            for owner, other in self.waiting():
                is_alike = (owner.priority, other.needs) == (task.priority, step.needs)
                if is_alike and not (task.needs or owner.needs) and other.arrival < step.arrival:
                    assert other.was_woken, "woken out of turn"

    def ask(self, task, step):
        self.note_grants()
        answer = steps.start(self.rig, task.claim, step.needs, step.key)
        if answer != "go":
            is_timely = time.monotonic() - (step.granted_at or 0) < SURELY_GRANTED_SECONDS
            is_simple = "crm" not in step.needs and not task.needs
            assert not (is_timely and is_simple), "woken in vain"
            step.granted_at = None
            step.arrival = next(self.numbers) if step.arrival is None else step.arrival
            return
        assert self.fits(task, step), "a limit or a breaker was passed"
        self.note_grants()
        self.check_order(task, step)
        step.arrival, step.slots = None, self.slots_for(task, step)
        step.was_woken, step.granted_at = False, None
        step.is_probe = "crm" in step.needs and self.crm_opened_at is not None
        self.began_before_opening.discard(step)
        self.starts.append((self.now, step.needs.get("llm", 0)))

    def check_order(self, task, step):
        if step.was_woken or task.needs.keys() & step.needs or "crm" in step.needs:
            return
        arrival = float("inf") if step.arrival is None else step.arrival
        for owner, other in self.waiting():
            is_ahead = (-owner.priority, other.arrival) < (-task.priority, arrival)
            is_rival = len(other.needs) == 1 and other.needs.keys() <= step.needs.keys()
            assert other.was_woken or not (is_ahead and is_rival), "overtaken"

    def go_on(self, task):
        """What a handler does: each branch that is not running asks to start its step."""
        for step in task.steps:
            if step.slots is None:
                self.ask(task, step)
        if not task.steps:
            self.end_attempt(task, Report("completed", b""))
            self.tasks.remove(task)

    def end_attempt(self, task, report):
        self.rig.end(task.claim, report)
        task.claim = None
        for step in task.steps:
            step.slots, step.is_probe = None, False
            if report.outcome != "suspended":
                step.arrival, step.was_woken, step.granted_at = None, False, None

    def claim(self, count):
        claimed = []
        for claim in self.rig.claim(count):
            (task,) = (each for each in self.tasks if each.id == claim.id.decode())
            task.claim = claim
            claimed.append(task)
        assert all(self.slots_used(name) <= slots for name, slots in SLOTS.items())
        for task in claimed:
            self.go_on(task)
        return claimed

    def take_turns(self):
        """Each step that waits in place and has been woken asks again."""
        due = [
            (task, step)
            for task, step in self.waiting()
            if task.claim
            and step.key.encode() in self.rig.write(task.claim, writes.PollWaits(False))["keys"]
        ]
        for task, step in due:
            self.ask(task, step)
        return due

    @initialize(some=st.lists(plans, min_size=3, max_size=6))
    def begin(self, some):
        for plan in some:
            self.enqueue(plan)
        self.claim(10)

    @rule(plan=plans)
    def enqueue(self, plan):
        priority, needs, branches = plan
        id = self.rig.add(priority=priority, needs=needs, max_deferrals=0).id
        branches = [[Step(f"s{next(self.numbers)}", each) for each in row] for row in branches]
        self.tasks.append(Task(id, priority, needs, branches))

    @rule(count=st.integers(1, 3))
    def claim_some(self, count):
        self.claim(count)

    @rule(n=number, is_outage=st.booleans(), goes_on=st.booleans())
    def end_step(self, n, is_outage=False, goes_on=True):
        running = [(task, step) for task, step in self.all_steps() if step.slots is not None]
        if not running:
            return
        task, step = pick(running, n)
        is_outage = is_outage and "crm" in step.needs
        ending = {"outcome": "outage", "resources": "crm"} if is_outage else {}
        steps.end(self.rig, task.claim, key=step.key, **ending)
        is_heard = step.is_probe or (
            self.crm_opened_at is None and step not in self.began_before_opening
        )
        if is_outage and is_heard:
            self.crm_opened_at = self.now
            self.began_before_opening = {each for _, each in running}
        elif step.is_probe:
            self.crm_opened_at = None
        assert (self.rig.app.breaker("crm").state == "closed") == (self.crm_opened_at is None)
        branch = next(each for each in task.branches if each[:1] == [step])
        branch.pop(0)
        if branch:
            self.ask(task, branch[0])
        elif not task.steps:
            self.go_on(task)
        if goes_on:
            self.take_turns()

    @rule(n=number)
    def ask_again(self, n):
        """As a step does in a replay, or in case a hint was lost."""
        if found := pick(((task, step) for task, step in self.waiting() if task.claim), n):
            self.ask(*found)

    @rule()
    def suspend(self):
        for task in self.tasks:
            if task.claim and all(step.slots is None for step in task.steps):
                self.end_attempt(task, steps.SUSPENDED)

    @rule(n=number)
    def crash(self, n):
        if task := pick((each for each in self.tasks if each.claim), n):
            self.end_attempt(task, failure_report("interrupted", "killed", uncharged=1))

    @rule(n=number)
    def cancel(self, n):
        if task := pick(self.tasks, n):
            assert self.rig.app.get(task.id).cancel()
            if task.claim:
                self.end_attempt(task, failure_report("cancelled", "stopped"))
            self.tasks.remove(task)

    @rule()
    def pass_time(self):
        self.note_grants()
        self.rig.advance(1000)
        self.now += 1000
        for _, step in self.waiting():
            step.granted_at = None

    def run_until_quiet(self):
        for _ in range(100):
            if not (self.claim(100) + self.take_turns()):
                return
        raise AssertionError("steps are woken without end")

    @rule()
    def settle(self):
        self.run_until_quiet()
        self.note_grants()
        for task, step in self.waiting():
            others = [s.needs for t, s in self.waiting() if s is not step and not self.fits(t, s)]
            others += (each.needs for each in self.tasks if not each.claim)
            has_rival = any(each.keys() & step.needs for each in others)
            assert has_rival or step.was_woken or not self.fits(task, step), "stuck"

    @invariant()
    def the_keys_agree_with_each_other(self):
        audit.assert_consistent(self.rig.link)

    def teardown(self):
        if sys.exception() is None:
            self.drain()
        self.rig.link.close()

    def drain(self):
        """Every task ends, and none is charged a deferral."""
        quiet = 0
        while self.tasks:
            self.suspend()
            self.run_until_quiet()
            if any(step.slots is not None for _, step in self.all_steps()):
                quiet = 0
                self.end_step(0)
            else:
                quiet += 1
                assert quiet < 6, "nothing runs, and nothing can start"
                self.suspend()
                self.pass_time()
        assert not self.rig.app.counts()["failed"]
        audit.assert_no_leak(self.rig.link)


MUTATIONS = {
    "a step takes no slot": (
        "transitions/step_needs",
        "limits.take_slot(name, try.id, weight)",
        "",
    ),
    "a step keeps its slot": ("transitions/step_needs", "limits.release(name, try.id)", ""),
    "a rate ignores steps": ("transitions/step_needs", "math.max(weight - credit, 0)", "0"),
    "a step's weight is ignored": (
        "transitions/step_needs",
        "or limits.weight(terms, name)\n",
        "or 1\n",
    ),
    "a new step passes its lane": ("transitions/step_needs", "blocker or is_behind", "blocker"),
    "its task's slot does not admit a step": (
        "transitions/step_needs",
        "return names.lanes[task.lane].need_positions[name] ~= nil",
        "return false",
    ),
    "any number of steps probe": (
        "transitions/step_needs",
        "breakers.begin_probe(name, task, try.key)",
        "",
    ),
    "a step's success heals nothing": (
        "transitions/step_needs",
        "verdicts.success(name, as_of_try)",
        "",
    ),
    "a step's outage is not counted": (
        "transitions/step_needs",
        "outage.of_step(as_of_try, needs, ending)",
        "",
    ),
    "no room is kept for a woken step": (
        "scheduling/step_lanes",
        "    grant(task, step, lane)\n",
        "",
    ),
    "a woken step is not resumed": ("scheduling/step_lanes", "waits.wake(task, step.key)", ""),
    "a step loses its place": (
        "scheduling/step_lanes",
        "earlier and earlier.ticket or tx.ticket()",
        "tx.ticket()",
    ),
    "a wait in line is a deferral": ("transitions/suspend", "task.waiting_steps or ", ""),
    "a cancelled task stays in line": ("transitions/finish", "step_lanes.withdraw_all(task)", ""),
}
