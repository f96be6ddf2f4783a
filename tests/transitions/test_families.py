"""Spawners, subtasks and runs, under cancels, retries and purges in awkward orders."""

import pytest

import rtq
from rtq._store import actions
from tests.support import writes
from tests.support.rig import ids, waits


def states(*tasks):
    return [task.info().state for task in tasks]


def purge(rig, *tasks):
    assert rig.run(actions.purge(ids(tasks))) == {}


def family(rig, *calls, **options):
    """A suspended spawner, and its subtasks."""
    spawner = rig.add(priority=9, **options)
    claim = rig.one(spawner)
    subtasks = writes.spawn_all(rig, claim, calls)
    writes.suspend(rig, claim, writes.receive("r", "go"))
    return spawner, *subtasks


@pytest.mark.slow
@pytest.mark.parametrize("whole", ["run", "spawner"])
@pytest.mark.parametrize("on_parent_failure", ["fail", "run"])
@pytest.mark.parametrize("count", [1, 150])
def test_a_join_comes_back_with_its_parents_and_waits_for_them(
    rig, whole, on_parent_failure, count
):
    parts = [rig.job.prepare() for _ in range(count)]
    last = rig.job.using(after=parts, on_parent_failure=on_parent_failure).prepare()
    spawner, *_, join = family(rig, *parts, last)
    rig.tidy()
    target = rig.app.get_run(spawner.id) if whole == "run" else spawner
    target.cancel()
    assert states(join) == ["cancelled"]
    target.retry()
    assert {kind for kind, _ in waits(join)} == {"parent"}
    assert rig.drain()[-1] == join.id


def test_a_cancelled_task_that_runs_anyway_waits_for_a_parent_that_was_retried(rig):
    parent = rig.add()
    child = rig.add(after=parent, on_parent_failure="run")
    for action in (parent.cancel, child.cancel, parent.retry, child.retry):
        action()
    assert waits(child) == [("parent", parent.id)]


def test_a_sibling_is_cancelled_with_its_spawner_though_its_parents_turn_came_first(rig):
    first = rig.job.prepare()
    others = [rig.job.prepare() for _ in range(200)]
    spawner, *_, last = family(rig, first, *others, rig.job.using(after=first).prepare())
    spawner.cancel()
    assert states(last) == ["cancelled"]


def test_a_subtask_whose_parent_failed_meanwhile_follows_that_parent(rig):
    outside = rig.add(delay="1h")
    spawner, subtask = family(rig, rig.job.using(after=outside).prepare())
    for action in (spawner.cancel, outside.cancel, spawner.retry):
        action()
    assert subtask.info().reason == "dependency_failed"
    outside.retry()
    assert waits(subtask) == [("parent", outside.id)]


@pytest.mark.parametrize("undone_by", ["forgetting", "run"])
@pytest.mark.parametrize("failed_for", ["parent", "found task"])
def test_a_retry_from_outside_undoes_no_cancel(rig, undone_by, failed_for):
    outside = rig.add(id="outside")
    rig.kill(outside)
    call = rig.job.using(after=[outside] * (failed_for == "parent")).prepare()
    spawner, subtask = family(rig, call)
    if failed_for == "found task":
        claim = rig.one(subtask)
        writes.spawn_all(rig, claim, [rig.job.using(id="outside").prepare()])
        rig.fail(claim, subtask="outside", fatal=1)
    assert subtask.info().reason == "dependency_failed"
    if undone_by == "run":
        rig.app.get_run(spawner.id).cancel()
    else:
        spawner.cancel()
        spawner.retry(from_step=f"spawn-{subtask.id}")
    outside.retry()
    assert states(subtask) == ["cancelled" if undone_by == "run" else "failed"]


def test_purging_a_spawner_leaves_alone_a_subtask_that_was_retried(rig):
    spawner, subtask = family(rig, rig.job.prepare())
    spawner.cancel()
    subtask.retry()
    purge(rig, spawner)
    assert states(subtask) == ["ready"]


@pytest.mark.parametrize("needed_as", ["found earlier", "parent", "forgotten and found"])
def test_a_forgotten_step_lets_go_of_no_task_that_is_still_needed(rig, needed_as):
    call = rig.job.using(id="needed").prepare()
    if needed_as != "forgotten and found":
        rig.app.enqueue_many([call])
        rig.drain()
    spawner = rig.add(after=["needed"] * (needed_as == "parent"))
    before = [writes.spawn("b", call)] * (needed_as == "found earlier")
    after = [writes.spawn("b", call)] * (needed_as == "forgotten and found")
    claim, needed = rig.one(), rig.app.get("needed")
    writes.send(rig, claim, *before, writes.spawn("a", call))
    rig.fail(claim, fatal=1)
    spawner.retry(from_step="a")
    claim = rig.one(spawner)
    writes.send(rig, claim, *after)
    purge(rig, needed)
    assert needed.info()
    rig.complete(claim)
    with pytest.raises(rtq.TaskNotFound):
        needed.info()


def test_a_purged_spawner_that_comes_back_keeps_what_it_found(rig):
    found = rig.add(id="found", delay="1h")
    spawner, *_ = family(rig, rig.job.using(id="found").prepare(), rig.job.prepare())
    spawner.cancel()
    purge(rig, spawner)  # Its cancelled subtask keeps it stored.
    spawner.retry()
    found.cancel()
    purge(rig, found)
    assert states(found) == ["cancelled"]


def test_a_task_that_takes_the_id_of_a_cancelled_run_is_not_cancelled(rig):
    spawner, subtask = family(rig, rig.job.prepare(), id="nightly")
    rig.drain()
    rig.add(after=subtask, delay="1h")  # It keeps the subtask stored beyond its run.
    run = rig.app.get_run("nightly")
    run.cancel()
    purge(rig, spawner, subtask)
    again = rig.add(id="nightly")
    assert (run.info().state, ids(rig.app.list(run="nightly"))) == ("running", ["nightly"])
    assert (run.cancel(), states(again)) == (True, ["cancelled"])
    run.retry()
    claim = rig.one(again)
    assert states(*writes.spawn_all(rig, claim, [rig.job.prepare()])) == ["ready"]
