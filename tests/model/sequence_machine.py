"""Two sequences, whose tasks are enqueued, ended, cancelled and retried in any order."""

import itertools
import sys
from dataclasses import dataclass, field

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import rtq
from rtq._attempts import reads
from rtq._attempts.reports import Report
from rtq._codec import values
from rtq._store import actions, attempt_context, tasks
from tests.model.machine import empty_rig, number, pick, rarely
from tests.support import audit, writes
from tests.support.rig import ids

# Every lease, delay, backoff and expiry has this length, and `pass_time` outlasts it.
SECONDS = 1500
MAX_FAILURES = 2

key = st.sampled_from(["a", "a", "a", "b"])
options = st.fixed_dictionaries(
    {
        "sequence": key,
        "if_busy": st.sampled_from(["queue"] * 4 + ["interrupt", "reject"]),
        "priority": st.integers(0, 1),
        "gate": st.sampled_from([None] * 4 + ["delay", "approval", "expires"]),
    }
)


@dataclass(eq=False)
class Task:
    id: str
    sequence: "Sequence"
    gate: str | None
    """A delay or an approval keeps it from joining. With "expires", it ends unless it starts."""
    ended: str | None = None
    token: str | None = None
    is_revoked: bool = False
    is_in_backoff: bool = False
    failures: int = 0
    has_steps: bool = False
    state_seen: object = None
    missed: list | None = None

    @property
    def is_stale(self):
        return self.has_steps and self.state_seen != self.sequence.state


@dataclass(eq=False)
class Sequence:
    line: list = field(default_factory=list)
    """Pairs of a task and the number with which it joined."""
    state: object = None
    missed: dict = field(default_factory=dict)
    forgets_to: int = 0
    """Tasks that joined with a number up to this one are not missed."""


class SequenceMachine(RuleBasedStateMachine):
    STEPS = 25

    def __init__(self, server):
        super().__init__()
        self.rig = empty_rig(server, lease=SECONDS)
        self.sequences = {"a": Sequence(), "b": Sequence()}
        self.tasks, self.claims, self.numbers = {}, [], itertools.count(1)

    # The model

    def settle(self, task):
        """Take a task out of its line if it has stopped, and put it there if it may join."""
        sequence = task.sequence
        joined = dict(sequence.line).get(task)
        if joined and (task.ended or task.is_revoked) and not task.token:
            sequence.line.remove((task, joined))
            if task.ended != "completed":
                sequence.missed[task] = joined
            joined, task.is_revoked, task.missed = None, False, None
        if not (joined or task.ended):
            sequence.missed.pop(task, None)
            if task.gate not in ("delay", "approval"):
                sequence.line.append((task, next(self.numbers)))

    def finish(self, *ending, state="cancelled"):
        for task in ending:
            if not task.ended:
                task.ended, task.is_revoked, task.is_in_backoff = state, bool(task.token), False
        for task in ending:
            self.settle(task)

    def stop(self, task, outcome):
        task.token = None
        if task.is_revoked:
            self.settle(task)
        elif outcome in ("completed", "saved"):
            self.finish(task, state="completed")
        elif outcome == "fatal" or (outcome == "error" and task.failures + 1 == MAX_FAILURES):
            self.finish(task, state="failed")
        else:
            task.failures, task.is_in_backoff = task.failures + (outcome == "error"), True

    def claimable(self):
        firsts = [each.line[0][0] for each in self.sequences.values() if each.line]
        return [task for task in firsts if not (task.token or task.is_in_backoff)]

    def unfinished_in(self, sequence):
        return [t for t in self.tasks.values() if t.sequence is sequence and not t.ended]

    # The rules

    @initialize(batch=st.lists(options, min_size=2, max_size=4))
    def begin(self, batch):
        for each in batch:
            self.enqueue(each)

    @rule(given=options, twice=rarely)
    def enqueue(self, given, twice=False):
        given = dict(given)
        sequence, gate = self.sequences[given["sequence"]], given.pop("gate")
        task = Task(f"t{next(self.numbers)}", sequence, gate)
        given |= {gate: gate == "approval" or SECONDS} if gate else {}
        job = self.rig.job.using(id=task.id, backoff=SECONDS, max_failures=MAX_FAILURES, **given)
        is_rejected = given["if_busy"] == "reject" and bool(sequence.line)
        try:
            for _ in range(1 + twice):
                job.enqueue()
        except rtq.InvalidState:
            assert is_rejected
            return
        assert not is_rejected
        if given["if_busy"] == "interrupt":
            self.finish(*dict(sequence.line))
        self.tasks[task.id] = task
        self.settle(task)

    @rule()
    def claim(self):
        claims = self.rig.claim()
        while stale := [task for task in self.claimable() if task.is_stale]:
            self.finish(*stale, state="failed")
            claims += self.rig.claim()
        assert set(ids(claims)) == set(ids(self.claimable()))
        for claim in claims:
            task = self.tasks[claim.id.decode()]
            task.token, task.gate, task.state_seen = claim.token, None, task.sequence.state
            self.claims.append(claim)
            self.check_what_it_inherits(task, claim)

    def check_what_it_inherits(self, task, claim):
        sequence, run = task.sequence, self.rig.run
        row = run(attempt_context.read([task.id]))[0]["task"] if claim.has_context else {}
        assert values.decode(row.get("sequence_state", b"")) == sequence.state
        if task.missed is None:
            places = range(sequence.forgets_to + 1, sequence.line[0][1])
            ahead = sorted(sequence.missed, key=sequence.missed.get)
            task.missed = [each.id for each in ahead if sequence.missed[each] in places]
        assert run(attempt_context.answer(reads.ReadMissed(task.id, claim.attempt))) == task.missed

    def claim_numbered(self, n, stale):
        return pick((c for c in self.claims if stale != (self.owner(c).token == c.token)), n)

    def owner(self, claim):
        return self.tasks[claim.id.decode()]

    @rule(
        n=number,
        outcome=st.sampled_from(["saved", "saved", "completed", "error", "fatal", "deferred"]),
        stores_a_step=st.booleans(),
        stale=rarely,
        twice=rarely,
    )
    def end(self, n, outcome, stores_a_step=False, stale=False, twice=False):
        self.claim()
        if not (claim := self.claim_numbered(n, stale)):
            return
        rig, task, state = self.rig, self.owner(claim), next(self.numbers)
        is_valid = not (stale or task.is_revoked)
        if stores_a_step and is_valid:
            writes.send(rig, claim, writes.step(f"k{state}"))
            task.has_steps = True
        for _ in range(1 + twice):
            if outcome in ("saved", "completed"):
                saved = values.encode("state", state) if outcome == "saved" else None
                rig.end(claim, Report("completed", b"", state=saved))
            elif outcome == "deferred":
                rig.defer(claim, delay_ms=SECONDS * 1000)
            else:
                rig.fail(claim, fatal=1 if outcome == "fatal" else None)
        if is_valid and outcome == "saved":
            task.sequence.state, task.sequence.forgets_to = state, task.sequence.line[0][1]
        if not stale:
            self.stop(task, outcome)

    @rule(outcomes=st.lists(st.sampled_from(["saved", "fatal"]), min_size=2, max_size=4))
    def take_turns(self, outcomes):
        """The other rules seldom let several turns of one sequence end in a row."""
        for outcome in outcomes:
            self.enqueue({"sequence": "a", "if_busy": "queue", "gate": None})
            self.end(0, outcome, stores_a_step=True)
        self.claim()

    @rule()
    def retry_behind_a_task_that_saves(self):
        self.take_turns(["fatal"])
        self.enqueue({"sequence": "a", "if_busy": "queue", "gate": None})
        if failed := [task for task in self.tasks.values() if task.ended == "failed"]:
            self.retry_task(failed[-1])
        self.end(0, "saved")
        self.claim()

    @rule(n=number)
    def cancel(self, n):
        if task := pick(self.tasks.values(), n):
            self.rig.app.get(task.id).cancel()
            self.finish(task)

    @rule(n=number)
    def retry(self, n):
        if task := pick((t for t in self.tasks.values() if t.ended in ("failed", "cancelled")), n):
            self.retry_task(task)

    def retry_task(self, task):
        assert bool(self.rig.run(actions.retry([task.id]))) == task.is_stale
        if not task.is_stale:
            task.ended, task.failures = None, 0
            self.settle(task)

    @rule(n=number, retries=st.booleans())
    def cancel_a_running_task(self, n, retries):
        """Its attempt goes on, and then reports that it has completed with a state."""
        self.claim()
        if claim := self.claim_numbered(n, stale=False):
            task = self.owner(claim)
            self.rig.app.get(task.id).cancel()
            self.finish(task)
            if retries:
                self.retry_task(task)
            self.end(n, "saved")

    @rule(n=number)
    def approve(self, n):
        if task := pick(
            (t for t in self.tasks.values() if t.gate == "approval" and not t.ended), n
        ):
            self.rig.app.get(task.id).approve()
            task.gate = None
            self.settle(task)

    @rule(key=key, deletes=rarely)
    def cancel_sequence(self, key, deletes):
        sequence, handle = self.sequences[key], self.rig.app.sequence(key)
        unfinished = self.unfinished_in(sequence)
        if deletes:
            handle.delete()
            sequence.state, sequence.forgets_to = None, next(self.numbers)
        else:
            assert handle.cancel() == bool(unfinished)
        self.finish(*unfinished)

    @rule()
    def pass_time(self):
        self.rig.advance(SECONDS + 500)
        self.rig.exchange()  # Opens the gates that are due, and cancels what has expired.
        expired = [task for task in self.tasks.values() if task.gate == "expires"]
        for task in self.tasks.values():
            task.is_in_backoff, task.gate = False, task.gate if task.gate == "approval" else None
            self.settle(task)
        self.finish(*expired)
        running = [task for task in self.tasks.values() if task.token]
        assert sorted(self.rig.reap()) == sorted(ids(running))
        for task in running:
            self.stop(task, "error")

    @invariant()
    def redis_agrees_with_the_model(self):
        audit.assert_consistent(self.rig.link)
        assert sum(self.rig.app.counts().values()) == len(self.tasks)
        for key, sequence in self.sequences.items():
            info = self.rig.app.sequence(key).info()
            assert [*filter(None, [info.current]), *info.waiting] == ids(dict(sequence.line))
            assert info.state == sequence.state
        for info in self.rig.run(tasks.infos(list(self.tasks))):
            assert (info.state if info.finished_at else None) == self.tasks[info.id].ended

    def teardown(self):
        if sys.exception() is None:
            audit.assert_no_leak(self.rig.link)
        self.rig.link.close()


_LINE, _PASS = "scheduling/sequence_line", "transitions/pass_turn"
MUTATIONS = {
    "every task that joins gets the turn": (_LINE, "if is_first then", "if true then"),
    "a task that waits in line may start": (_LINE, "task.joined and not task.turn\n", "false\n"),
    "a task joins at the front": (_LINE, "joined = tx.ticket()", "joined = 1e9 - tx.ticket()"),
    "a task joins before its date": (
        "scheduling/readiness",
        "holds_back(task, not index)",
        "holds_back(task, true)",
    ),
    "a retried task keeps its place": (
        "transitions/finish",
        "sequence_line.send_to_back(task)",
        "",
    ),
    "the turn passes before the attempt stops": (
        _PASS,
        "elseif rest.is_reached(task) then",
        "elseif tasks.FINISHED[task.state] then",
    ),
    "the turn is never passed on": ("transitions/come_to_rest", "pass_turn.after(task)", ""),
    "interrupt cancels nothing": ("transitions/enter_sequence", '== "interrupt"', '== "never"'),
    "a rejected task is stored": ("entry_points/enqueue", "tx.roll_back()", ""),
    "a saved state is lost": ("storage/sequences", "#value - length + 1)", "#value + 1)"),
    "a cancelled task saves its state": (
        "transitions/end_attempt",
        "  leases.release(id, entry)\n",
        "  leases.release(id, entry)\n  if task.revoked and report.state_bytes then\n"
        "sequences.save(tasks.load(id), value, report.state_bytes + 0) end\n",
    ),
    "a task is not told of the state": (_LINE, "or sequence.state_bytes > 0", ""),
    "a save does not clear what was missed": (
        "storage/sequences",
        "tx.now, task.joined",
        "tx.now, 0",
    ),
    "steps outlive the state that they saw": (
        _LINE,
        "task.version_seen + 0 ~=",
        "{} ==",
    ),
    "a state that changes after a retry goes unnoticed": (
        "transitions/claim",
        "if sequence_line.has_stale_steps(task) then",
        "if false then",
    ),
    "an empty sequence leaves a key": ("storage/sequences", "sequences.delete(sequence.id)", ""),
}
