"""`rtq_tasks_runnable`, which must be right with no worker to move anything."""

import pytest

from rtq._store import clock, fleet, work
from tests.needs.steps import running, start, suspended
from tests.support.apps import Apps
from tests.support.audit import ask


def runnable(rig, queue="default"):
    return rig.run(fleet.runnable()).get(queue, 0)


def pass_time(rig, seconds):
    """With no worker left."""
    rig.run(work.leave("w"))
    rig.run(clock.advance(rig.link.prefix, seconds * 1000))


def test_ready_tasks_and_due_gates_count_in_their_queues(rig):
    rig.add_many(3), rig.add_many(2, queue="other"), rig.add_many(4, delay=60)
    rig.add(delay="1h"), rig.add(approval=True), rig.add(after=[rig.add(delay="1h")])
    assert (runnable(rig), runnable(rig, "other")) == (3, 2)
    pass_time(rig, 61)
    assert (runnable(rig), runnable(rig, "other")) == (7, 2)


def test_paused_queues_and_handlers_are_left_out(rig):
    rig.add_many(3), rig.add(delay=1), rig.other.enqueue(), rig.add(queue="slow")
    rig.app.pause(handler="job"), rig.app.pause("slow")
    rig.complete(rig.one()), rig.other.enqueue()
    pass_time(rig, 2)
    assert (runnable(rig), runnable(rig, "slow")) == (1, 0)
    rig.app.resume(handler="job")
    assert (runnable(rig), runnable(rig, "slow")) == (5, 0)


def test_limits_admit_only_what_they_have_room_for(rig):
    rig.resource("db", concurrency=4)
    rig.resource("tokens", rate="100/min")
    running(rig, 1, needs=["db"]), rig.complete(*running(rig, 1, needs={"tokens": 70}))
    rig.add_many(9, needs=["db"]), rig.add_many(9, needs=["db"], priority=1)
    assert runnable(rig) == 3
    rig.add_many(9, needs={"tokens": 40}, queue="other")
    assert runnable(rig, "other") == 0
    pass_time(rig, 62)
    assert runnable(rig, "other") == 2
    assert runnable(rig) == 3 + 1  # An attempt's lease has lapsed, and only a worker can reap it.


def test_a_breaker_counts_one_when_its_probe_is_due(rig):
    rig.add_many(5, needs=["llm"])
    rig.app.breaker("llm").open("1m")
    rig.add_many(5, needs=["llm", "db"]), rig.add_many(5, needs=["llm"], delay=30)
    for seconds, expected in (31, 0), (31, 1):
        pass_time(rig, seconds)
        assert runnable(rig) == expected
    rig.app.breaker("llm").reset()
    assert runnable(rig) == 15


def test_steps_in_line_count_as_room_comes(rig):
    rig.resource("llm", rate="1/min")
    (first,) = running(rig, 1)
    start(rig, first), rig.complete(first)
    suspended(rig, 4)
    assert runnable(rig) == 0
    pass_time(rig, 61)
    assert runnable(rig) == 1


def test_tasks_that_await_a_fix_count_as_one(rig):
    for claim in running(rig, 3):
        rig.hold(claim)
    pass_time(rig, 1)
    assert runnable(rig) == 1


def test_a_held_build_counts_as_one_until_another_build_comes(rig):
    rig.join(build="bad")
    for claim in running(rig, 30)[:20]:
        rig.fail(claim, app="app", build="bad", hold_after=20)
    assert runnable(rig) == 1
    rig.join("fixed", build="good")
    assert runnable(rig) == 20
    rig.run(work.leave("fixed"))
    pass_time(rig, 1)
    assert runnable(rig) == 1


def test_tasks_whose_handler_no_app_has_count_as_one(rig):
    apps = Apps(rig)
    rig.add_many(30), rig.add_many(5, queue="other", needs=["llm"])
    rig.app.breaker("llm").open("1h")
    assert (runnable(rig), runnable(rig, "other")) == (1, 0)
    apps.start("old", apps.new("shop"))
    apps.stop("old")
    assert runnable(rig) == 30
    apps.start("new", apps.new("shop", handlers=["other"]), build="2")
    assert runnable(rig) == 1


def test_a_sequence_counts_only_the_task_that_has_its_turn(rig):
    rig.add_many(3, sequence="a"), rig.add(sequence="a", delay=5)
    rig.add_many(3, sequence="b", delay=5)
    assert runnable(rig) == 1
    pass_time(rig, 6)
    assert runnable(rig) == 2


def test_a_due_schedule_counts_as_one(rig):
    rig.app.schedules.put("often", rig.job.prepare(), every="1m")
    assert runnable(rig) == 0
    pass_time(rig, 600)
    assert runnable(rig) == 1


@pytest.mark.slow
def test_its_cost_does_not_grow_with_tasks_or_lanes(real_rig):
    rig, costs = real_rig, []
    rig.resource("llm", concurrency=8)
    for size in 600, 1800:
        calls = [rig.job.using(needs=["llm", f"repo:{size}/{n}"]).prepare() for n in range(size)]
        rig.app.enqueue_many(calls), rig.add_many(size, queue="later", delay=1)
        pass_time(rig, 2)
        ask(rig.link, "CONFIG", "RESETSTAT")
        counts = rig.run(fleet.runnable())
        costs.append(int(ask(rig.link, "INFO", "stats").split("processed:")[1].split()[0]))
    assert counts == {"default": 8, "later": 2400}
    assert costs[1] <= 1.05 * costs[0]
