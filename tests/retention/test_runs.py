"""A run goes whole, and finished work stays under its cap."""

import json

import pytest

import rtq
from rtq._store import actions, enqueue, work
from tests.support import audit, writes
from tests.support.rig import ids

HOUR, DAY = 3600, 86_400
LARGE = bytes(100_000)


def submit(rig, count, approval=False):
    """A plan in which each task follows the one before it."""
    batch = []
    for n in range(count):
        options = {"after": [f"p{n - 1}"] * (n > 0), "approval": approval and n == count - 1}
        id, lane, payload, lines, after = enqueue.encode(
            rig.job.using(id=f"p{n}", **options).prepare()
        )
        batch += [id, lane, payload, f"{lines}\nrun plan", after]
    rig.run(enqueue._create(batch, {}))
    return rig.app.get_run("plan")


def agent(rig, subtask_fails=False, then="complete"):
    """A run of two tasks, with 100 KB of steps."""
    root = rig.add()
    claim = rig.one(root)
    writes.send(rig, claim, writes.step("think", LARGE))
    (subtask,) = writes.spawn_all(rig, claim, [rig.job.prepare("an argument")])
    rig.kill(subtask) if subtask_fails else rig.complete(rig.one(subtask))
    if then == "cancel":
        rig.app.get_run(root.id).cancel()
    elif then == "hold":
        rig.hold(claim)
    rig.fail(claim, fatal=1) if then == "fail" else rig.complete(claim, "answer")
    rig.advance(1)
    return root, subtask


def stored_after(rig, seconds):
    rig.advance(seconds)
    rig.tidy()
    return set(ids(rig.app.list()))


def declare(rig, **retention):
    rig.retention(**retention)
    rig.join()


def total(rig, name):
    return int(audit.fields(rig.link, "meta").get(name, 0))


def test_a_failed_plan_is_retried_whole_after_a_day(rig):
    run = submit(rig, 10)
    rig.complete(rig.one())
    rig.fail(rig.one(), fatal=1)
    assert len(stored_after(rig, 25 * HOUR)) == 10
    run.retry()
    assert rig.drain() == [f"p{n}" for n in range(1, 10)]


def test_cancelled_tasks_stay_as_long_as_the_failed_task_of_their_run(rig):
    root = rig.add()
    claim = rig.one()
    failed, *others = writes.spawn_all(rig, claim, [rig.job.prepare() for _ in range(9)])
    rig.kill(failed)
    rig.app.get_run(root.id).cancel()
    rig.complete(claim)
    assert len(stored_after(rig, 25 * HOUR)) == 10
    rig.app.get_run(root.id).retry()
    assert set(rig.drain()) == {root.id, failed.id, *ids(others)}


@pytest.mark.parametrize("ended_by", ["age", "count", "size", "purge"])
def test_a_plan_that_awaits_approval_loses_no_task(rig, ended_by):
    declare(rig, **{"count": {"count": 0}, "size": {"size": "1B"}}.get(ended_by, {}))
    submit(rig, 4, approval=True)
    done = rig.drain()
    rig.add().cancel()
    if ended_by == "purge":
        assert rig.run(actions.purge(done)) == {}
    assert stored_after(rig, 40 * DAY if ended_by == "age" else HOUR) >= {"p0", "p1", "p2", "p3"}
    submit(rig, 4, approval=True)
    assert (rig.claim(), rig.app.get("p0").info().trimmed) == ([], False)


def test_a_plan_that_is_submitted_while_its_run_expires_is_stored_whole(rig):
    submit(rig, 100)
    rig.drain()
    rig.advance(25 * HOUR)
    while "expire_from" not in audit.fields(rig.link, "run:plan"):
        assert rig.run(work.tidy())
    submit(rig, 100)
    rig.tidy()
    assert len(rig.drain()) == 100


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_task_stays_while_a_task_that_waited_for_it_can_replay(rig, has_ended):
    other, waiter = rig.add_many(2)
    own, claim = rig.claim(2)
    if has_ended:
        rig.complete(own, "result")
    writes.send(rig, claim, writes.wait_for("w", [other.id]))
    if not has_ended:
        rig.complete(own, "result")
    rig.fail(claim, fatal=1)
    assert stored_after(rig, 20 * DAY) == {other.id, waiter.id}
    waiter.retry()
    assert other.result() == "result"
    rig.drain()
    assert stored_after(rig, 2 * HOUR) == {waiter.id}


def test_the_oldest_runs_give_up_their_data_first_and_their_records_last(rig):
    declare(rig, size="300KB")
    runs = [agent(rig, subtask_fails=True) for _ in range(5)]
    assert len(stored_after(rig, HOUR)) == 10
    assert [root.info().trimmed for root, _ in runs] == [True, True, True, False, False]
    root, subtask = runs[0]
    assert (root.result(), root.steps(), subtask.info().args) == ("answer", [], [])
    assert subtask.info().error == "ValueError: boom"
    assert (total(rig, "kept_bytes") < 300_000, total(rig, "failed_bytes")) == (True, 0)
    newest = agent(rig)
    declare(rig, size="1B")
    assert stored_after(rig, 240) == set(ids(newest))
    assert stored_after(rig, 60) == set()


@pytest.mark.parametrize("then", ["fail", "hold", "need from_step"])
def test_a_run_that_can_go_on_never_goes_early(rig, then):
    declare(rig, size="1B", count=0)
    if then == "need from_step":
        root = rig.add()
        (subtask,) = writes.spawn_all(rig, claim := rig.one(), [rig.job.prepare()])
        writes.send(rig, own := rig.one(subtask), writes.step("refund", LARGE))
        rig.fail(own, fatal=1, needs_from_step=1)
        rig.app.get_run(root.id).cancel()
        rig.complete(claim)
    else:
        root, subtask = agent(rig, then=then)
    assert stored_after(rig, 29 * DAY) == {root.id, subtask.id}
    assert (root.info().trimmed, subtask.info().trimmed) == (False, False)
    assert (total(rig, "kept_bytes"), total(rig, "failed_bytes") > 100_000) == (0, then != "hold")


def test_a_cancelled_task_stays_whole_for_a_task_that_failed_because_of_it(rig):
    declare(rig, size="1B")
    parent = rig.job.enqueue(LARGE)
    child = rig.add(after=parent)
    parent.cancel()
    stored_after(rig, 3 * DAY)
    parent.retry()
    assert rig.drain() == [parent.id, child.id]


def test_a_task_that_fails_again_is_counted_again(rig):
    task = rig.job.enqueue(LARGE)
    for _ in range(2):
        rig.kill(task)
        stored_after(rig, 1)
        assert 100_000 < total(rig, "failed_bytes") < 150_000
        task.retry()
        assert total(rig, "failed_bytes") == 0


def test_a_trimmed_run_refuses_a_retry_and_reports_say_so(rig, cli):
    declare(rig, size="10KB")
    root, _ = agent(rig, then="cancel")
    rig.tidy()
    for words in [root.id], ["--run", root.id], [root.id, "--from-step", "think"]:
        assert "cannot be retried: retention has removed" in cli("retry", *words, status=1).stderr
    for words in ["show", root.id], ["why", root.id], ["why", "--run", root.id]:
        said = " ".join(cli(*words, status=None).output.split())
        assert ("retention has removed its arguments" in said, "rtq retry" in said) == (True, False)
    assert rig.app.get_run(root.id).info().trimmed


def test_a_trimmed_task_in_no_run_refuses_a_retry(rig):
    declare(rig, size="10KB")
    task = rig.job.enqueue(LARGE)
    task.cancel()
    assert stored_after(rig, 1) == {task.id}
    with pytest.raises(rtq.InvalidState, match="retention has removed its arguments"):
        task.retry()


def test_what_outlasts_its_run_for_another_task_cannot_be_retried(rig):
    root, _ = agent(rig, subtask_fails=True, then="fail")
    follower = rig.add(after=root, on_parent_failure="run", delay="60d")
    assert stored_after(rig, 31 * DAY) == {root.id, follower.id}
    for retry in root.retry, rig.app.get_run(root.id).retry:
        with pytest.raises(rtq.InvalidState, match=r"retention .*has ended"):
            retry()


def test_purge_says_what_it_erased_and_what_stays(rig, cli):
    runs = [agent(rig, subtask_fails=True) for _ in range(3)]
    said = " ".join(cli("purge", "--state", "completed", "--yes").stdout.split())
    assert said.startswith("Purged 0 tasks. 3 stay for now: a task goes only with its whole run")
    root, subtask = runs[0]
    report = json.loads(cli("purge", subtask.id, runs[1][0].id, "--json").stdout)
    assert (report["changed"], report["kept"]) == ([subtask.id], [runs[1][0].id])
    assert {root.id, subtask.id}.isdisjoint(ids(rig.app.list()))


def test_purge_all_succeeds_when_tasks_go_before_their_turn(rig, cli):
    for _ in range(40):
        agent(rig, subtask_fails=True)
    cli("purge", "--state", "failed", "--yes")
    other, _ = rig.add_many(2)
    writes.send(rig, (claims := rig.claim(2))[1], writes.wait_for("w", [other.id]))
    rig.complete(claims[0])
    rig.fail(claims[1], fatal=1)
    assert cli("purge", "--all", "--yes").stdout == "Purged 82 tasks.\n"
    assert list(rig.app.list()) == []


def test_a_run_that_lost_a_record_goes_once_it_is_cancelled(rig):
    run = submit(rig, 2)
    audit.ask(rig.link, "DEL", f"{rig.link.prefix}task:p0")
    assert rig.claim() == []
    run.cancel()
    assert stored_after(rig, 31 * DAY) == set()
