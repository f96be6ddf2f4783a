"""Debounced enqueues of one key, among claims, endings, cancels and repeated calls."""

from dataclasses import dataclass

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from rtq._store import enqueue
from tests.model.machine import empty_rig, number, pick
from tests.support import audit
from tests.support.rig import ids

# No sum of steps comes within 30 s of a deadline, so the real time that passes decides nothing.
STEP, DEBOUNCE, LONGEST = 70, 100, 170


@dataclass
class Burst:
    id: str
    edit: int
    began: int
    due: int
    tenant: str
    earlier: "list[Burst]"
    has_started: bool = False
    has_ended: bool = False
    claim: object = None

    @property
    def is_active(self):
        return bool(self.claim or not self.has_ended)

    @property
    def must_wait(self):
        return any(each.is_active for each in self.earlier)


class DebounceMachine(RuleBasedStateMachine):
    STEPS = 20

    def __init__(self, server):
        super().__init__()
        self.rig = empty_rig(server, lease=1e6)
        self.handler = self.rig.job.using(
            unique="key", debounce=DEBOUNCE, max_debounce=LONGEST, max_failures=99
        )
        self.now, self.bursts, self.sent = 0, [], []

    def teardown(self):
        self.rig.link.close()

    @property
    def unfinished(self):
        return [each for each in self.bursts if not each.has_ended]

    @property
    def active(self):
        return [each for each in self.bursts if each.is_active]

    @initialize(bursts=st.integers(0, 2))
    def begin(self, bursts):
        """Most rules are about a task that has started, which chance alone seldom reaches."""
        for _ in range(bursts):
            self.edit(1)
            self.advance(2, claims=True)

    @rule(pauses=st.lists(st.integers(1, 2), min_size=1, max_size=3), claims=st.booleans())
    def keep_typing(self, pauses, claims):
        for steps in pauses:
            self.edit(1)
            self.advance(steps, claims)
            self.each_task_has_its_last_edit()

    @rule(tenants=st.sampled_from(["ab", "ba", "aba"]), cancels_middle=st.booleans())
    def share_the_key(self, tenants, cancels_middle):
        for tenant in tenants:
            self.edit(1, tenant)
        if cancels_middle:
            self.cancel(1, edits_before=False, edits_after=False)

    @rule(edits=st.integers(1, 2))
    def edit(self, edits, tenant="a"):
        handler = self.handler.using(tenant=tenant)
        calls = [handler.prepare(len(self.sent) + n) for n in range(edits)]
        for call, id in zip(calls, self.rig.run(enqueue.enqueue(calls)), strict=True):
            last, edit = pick(self.active, 0), len(self.sent)
            if last and not last.has_started and last.tenant == tenant:
                last.edit, last.due = edit, min(self.now + DEBOUNCE, last.began + LONGEST)
            else:
                last = Burst(call.id, edit, self.now, self.now + DEBOUNCE, tenant, self.active)
                self.bursts.append(last)
            assert id == last.id
            self.sent.append((call, id))

    @precondition(lambda self: self.sent)
    @rule(n=number)
    def send_again(self, n):
        call, id = pick(self.sent, n)
        assert self.rig.run(enqueue.enqueue([call])) == [id]

    @rule(steps=st.integers(1, 3), claims=st.booleans())
    def advance(self, steps, claims):
        self.now += steps * STEP
        self.rig.advance(steps * STEP)
        if claims:
            self.claim()

    @rule()
    def claim(self):
        free = [
            each
            for each in self.unfinished
            if each.due <= self.now and not each.claim and not each.must_wait
        ]
        claims = self.rig.claim()
        assert ids(claims) == ids(free)
        for burst, claim in zip(free, claims, strict=True):
            burst.claim, burst.has_started = claim, True
        assert sum(each.has_started for each in self.active) <= 1

    @precondition(lambda self: any(each.claim for each in self.bursts))
    @rule(how=st.sampled_from(["completed", "error", "fatal"]))
    def end(self, how):
        burst = next(each for each in self.bursts if each.claim)
        if how == "completed":
            self.rig.complete(burst.claim)
        else:
            self.rig.fail(burst.claim, fatal=1 if how == "fatal" else None)
        burst.claim, burst.has_ended = None, burst.has_ended or how != "error"

    @precondition(lambda self: any(each.has_started for each in self.unfinished))
    @rule(n=st.sampled_from([0, 0, 1, 1, 2]), edits_before=st.booleans(), edits_after=st.booleans())
    def cancel(self, n, edits_before, edits_after):
        if edits_before:
            self.edit(1)
        burst = pick(self.unfinished, n)
        self.rig.app.get(burst.id).cancel()
        burst.has_ended = True
        if edits_after:
            self.edit(1)

    @invariant()
    def each_task_has_its_last_edit(self):
        infos = {info.id: info for info in self.rig.app.list()}
        stored = {id: (info.args, bool(info.finished_at)) for id, info in infos.items()}
        assert stored == {each.id: ([each.edit], each.has_ended) for each in self.bursts}
        assert len(audit.fields(self.rig.link, "unique")) == len(self.active)
        for burst in self.unfinished:
            info = infos[burst.id]
            waits = {wait.kind: wait for wait in info.waiting_on}
            assert ("parent" in waits) == burst.must_wait
            assert ("date" in waits) == (burst.due > self.now)
            if "date" in waits:
                waited = (waits["date"].until - info.enqueued_at).total_seconds()
                assert (info.state, 0 <= waited - (burst.due - burst.began) < 30) == (
                    "pending",
                    True,
                )

    @rule()
    def audit(self):
        audit.assert_consistent(self.rig.link)


MUTATIONS = {
    "an enqueue keeps the old arguments": (
        "transitions/debounce",
        'strings.set("payload", task.id, payload)',
        "",
    ),
    "a started task absorbs": ("transitions/debounce", "task.attempt == 0", "true"),
    "an enqueue does not postpone": ("transitions/debounce", "task.not_before = at", ""),
    "a ready task is not gated again": ("transitions/debounce", "readiness.update(task)", ""),
    "no max_debounce": ("transitions/debounce", "task.enqueued_at + longest_ms", "math.huge"),
    "the next task does not wait": ("transitions/debounce", "return nil, task.id", "return nil"),
    "a cancel forgets the running task": ("transitions/debounce", "move(ahead, place)", ""),
    "a cancel lets the next task overlap": (
        "transitions/debounce",
        "link_parents.add(behind, ahead)",
        "",
    ),
    "a task starts while a cancelled attempt is stopping": (
        "transitions/release_dependants",
        " and not is_too_soon",
        "",
    ),
    "a cancel frees the key of a running task": ("transitions/finish", "rest.await(task)", ""),
    "an ending frees the next task's key": (
        "transitions/debounce",
        "move(task, key_ahead_of(id, record.unique))",
        "",
    ),
    "a repeat brings back its arguments": (
        "transitions/create",
        "not origin and aliases.get(id)",
        "nil",
    ),
    "a failure fails the next task": ("transitions/create", "\\non_parent_failure run", ""),
}
