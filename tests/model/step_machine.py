"""Steps with `once`, `undo` and `max_failures`, under crashes, cancels, retries and retention.

The model is a ledger of what each step has done. Other machines check tasks' states, so this one
reads them from Redis, and says what must follow from them.
"""

import itertools
import sys
from collections import Counter
from dataclasses import dataclass, field

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from rtq._store import actions, tasks, work
from tests.model.machine import empty_rig, number, pick, rarely
from tests.support import audit, tries, writes

LEASE, MAX_FAILURES, MAX_UNFINISHED = 1500, 2, 2
# Each step's name says which options it has.
NAMES = ["undo-1", "undo-2", "undo-retried", "once", "once-undo", "retried"]
step_ending = st.sampled_from(["result", "result", "escapes", "error"])
first_steps = st.dictionaries(st.sampled_from(NAMES), step_ending, min_size=1, max_size=4)


def is_guarded(name):
    return "undo" in name or "once" in name


@dataclass
class Ledger:
    """What one task has done."""

    id: str
    claim: object = None
    is_cancelled: bool = False
    """A person has cancelled the attempt of `claim`."""
    running: set = field(default_factory=set)
    started: set = field(default_factory=set)
    """Its steps with `once` that have started."""
    ended: set = field(default_factory=set)
    failures: Counter = field(default_factory=Counter)
    owed: list = field(default_factory=list)
    """The results that are still to be undone, each with its step's number."""
    undone: set = field(default_factory=set)
    """The numbers of stored steps that have been undone."""
    undo: "Ledger | None" = None
    has_finished: bool = False

    @property
    def has_guarded_step(self):
        return any(map(is_guarded, self.running))

    @property
    def is_at_rest(self):
        return self.has_finished and not (self.claim or self.owed or self.undo)

    def stop(self):
        self.claim, self.is_cancelled = None, False
        self.running.clear()


class StepMachine(RuleBasedStateMachine):
    STEPS = 30

    def __init__(self, server):
        super().__init__()
        self.rig = empty_rig(server, lease=LEASE)
        self.ledgers, self.numbers = {}, itertools.count()

    def new_call(self):
        id = f"t{next(self.numbers)}"
        return self.rig.job.using(id=id, max_failures=2).prepare()

    def any(self, n, suits=lambda each: True):
        return pick(filter(suits, self.ledgers.values()), n)

    def send(self, ledger, write, twice=False):
        batch = writes.batch(self.rig, ledger.claim, write)
        return [self.rig.run(work.update(batch))[0] for _ in range(1 + twice)][-1]

    def stored(self, ledger):
        return {row.name: row for row in self.rig.run(tasks.steps(ledger.id))}

    @initialize(endings=first_steps, twice=st.booleans(), undos=st.integers(0, 4))
    def begin(self, endings, twice, undos):
        self.enqueue(endings, twice, completes=False)
        if undos:
            self.fail_undo_and_retry(0, undos, which=0)

    @rule(endings=first_steps, twice=st.booleans(), completes=rarely)
    def enqueue(self, endings, twice, completes):
        """It runs some steps at once, since all that matters comes after those."""
        if sum(not each.has_finished for each in self.ledgers.values()) >= MAX_UNFINISHED:
            return
        (task,) = self.rig.app.enqueue_many([self.new_call()])
        self.ledgers[task.id] = ledger = Ledger(task.id)
        self.claim()
        for name, ending in endings.items():
            self.start(ledger, name)
            self.finish(ledger, name, ending, twice)
        if completes:
            self.rig.complete(ledger.claim)
            self.check_doubt(ledger)

    @rule(n=number)
    def spawn(self, n):
        ledger = self.any(n, lambda each: each.claim)
        if ledger and len(self.ledgers) < 6:
            call = self.new_call()
            if "row" in (self.send(ledger, writes.spawn(call.id, call)) or {}):
                self.ledgers[call.id] = Ledger(call.id)

    @rule()
    def claim(self):
        for claim in self.rig.claim():
            ledger = self.ledgers[claim.id.decode()]
            assert not any([ledger.claim, ledger.undo, ledger.undone]), "it may not start"
            ledger.claim = claim

    @rule(n=number, name=st.sampled_from(NAMES), twice=rarely)
    def start_step(self, n, name, twice):
        ledger = self.any(n, lambda each: each.claim and name not in each.running | each.ended)
        if ledger:
            self.start(ledger, name, twice)

    def start(self, ledger, name, twice=False):
        write = tries.start(name, once="once" in name, guarded=is_guarded(name))
        reply = self.send(ledger, write, twice) or {}
        if "go" in reply:
            assert name not in ledger.started, "a step with once started twice"
            assert not ledger.is_cancelled, "a step started after a cancel"
            ledger.running.add(name)
            ledger.started |= {name} if "once" in name else set()
        elif reply and "over" not in reply:
            assert name in ledger.started, "a step was refused its first start"

    @rule(n=number, which=number, ending=step_ending, twice=rarely)
    def finish_step(self, n, which, ending, twice):
        if ledger := self.any(n, lambda each: each.running):
            self.finish(ledger, pick(sorted(ledger.running), which), ending, twice)

    @rule(n=number, name=st.sampled_from(NAMES), ending=step_ending, twice=st.booleans())
    def run_step(self, n, name, ending, twice):
        ledger = self.any(n, lambda each: each.claim and name not in each.running | each.ended)
        if ledger:
            self.start(ledger, name)
            if name in ledger.running:
                self.finish(ledger, name, ending, twice)

    @rule(n=number, name=st.sampled_from(NAMES), then=st.sampled_from(["wait", "retry", "finish"]))
    def cancel_during_a_step(self, n, name, then):
        ledger = self.any(n, lambda each: each.claim and not each.has_finished)
        if not ledger or name in ledger.running | ledger.ended:
            return
        self.start(ledger, name)
        self.rig.app.get(ledger.id).cancel()
        ledger.is_cancelled = True
        if then == "retry":
            self.retry_from(ledger, n)
        elif then == "finish" and name in ledger.running:
            self.finish(ledger, name, "result")

    @rule(n=number, count=st.integers(1, 3), which=st.none() | number)
    def fail_undo_and_retry(self, n, count, which):
        """The task fails, up to `count - 1` of its undos complete, and a person retries it."""
        if not (ledger := self.any(n, lambda each: each.claim and each.owed)):
            return
        self.rig.fail(ledger.claim, fatal=1)
        self.check_doubt(ledger)
        self.undos_run_one_at_a_time_and_newest_first()
        for _ in range(count - 1):
            self.claim()
            if ledger.undo and ledger.undo.claim:
                self.rig.complete(ledger.undo.claim)
                ledger.undo.stop()
            self.undos_run_one_at_a_time_and_newest_first()
        self.retry_from(ledger, which)

    def finish(self, ledger, name, ending, twice=False):
        result, failures = f"r{next(self.numbers)}", ledger.failures[name] + 1
        tries_again = "retried" in name and failures < MAX_FAILURES
        if ending == "result":
            write = tries.result(name, result, self.rig.other if "undo" in name else None)
        elif "retried" in name:  # As after an error or a timeout.
            terms = {"failures": failures, "max_failures": MAX_FAILURES}
            terms["is_last"] = None if tries_again else 1
            write = tries.error(name, tries_again=tries_again, **terms)
        else:
            write = tries.error(name)
        must_be_taken = ledger.has_guarded_step
        reply = self.send(ledger, write, twice)
        ledger.running.remove(name)
        row = self.stored(ledger).get(name)
        if not (must_be_taken or reply):
            return
        assert row, "a step that was to finish is not stored"
        if ending != "result" and tries_again:
            ledger.failures[name] = failures
            assert (row.has_ended, row.fields["failures"]) == (False, str(failures))
            return
        assert row.has_ended
        ledger.ended.add(name)
        if ending == "result" and "undo" in name:
            ledger.owed.append((result, row.number))
        if ending == "escapes" and self.send(ledger, writes.forget(name)) is not None:
            ledger.ended.remove(name)
            del ledger.failures[name]
            self.start(ledger, name)  # As the next attempt would.

    @rule(n=number, outcome=st.sampled_from(["completed", "error", "fatal", "fatal"]))
    def end(self, n, outcome):
        if ledger := self.any(n, lambda each: each.claim):
            if outcome == "completed":
                self.rig.complete(ledger.claim)
            else:
                self.rig.fail(ledger.claim, fatal=1 if outcome == "fatal" else None)
            self.check_doubt(ledger)

    def check_doubt(self, ledger):
        cut_short = [name for name in ledger.running if "once" in name]
        ledger.stop()
        if cut_short and self.rig.run(tasks.stored([ledger.id])):
            stored = self.stored(ledger)
            assert all(stored[name].info().in_doubt for name in cut_short)

    @rule()
    def lose_the_worker(self):
        self.rig.advance(LEASE + 500)
        for id in self.rig.reap():
            self.check_doubt(self.ledgers[id])

    @rule(n=number, whole_run=rarely)
    def cancel(self, n, whole_run):
        if ledger := self.any(n, lambda each: not each.has_finished):
            task = self.rig.app.get(ledger.id)
            (self.rig.app.get_run(task.info().run_id) if whole_run else task).cancel()
            ledger.is_cancelled = bool(ledger.claim)

    @rule(n=number, which=st.none() | number)
    def retry(self, n, which):
        if ledger := self.any(n, lambda each: each.has_finished):
            self.retry_from(ledger, which)

    def retry_from(self, ledger, which):
        if not self.rig.run(tasks.stored([ledger.id])):
            return
        rows = self.stored(ledger)
        first = None if which is None else pick([row.number for row in rows.values()], which)
        is_safe = not ledger.undo and all(first and first <= each for each in ledger.undone)
        refusal = self.rig.run(actions.retry([ledger.id], from_step=first)).get(ledger.id)
        if refusal:
            assert not (is_safe and "undo" in str(refusal).replace(ledger.id, "")), refusal
            return
        assert is_safe, "it would go on from a step that was undone"
        if first:
            assert not (ledger.claim and ledger.has_guarded_step)
            forgotten = {name for name, row in rows.items() if row.number >= first}
            ledger.started -= forgotten
            ledger.ended -= forgotten
            ledger.failures -= Counter(dict.fromkeys(forgotten, MAX_FAILURES))
            ledger.undone.clear()

    @rule(n=number)
    def purge(self, n):
        if ledger := self.any(n, lambda each: each.has_finished):
            self.rig.run(actions.purge([ledger.id]))
            self.rig.tidy()

    @rule()
    def trim_all(self):
        link = self.rig.link
        self.rig.advance(0.01)
        audit.ask(link, "HSET", f"{link.prefix}meta", "keep_bytes", "1")
        self.rig.tidy()
        audit.ask(link, "HDEL", f"{link.prefix}meta", "keep_bytes")

    @invariant()
    def undos_run_one_at_a_time_and_newest_first(self):
        infos = {info.id: info for info in self.rig.app.list()}
        for ledger in [*self.ledgers.values()][::-1]:  # An undo comes before its task.
            info = infos.get(ledger.id)
            ledger.has_finished = not info or bool(info.finished_at)
            if ledger.undo and ledger.undo.is_at_rest:
                ledger.undo = None
            if info and info.state == "completed":
                ledger.owed.clear()
            if not info:
                assert ledger.is_at_rest, "it was erased too soon"
                continue
            if ledger.has_finished and ledger.owed and not (ledger.claim or ledger.undo):
                self.expect_undo(ledger, infos.get(info.undoing))
            expected = ledger.undo and ledger.undo.id, len(ledger.owed)
            assert (info.undoing, info.undos_left) == expected
        assert infos.keys() <= self.ledgers.keys(), "an undo was enqueued out of turn"

    def expect_undo(self, ledger, undo):
        result, step = ledger.owed.pop()
        assert undo, "no undo was enqueued"
        assert (undo.args, undo.state, undo.run_id) == ([result], "ready", undo.id)
        ledger.undo = self.ledgers[undo.id] = Ledger(undo.id)
        ledger.undone |= {step} & {row.number for row in self.stored(ledger).values()}

    @invariant()
    def a_cancel_stops_an_attempt_unless_a_guarded_step_runs(self):
        for ledger in self.ledgers.values():
            if ledger.claim and (ledger.is_cancelled or ledger.has_guarded_step):
                must_stop = self.rig.beat(ledger.claim).must_stop
                assert bool(must_stop) != ledger.has_guarded_step

    @rule()
    def the_keys_agree_with_each_other(self):
        audit.assert_consistent(self.rig.link)

    def teardown(self):
        if sys.exception() is None:
            self.the_keys_agree_with_each_other()
            audit.assert_no_leak(self.rig.link)
        self.rig.link.close()
