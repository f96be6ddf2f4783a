"""Tasks with and without `keep`, among repeated calls, children, readers, purges and time."""

from dataclasses import dataclass

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from rtq._attempts.reports import Report
from rtq._connections.ops import Script
from rtq._store import actions, enqueue, tasks
from tests.model.machine import empty_rig, number, pick
from tests.support import audit
from tests.support.rig import ids

# No sum of steps comes within 30 s of a deadline, so the real time that passes decides nothing.
STEP, BRIEF, RETENTION = 200, 300, 900
RESULT = Report("completed", b"\x07")


@dataclass(eq=False)
class Modelled:
    call: object
    keep: bool
    is_given: bool
    tenant: str | None
    parent: "Modelled | None"
    is_followed: bool = False
    completed_at: int | None = None
    is_purged: bool = False


class KeepMachine(RuleBasedStateMachine):
    STEPS = 20

    def __init__(self, server):
        super().__init__()
        self.rig = empty_rig(server, lease=1e6)
        self.rig.app.retention(completed=RETENTION)
        self.rig.join()
        self.now, self.tasks, self.completions = 0, [], 0

    def teardown(self):
        self.rig.link.close()

    @property
    def unfinished(self):
        return [each for each in self.tasks if each.completed_at is None]

    def is_within(self, task, seconds):
        return not task.is_purged and self.now - task.completed_at < seconds

    def is_stored(self, task):
        if task.completed_at is None or any(each.parent is task for each in self.unfinished):
            return True
        return self.is_within(task, RETENTION if task.keep else BRIEF if task.is_followed else 0)

    def is_remembered(self, task):
        has_dropped = not task.keep and task.completed_at is not None
        return has_dropped and self.is_within(task, RETENTION if task.is_given else BRIEF)

    @property
    def known(self):
        return [each for each in self.tasks if self.is_stored(each) or self.is_remembered(each)]

    @initialize(is_given=st.booleans(), has_child=st.booleans(), has_ended=st.booleans())
    def begin(self, is_given, has_child, has_ended):
        """Most rules are about a task that has completed, which chance alone seldom reaches."""
        self.add(False, is_given, "acme", None, False)
        if has_child:
            self.add(False, False, None, 0, False)
        if has_ended:
            self.complete("at once")

    @rule(
        keep=st.sampled_from([False, False, True]),
        is_given=st.booleans(),
        tenant=st.sampled_from([None, "acme"]),
        after=st.none() | number,
        is_followed=st.booleans(),
    )
    def add(self, keep, is_given, tenant, after, is_followed):
        parent = None if after is None else pick(self.known, after)
        id, parent_id = f"given-{len(self.tasks)}" if is_given else None, parent and parent.call.id
        call = self.rig.job.using(keep=keep, id=id, tenant=tenant, after=parent_id).prepare()
        self.rig.run(enqueue.enqueue([call]))
        if is_followed:
            self.rig.run(_follow(call.id))
        linked = parent if parent and self.is_stored(parent) else None
        self.tasks.append(Modelled(call, keep, is_given, tenant, linked, is_followed))

    @precondition(lambda self: self.known)
    @rule(n=number)
    def enqueue_again(self, n):
        call = pick(self.known, n).call
        assert self.rig.run(enqueue.enqueue([call])) == [call.id]

    @precondition(lambda self: self.unfinished)
    @rule(how=st.sampled_from(["at once", "after a failure", "with a checkpoint"]))
    def complete(self, how):
        free = [each for each in self.unfinished if each.parent not in self.unfinished]
        claims = self.rig.claim()
        assert sorted(ids(claims)) == sorted(each.call.id for each in free)
        if how == "after a failure":
            for claim in claims:
                self.rig.fail(claim)
            claims = self.rig.claim()
        elif how == "with a checkpoint":
            for claim in claims:
                self.rig.update(claim, "checkpoint", b"\x01")
        round, ended = next(self.rig._rounds), [(claim, RESULT) for claim in claims]
        for _ in range(2):  # The first reply is lost.
            assert self.rig.exchange(round=round, ended=ended).states == [b"completed "] * len(free)
        for task in free:
            task.completed_at = self.now
        self.completions += len(free)

    @rule(steps=st.sampled_from([1, 2, 4]))
    def advance(self, steps):
        self.now += steps * STEP
        self.rig.advance(steps * STEP)
        self.rig.tidy()

    @precondition(lambda self: set(self.known) - set(self.unfinished))
    @rule(n=number)
    def purge(self, n):
        task = pick([each for each in self.known if each not in self.unfinished], n)
        assert self.rig.run(actions.purge([task.call.id])) == {}
        task.is_purged = True

    @invariant()
    def only_what_is_needed_is_stored(self):
        link, stored = self.rig.link, [each for each in self.tasks if self.is_stored(each)]
        remembered = [each for each in self.tasks if self.is_remembered(each)]
        keys = [key.partition(":")[::2] for key in audit.keys(link)]
        stored_ids = {each.call.id for each in stored}
        assert {id for kind, id in keys if kind == "task"} == stored_ids
        assert {
            id for kind, id in keys if kind in ("payload", "history", "checkpoint")
        } == stored_ids
        assert {id for kind, id in keys if kind == "result"} == {
            each.call.id for each in stored if each.keep and each.completed_at is not None
        }
        assert self.rig.run(tasks.dropped([each.call.id for each in self.tasks])) == {
            each.call.id for each in remembered
        }
        assert audit.fields(link, "dropped_tenants") == {
            each.call.id: each.tenant for each in remembered if each.tenant
        }
        assert sum(self.rig.app.counts().values()) == len(stored)
        metrics = audit.fields(link, "metrics")
        assert int(metrics.get("default attempts job completed", 0)) == self.completions

    @rule()
    def audit(self):
        audit.assert_consistent(self.rig.link)


def _follow(id):
    yield Script("watch_stream", [id])


MUTATIONS = {
    "a result is stored": ("transitions/complete", " and not task.drop then", " then"),
    "a plain task's id is not remembered": ("transitions/drop", "dropped.add(id, task)", ""),
    "another task's id is not remembered": ("transitions/drop", "dropped.add(task.id, task)", ""),
    "arguments stay": ("transitions/drop", 'strings.delete("payload:" .. id)', ""),
    "an erased task still counts": ("transitions/drop", "task.state, nil, 1", "nil, nil, 1"),
    "a parent goes before its child": (
        "transitions/drop",
        "erase.expire(task)",
        "task.has_children = nil erase.expire(task)",
    ),
    "a followed task goes at once": ("transitions/drop", "if task.followed or ", "if "),
    "a checkpoint stays": ("storage/tasks", "task.last_update or ", ""),
    "a retried task stays": ("transitions/drop", "    erase.expire(task)", ""),
    "a followed task never goes": ("transitions/retention", "= expire_lingering()", "= 0"),
    "a repeated enqueue runs again": ("transitions/create", "is_dropped[id] or ", ""),
    "a repeated report is stale": ("entry_points/exchange", "<= worker.round", "< worker.round"),
    "a child fails with a dropped parent": ("transitions/link_parents", "~= DROPPED", "~= 0"),
    "given ids go early": ("transitions/retention", '"given", expired_at', '"given", old_at'),
    "random ids go late": ("transitions/retention", '"random", old_at', '"random", expired_at'),
    "a tenant's name stays": ("storage/dropped", "if ids[1] and", "if false and"),
    "a purge leaves the id": ("storage/dropped", "sorted_sets.remove(set.key, id)", ""),
}
