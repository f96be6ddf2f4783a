import pytest

import rtq
from rtq._attempts.reports import Report
from rtq._calls.calls import to_plain
from rtq._store import enqueue
from tests.support.audit import ask, keys
from tests.support.rig import ids, waits


def fate(task):
    info = task.info()
    return info.state, info.reason, info.cause


def chain(rig, length):
    calls = [rig.job.prepare()]
    for _ in range(length - 1):
        calls.append(rig.job.using(after=calls[-1]).prepare())
    return rig.app.enqueue_many(calls)


def test_a_diamond_across_queues_runs_in_order(rig):
    rig.join(queues=["default", "b"])
    top = rig.add()
    left, right = rig.add(after=top, queue="b"), rig.add(after=[top.id])
    bottom = rig.add(after=[right, left])
    assert sorted(waits(bottom)) == sorted([("parent", left.id), ("parent", right.id)])
    rig.complete(rig.one(top))
    first, second = rig.claim()
    rig.complete(first)
    assert rig.claim() == []
    rig.complete(second)
    rig.one(bottom)
    assert bottom.info().parents == [right.id, left.id]


def test_a_child_needs_its_parents_its_date_and_its_approval(rig):
    parent = rig.add()
    child = rig.add(after=parent, delay=100, approval=True)
    assert [kind for kind, _ in waits(child)] == ["parent", "approval", "date"]
    assert rig.drain() == [parent.id]
    child.approve()
    assert rig.claim() == []
    rig.advance(100)
    rig.one(child)


def test_a_finished_parent_counts_at_once(rig):
    good, bad = rig.add_many(2)
    rig.complete(rig.one())
    rig.kill(bad)
    assert rig.add(after=good).info().state == "ready"
    assert fate(rig.add(after=[good, bad])) == ("failed", "dependency_failed", bad.id)


@pytest.mark.parametrize("size", [1, 600])
def test_an_unknown_parent_is_refused_and_nothing_is_written(rig, size):
    before = keys(rig.link)
    calls = [rig.job.prepare() for _ in range(size)] + [rig.job.using(after="ghost").prepare()]
    with pytest.raises(rtq.TaskNotFound, match="ghost"):
        rig.app.enqueue_many(calls)
    assert keys(rig.link) == before


def test_a_task_cannot_wait_for_itself_or_a_later_call(rig):
    later = rig.job.prepare()
    for calls in (
        [rig.job.using(id="me", after="me").prepare()],
        [rig.job.using(after=later).prepare(), later],
    ):
        with pytest.raises(rtq.TaskNotFound):
            rig.app.enqueue_many(calls)


@pytest.mark.parametrize("ending", ["failure", "cancel", "crashes"])
def test_descendants_fail_and_name_the_root_cause_and_a_retry_revives_them(rig, ending):
    a, b, c = chain(rig, 3)
    if ending == "failure":
        rig.kill(a)
    elif ending == "cancel":
        a.cancel()
    while not a.info().finished_at:
        rig.one(a)
        rig.advance(31)
        rig.reap()
    assert fate(b) == fate(c) == ("failed", "dependency_failed", a.id)
    with pytest.raises(rtq.InvalidState, match=a.id):
        c.retry()
    a.retry()
    assert fate(b) == fate(c) == ("pending", None, None)
    assert rig.drain() == ids([a, b, c])


def test_a_child_stays_failed_while_any_parent_does(rig):
    a, b = rig.add_many(2)
    child = rig.add(after=[a, b])
    grandchild = rig.add(after=child)
    a.cancel()
    b.cancel()
    a.retry()
    assert fate(child) == fate(grandchild) == ("failed", "dependency_failed", b.id)
    b.retry()
    assert rig.drain() == ids([a, b, child, grandchild])


def test_a_child_that_was_cancelled_is_not_revived_by_its_parent(rig):
    parent, child = chain(rig, 2)
    child.cancel()
    parent.cancel()
    parent.retry()
    assert rig.drain() == [parent.id]
    child.retry()
    assert rig.drain() == [child.id]


def test_on_parent_failure_run_waits_for_every_parent_to_end(rig):
    a, b = rig.add_many(2)
    report = rig.add(after=[a, b], on_parent_failure="run")
    rig.kill(a)
    a.retry()
    rig.kill(b)
    assert waits(report) == [("parent", a.id)]
    a.cancel()
    rig.one(report)


def test_followups_exist_only_once_the_attempt_completes(rig):
    task = rig.add()
    first = rig.job.prepare()
    second = rig.job.using(after=[first, task]).prepare()
    waiting = rig.add(after=task)
    rig.complete(rig.one(), then=[first, second])
    assert rig.app.get(first.id).info().origin == task.id
    assert sorted(ids(rig.claim())) == sorted([first.id, waiting.id])


def test_followups_of_an_attempt_that_did_not_complete_are_dropped(rig):

    task = rig.add()
    claim = rig.one()
    report = Report("completed", b"", "", [to_plain(rig.job.prepare())])
    rig.run(enqueue.stage(task.id, claim.token, report))
    rig.advance(31)
    rig.reap()
    kept = rig.job.prepare()
    rig.complete(rig.one(), then=[kept])
    assert ids(rig.claim()) == [kept.id]


def test_a_followup_with_an_unknown_parent_fails_the_attempt(rig):
    task = rig.add()
    assert rig.complete(rig.one(), then=[rig.job.using(after="ghost").prepare()]) == "ready"
    assert "ghost" in task.info().attempts[0].error


def test_the_cap_covers_every_depth_and_followups_cannot_raise_it(rig):
    root, greedy = rig.add(max_followups=3), rig.job.using(max_followups=1000)
    rig.complete(rig.one(), then=[greedy.prepare(), greedy.prepare()])
    first, second = rig.claim()
    rig.complete(first, then=[greedy.prepare()])
    assert rig.complete(second, then=[greedy.prepare()]) == "failed followups_exhausted"
    assert rig.app.get(second.id.decode()).info().cause == root.id
    assert len(rig.claim()) == 1


def test_a_followup_can_set_a_lower_cap(rig):
    rig.add()
    rig.complete(rig.one(), then=[rig.job.using(max_followups=1).prepare()])
    rig.complete(rig.one(), then=[rig.job.prepare()])
    assert rig.complete(rig.one(), then=[rig.job.prepare()]) == "failed followups_exhausted"


def test_the_default_cap_is_a_thousand(real_rig):
    real_rig.add_many(2)
    for count, state in ((1001, "failed followups_exhausted"), (1000, "completed")):
        followups = [real_rig.job.prepare() for _ in range(count)]
        assert real_rig.complete(real_rig.one(), then=followups) == state


def test_a_wide_fan_out_and_join_are_finished_in_steps(rig):
    rig.add()
    parts = [rig.job.prepare() for _ in range(300)]
    join = rig.job.using(after=parts).prepare()
    rig.complete(rig.one(), then=[*parts, join])
    assert rig.app.counts()["ready"] < 300
    assert rig.drain() == ids([*parts, join])


def times_out(rig, task):
    with pytest.raises(TimeoutError):
        task.result(0)
    return True


@pytest.mark.parametrize(
    "use",
    [
        lambda rig, task: task.info().state == "ready",
        lambda rig, task: task.cancel(),
        times_out,
        lambda rig, task: rig.add(after=task).info().parents == [task.id],
        lambda rig, task: rig.add_many(200, after=task)[-1].info().parents == [task.id],
    ],
    ids=["info", "cancel", "result", "after", "after, in bulk"],
)
def test_a_followup_can_be_used_as_soon_as_its_origin_has_completed(real_rig, use):
    rig = real_rig
    rig.add()
    calls = [rig.job.prepare() for _ in range(900)]
    rig.complete(rig.one(), then=calls)
    assert rig.app.counts()["ready"] < 900
    assert use(rig, rig.app.get(calls[-1].id))


@pytest.mark.slow
def test_a_retry_in_the_middle_of_a_cascade_counts_nothing_twice(real_rig):
    tasks = chain(real_rig, 1000)
    real_rig.kill(tasks[0])
    assert 1 < real_rig.app.counts()["failed"] < 1000
    tasks[0].retry()
    assert real_rig.app.counts()["failed"] == 0
    assert real_rig.drain() == ids(tasks)


@pytest.mark.parametrize("as_followups", [False, True])
def test_a_call_stands_for_a_keys_holder_however_late_its_child_is_linked(real_rig, as_followups):
    rig = real_rig
    holder = rig.add(unique="k", queue="idle")
    parents = [rig.job.using(unique="k").prepare(), *(rig.job.prepare() for _ in range(400))]
    calls = [*parents, rig.job.using(after=parents[::-1]).prepare()]
    if as_followups:
        rig.add()
        rig.complete(rig.one(), then=calls)
    else:
        rig.app.enqueue_many(calls)
    rig.advance(3600)
    rig.tidy()
    join = rig.app.get(calls[-1].id).info()
    assert (join.state, join.parents[-1]) == ("pending", holder.id)


def test_a_retry_does_without_a_parent_whose_record_was_lost_before_it_was_linked(real_rig):
    rig = real_rig
    parents = rig.add_many(400)
    rig.drain()
    join = rig.add(after=parents)
    ask(rig.link, "DEL", f"{rig.link.prefix}task:{parents[-1].id}")
    rig.tidy()
    assert (join.info().reason, join.info().cause) == ("dependency_failed", parents[-1].id)
    join.retry()
    assert rig.drain() == [join.id]
