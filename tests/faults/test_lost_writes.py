"""A failover to a replica that lags loses writes that Redis had acknowledged."""

import pytest

from rtq._attempts.writes import AppendOutput, Emit, SetProgress
from rtq._store import work
from tests.support import writes
from tests.support.audit import assert_consistent
from tests.support.topologies import LaggingPair
from tests.support.waiting import finished, outcomes, until

APP = "tests.workers.apps.effects:app"


@pytest.fixture
def pair(servers):
    pair = LaggingPair(servers)
    pair.add_replica()
    yield pair
    pair.close()


def test_a_write_that_follows_a_lost_one_is_not_made(rig):
    task = rig.add()
    claim = rig.one()
    stored, after_a_gap = writes.batch(rig, claim, writes.step("a"), writes.step("c"))
    rig.run(work.update([stored]))
    lost = stored.number + 1
    emitted = work.Update(claim, Emit(b"\x01", total=1), previous=lost)
    replies = rig.run(work.update([after_a_gap._replace(number=lost + 1, previous=lost), emitted]))
    assert replies == [{"lost": 1}] * 2
    assert [step.name for step in task.steps()] == ["a"]
    assert "room" in rig.run(work.update([after_a_gap._replace(previous=stored.number)]))[0]


def test_waits_count_as_writes_and_output_does_not(rig):
    rig.add()
    claim = rig.one()
    (wait,) = writes.batch(rig, claim, writes.receive("r", "go"))
    rig.run(work.update([wait, work.Update(claim, AppendOutput(b"x" * 5000, 5000))]))
    progress = work.Update(claim, SetProgress("fine"), previous=wait.number)
    assert rig.run(work.update([progress, progress._replace(previous=5000)])) == [{}, {"lost": 1}]


@pytest.mark.slow
def test_live_agents_are_interrupted_and_replay_what_redis_has(pair, fleets):
    fleet = fleets(pair.url)
    worker = fleet.worker("--concurrency", 100, app=APP)
    going_on = fleet.tasks(30, "listener", True, max_failures=1)
    ending = fleet.task("listener", False, max_failures=1, max_deferrals=0)
    for task in [*going_on, ending]:
        task.send("news", "A")
        task.send("news", "B")
    until(lambda: len(fleet.ledger("start")) == 31)
    pair.lag()
    fleet.flag("lagging")
    until(lambda: len(fleet.ledger("halfway")) == 31)
    pair.fail_over()
    fleet.flag("failed over")

    assert [task.result(60) for task in going_on] == [["A", "B", "A"]] * 30
    # Its handler makes no further write, so only its ending can show the loss.
    assert fleet.app.get(ending.result(60)[1]).info().spawner == ending.id
    for task in [*going_on, ending]:
        info = finished(task)
        assert (info.attempts[0].outcome, info.failures, info.deferrals) == ("interrupted", 0, 0)
        assert "lost some of its writes" in info.attempts[0].error
    assert worker.stop() == 0
    assert_consistent(fleet.app._client.link)


@pytest.mark.slow
@pytest.mark.parametrize("its_worker", ["lives on", "shuts down"])
def test_a_lost_ending_is_not_counted_but_a_dead_worker_is(pair, fleets, its_worker):
    fleet = fleets(pair.url)
    bounds = {"max_failures": 1, "max_deferrals": 0}
    doomed = fleet.worker("--heartbeat-ttl", 3, "--queue", "doomed")
    worker = fleet.worker("--heartbeat-ttl", 3, "--queue", "default")
    ended, orphan = (
        fleet.task("hold", **bounds),
        fleet.task("hold", "never", queue="doomed", **bounds),
    )
    fleet.started(ended), fleet.started(orphan)
    pair.lag()
    fleet.flag("go")
    assert ended.result(30) == 1
    # A worker that has made another round has had the reply, and will not send that ending again.
    assert fleet.task("echo", 1).result(30) == 1
    doomed.kill()
    pair.fail_over()
    if its_worker == "shuts down":
        assert worker.stop() == 0
        fleet.worker("--queue", "default")

    assert ended.result(30) == 2
    assert (outcomes(ended), ended.info().failures) == (["interrupted", "completed"], 0)
    assert (finished(orphan).state, outcomes(orphan)) == ("failed", ["orphaned"])
    assert [event.subject for event in fleet.events("task_orphaned")] == [orphan.id]
