"""A Redis with `maxmemory`: finished work never fills it, and a full one fails no task."""

import pytest

import rtq
from rtq._connections import address
from rtq._connections.link import Link
from tests.retention.soak import Soak
from tests.support import audit, writes
from tests.support.rig import Rig
from tests.support.waiting import until

MIB = 2**20
# Redis 8 counts Lua's own memory against the limit, which leaves too little of a smaller one.
SMALL = "maxmemory 40mb"


@pytest.mark.slow
def test_a_month_of_agent_runs_refuses_no_enqueue_and_loses_no_run(servers):
    figures = Soak(servers(SMALL), run_bytes=900_000).go(bursts_a_day=1, runs_a_burst=5)
    assert figures["peak used_memory"] < 40 * MIB
    assert 16 * MIB < figures["peak kept_bytes"] <= 20 * MIB
    assert figures["resumed whole"] == figures["failed"] + figures["held"] + figures["asking"] > 5


def test_a_burst_of_large_runs_is_trimmed_without_waiting_for_housekeeping(servers):
    rig = Rig(Link(address.parse(servers(SMALL).url), "default"))
    tasks = []
    for _ in range(60):
        tasks.append(rig.add())
        writes.send(rig, claim := rig.one(), writes.step("think", bytes(MIB)))
        rig.complete(claim, "answer")
    assert (tasks[0].info().trimmed, tasks[-1].info().trimmed) == (True, False)
    assert {task.result() for task in tasks} == {"answer"}
    rig.link.close()


def test_a_full_redis_takes_signals_and_answers_but_no_subtask(real_rig, server):
    rig = real_rig
    listener, asker, _ = rig.add_many(3)
    writes.suspend(rig, rig.one(listener), writes.receive("r", "go"))
    writes.send(rig, claim := rig.one(asker), writes.ask("q"))
    rig.end(claim, writes.suspension("q"))
    claim, spawn = rig.one(), writes.spawn("s", rig.job.prepare())
    server.client.config_set("maxmemory", 1)
    with pytest.raises(rtq.RedisFull):
        rig.add()
    listener.send("go")
    asker.approve()
    assert "redis_full" in writes.send(rig, claim, spawn)[0]
    assert rig.app.counts()["ready"] == 2
    server.client.config_set("maxmemory", 0)
    assert "row" in writes.send(rig, claim, spawn)[0]
    audit.assert_consistent(rig.link)
    rig.link.close()


@pytest.mark.slow
def test_handlers_wait_for_room_uncharged_and_repeat_nothing(fleet, server):
    fleet.worker("--concurrency", 4, app="tests.retention.app:app")
    bounds = {"max_failures": 1, "max_deferrals": 0}
    names = ["spawner", "aspawner", "enqueuer", "enqueuer_in_a_step"]
    tasks = [fleet.task(name, **bounds) for name in names]
    until(lambda: len(fleet.ledger("halfway")) == len(tasks))
    server.client.config_set("maxmemory", 1)
    fleet.flag("go")
    until(lambda: all(task.info().attempts[0].outcome for task in tasks))
    assert {task.info().attempts[0].outcome for task in tasks} == {"interrupted"}
    assert "maxmemory" in tasks[0].info().attempts[0].error
    assert len(list(fleet.app.list(name="leaf"))) == 4
    server.client.config_set("maxmemory", 0)
    assert [task.result(60) for task in tasks] == ["done"] * 4
    # A step that did not finish runs again from its start, so only that handler repeats one.
    assert len(list(fleet.app.list(name="leaf"))) == 9
    assert fleet.ledger("caught") == []


@pytest.mark.slow
def test_a_bulk_enqueue_that_redis_took_in_part_repeats_no_call(fleet, server):
    fleet.worker(app="tests.retention.app:app")
    server.client.config_set("maxmemory", server.client.info()["used_memory"] + 7 * MIB)
    task = fleet.task("bulk_enqueuer")
    until(lambda: any(attempt.outcome for attempt in task.info().attempts))
    assert 0 < len(list(fleet.app.list(name="leaf"))) < 12
    server.client.config_set("maxmemory", 0)
    assert task.result(60) == "done"
    assert len(list(fleet.app.list(name="leaf"))) == 12
