"""Stories that need a long run of the right steps, which Hypothesis seldom finds by itself.

Each is told on a new namespace, with details that follow from a seed.
"""

import random
from fractions import Fraction

from tests.model import calls, machine
from tests.model.agent_machine import ENDINGS, AgentMachine, allowed
from tests.model.machine import pick

STORIES_PER_EXAMPLE = 10
# Kinds of wait, and what may happen to a task that has them.
TOPICS = [
    (["receive"], ["a", "a", "b", "a once", "time", "lost reply"]),
    (["ask", "ask", "sleep"], ["answer", "answer", "earlier answer", "time"]),
    (["wait_for", "wait_for", "result"], ["ending", "ending", "lost reply", "time"]),
]


class Story(AgentMachine):
    def __init__(self, server, seed):
        super().__init__(server)
        self.random = random.Random(seed)

    def tell(self):
        story = [self.improvise, self.end_from_the_top, self.outlive_a_rewind]
        story += [self.wait_and_resume, self.delegate] * 3
        self.random.choice(story)()
        self.compare()

    def compare(self):
        self.redis_agrees_with_the_model()
        self.steps_and_runs_agree()

    def resume(self, task):
        """The task's claim, if it has one or can start."""
        self.claim(100)
        return next((claim for claim in self.claims if self.owner(claim) is task), None)

    def position(self, claim):
        return next(n for n in range(len(self.claims)) if self.held(n) is claim)

    def choose_calls(self, kinds, count):
        choose = self.random.randrange
        return [(self.random.choice(kinds), choose(6), choose(30)) for _ in range(count)]

    def improvise(self):
        """Any calls and endings, within tight limits."""
        limits = [{"budget": Fraction(1, 10)}, {"max_steps": 3}, {"max_followups": 1}]
        self.fresh_attempt(max_deferrals=2, **self.random.choice(limits))
        for _ in range(6):
            n = self.random.randrange(3)
            self.call(n, self.choose_calls(calls.KINDS, self.random.randrange(5)))
            self.stop(n, self.random.choice(ENDINGS))
            self.compare()

    def wait_and_resume(self):
        choose, (kinds, events) = self.random.randrange, self.random.choice(TOPICS)
        for _ in range(4 * ("ending" in events)):
            self.enqueue({"delay": 90_000})
        task, batch = self.owner(self.fresh_attempt()), []
        for _ in range(5):
            if claim := self.resume(task):
                more = [calls.make(self, task, *each) for each in self.choose_calls(kinds, 2)]
                batch = batch[choose(2) :] + more[choose(2) :]
                self.write(claim, batch)
                self.happen(task, events, choose(2))
                self.stop(self.position(claim), "suspended" if choose(5) else "outage")
            self.happen(task, events, 1 + choose(3))
            if task.steps and not choose(4):
                self.rewind(task, self.random.choice(list(task.steps)))
            self.compare()

    def happen(self, task, events, count):
        for event in self.random.choices(events, k=count):
            if event == "time":
                self.pass_time(2000, survivors=range(len(self.claims)))
            elif event == "answer":
                self.give_answer(task, True, "current")
            elif event == "earlier answer":
                self.give_answer(task, False, "earlier")
            elif event == "ending":
                self.cancel_or_retry(self.task(1 + self.random.randrange(4)))
            elif event == "lost reply":
                self.lose_a_reply()
            else:
                self.signal(task, *event.split())
            self.redis_agrees_with_the_model()

    def delegate(self):
        """Grow a run, end some of its attempts from the bottom up, and have a person step in."""
        choose = self.random.randrange
        first = self.owner(self.fresh_attempt(max_followups=self.random.choice([9, 9, 3])))
        for count in (1 + choose(4), choose(3)):
            if claim := self.resume(pick(self.model.run(first), choose(3))):
                kinds = ["spawn"] * 5 + ["wait_for"]
                for chosen in self.choose_calls(kinds, count):
                    self.call(self.position(claim), [chosen] if self.owner(claim) else [])
        mixed = ["subtask_failed", "subtask_failed", "completed", "suspended", None]
        outcomes = self.random.choice([mixed, mixed, ["subtask_failed"], [None]])
        for task in reversed(self.model.run(first)):
            if claim := self.resume(task):
                self.stop(self.position(claim), self.random.choice(outcomes))
        for _ in range(6):
            self.compare()
            self.step_in(self.random.choice(self.model.run(first)), choose(12))

    def end_from_the_top(self):
        """Each running task spawns the next. Then one of them ends, while those below it run."""
        first = self.owner(self.fresh_attempt())
        for _ in range(3):
            self.call(self.position(self.resume(self.model.run(first)[-1])), [("spawn", 0, 0)])
        claim = self.resume(self.random.choice(self.model.run(first)))
        self.stop(self.position(claim), self.random.choice(["fatal", "fatal", None]))
        for _ in range(3):
            self.pass_time(1000, survivors=range(len(self.claims)))
            self.step_in(self.random.choice(self.model.run(first)), self.random.randrange(12))
            self.compare()

    def outlive_a_rewind(self):
        """A subtask's parent is cancelled and retried, around a retry that forgets the subtask."""
        spawner = self.owner(self.fresh_attempt())
        self.enqueue({"delay": 90_000})
        parent, moment = self.task(0), self.random.randrange(3)
        self.call(0, [("spawn", 0, self.random.choice([2, 3]))])
        for each in range(3):
            if each == moment:
                self.rewind(spawner, next(iter(spawner.steps)))
            self.cancel_or_retry(parent)
            self.compare()

    def step_in(self, task, chance):
        if chance < 2:
            self.act_on_run_of(task, "retry" if task.first.ended else "cancel")
        elif chance < 4 and task.first.steps:
            self.rewind(task.first, next(iter(task.first.steps)))
        elif chance < 5 and (claim := self.resume(task)):
            self.let_a_failure_escape(self.position(claim), 2)
        else:
            self.cancel_or_retry(task.first if chance < 7 else task)

    def cancel_or_retry(self, task):
        action = "retry" if task.ended else "cancel"
        is_accepted = allowed(getattr(self.rig.app.get(task.id), action))
        assert is_accepted == getattr(self.model, action)(task)


def explore(server, examples, *, seeded=True, shrink=True):
    first = 0 if seeded else random.randrange(10**9)
    for seed in range(first, first + examples * STORIES_PER_EXAMPLE):
        story = Story(server, seed)
        try:
            try:
                story.tell()
            finally:
                story.teardown()
        except AssertionError as error:
            error.add_note(f"To see it again: Story(server, {seed}).tell()")
            raise
    machine.explore(AgentMachine, server, examples, seeded=seeded, shrink=shrink)
