"""A build is held for a handler that only fails on it. Here `hold_after` is 3."""

import pytest

from rtq._store import actions, fleet, work
from tests.support import writes
from tests.support.builds import BuiltWorker, broken_deploy
from tests.support.rig import ids, waits

HOLD = "rtq.build:app:job@bad"


@pytest.fixture(autouse=True)
def _only_built_workers(rig):
    rig._lease = 100_000
    rig.join(handlers=["other"])


def test_tasks_wait_uncharged_and_other_handlers_flow_until_a_new_build_comes(rig):
    bad, tasks = broken_deploy(rig)
    assert [task.info().failures for task in tasks] == [1] * 3 + [0] * 7
    assert waits(tasks[-1]) == [("fix", HOLD)]
    assert tasks[-1].info().waiting_on[0].text == "tasks fail with KeyError on build bad"
    assert rig.run(fleet.snapshot()).queues[0].held == {"fix": 10}
    other = rig.other.enqueue()
    assert ids(bad.claim()) == [other.id]
    fixed = BuiltWorker(rig, "fixed")
    assert waits(tasks[-1]) == [("slot", "default")]
    assert len(fixed.claim()) == 10
    rig.run(work.leave("bad"))
    assert rig.run(fleet.snapshot()).held_builds == []


def test_one_task_probes_after_each_cooldown_and_nothing_is_announced_again(rig):
    bad, tasks = broken_deploy(rig)
    assert 29 < rig.exchange(1, "bad").next_in <= 30.01
    rig.advance(31)
    (probe,) = bad.claim()
    assert (ids([probe]), bad.claim()) == ([tasks[-1].id], [])
    bad.fail(probe, "AnotherError")
    rig.advance(31)
    assert (tasks[-1].info().failures, bad.claim()) == (1, [])
    rig.advance(31)
    bad.complete(*bad.claim())
    assert bad.fail_all(most=12) == 12
    assert len(rig.events("breaker_opened")) == len(rig.events("breaker_closed")) == 1


@pytest.mark.parametrize("success", ["completed", "suspended"])
def test_a_handler_that_has_succeeded_on_a_build_is_never_held_for_it(rig, success):
    first, task = BuiltWorker(rig, "v1", "first"), rig.add()
    (claim,) = first.claim()
    first.complete(claim) if success == "completed" else first.end(claim, writes.suspension(None))
    rig.run(actions.cancel([task.id]))
    rig.run(work.leave("first"))
    rig.advance(90 * 86_400)
    rig.tidy()
    rig.add_many(5)
    assert BuiltWorker(rig, "v1", "months-later").fail_all() == 15


def test_types_are_counted_apart_and_each_task_once(rig):
    bad = BuiltWorker(rig, "bad")
    rig.add_many(2)
    assert bad.fail_all() == 6
    rig.add_many(9)
    for kind in ("A", "B", "A", "B", "A"):
        bad.fail(*bad.claim(1), kind)
    assert bad.claim() == []


@pytest.mark.parametrize("outcome", ["crashed", "timeout", "stalled"])
def test_a_build_that_crashes_or_hangs_is_held_too(rig, outcome):
    rig.add_many(9)
    assert BuiltWorker(rig, "bad").fail_all(kind=None, outcome=outcome) == 3


@pytest.mark.parametrize("how", [{"fatal": 1}, {"outcome": "outage", "resources": "llm"}])
def test_fatal_errors_and_outages_do_not_count(rig, how):
    rig.resource("llm", threshold=None)
    rig.add_many(9)
    assert BuiltWorker(rig, "bad").fail_all(most=9, **how) == 9


def test_errors_that_a_narrow_name_explains_do_not_count(rig):
    rig.resource("tenant:*", threshold=100)
    rig.join(handlers=["other"])
    bad = BuiltWorker(rig, "bad")
    rig.add_many(9, needs="tenant:a", max_failures=1)
    assert bad.fail_all() == 9
    for name in "bcde":
        rig.add(needs=f"tenant:{name}", max_failures=1)
    assert bad.fail_all() == 2


def test_no_declared_pattern_changes_a_hold(rig):
    rig.resource("*", cooldown="10m", threshold=None, probe=lambda: None)
    bad, _ = broken_deploy(rig)
    rig.advance(31)
    assert len(bad.claim()) == 1


def test_a_long_probe_ends_the_hold_and_a_lost_one_is_replaced(rig):
    bad, _ = broken_deploy(rig)
    rig.advance(31)
    bad.fail(*bad.claim(), outcome="orphaned")
    (probe,) = bad.claim()
    rig.advance(31)
    rig.beat(probe, worker="bad")
    assert len(bad.claim()) == 9


def test_a_new_task_does_not_wait_out_the_cooldown_that_bad_inputs_have_lengthened(rig):
    bad, _ = broken_deploy(rig, 3, max_failures=100)
    for _ in range(6):
        rig.advance(901)
        assert bad.fail_all() == 1
    good = rig.add()
    rig.advance(31)
    assert ids(bad.claim()) == [good.id]


def test_a_person_releases_it_and_it_can_be_held_again(rig):
    bad, _ = broken_deploy(rig)
    rig.app.breaker(HOLD).reset()
    assert rig.run(fleet.snapshot()).held_builds == []
    assert bad.fail_all() == 3


def test_a_held_build_tries_no_task_that_has_diverged(rig):
    old, diverged = BuiltWorker(rig, "old"), rig.add()
    rig.hold(*old.claim())
    bad, tasks = BuiltWorker(rig, "bad"), rig.add_many(3)
    rig.hold(*bad.claim(1))
    assert bad.fail_all() == 3
    rig.run(actions.cancel(ids(tasks)))
    diverged.retry()
    rig.hold(*old.claim())
    assert bad.claim() == []


def test_a_hold_has_a_valid_name_however_long_its_handlers_is(rig):
    handler = rig.app.task(name="h*" * 100, backoff=0)(lambda: None)
    bad = BuiltWorker(rig, "bad")
    rig.app.enqueue_many([handler.prepare() for _ in range(5)])
    assert bad.fail_all() == 3
    (hold,) = rig.run(fleet.snapshot()).held_builds
    rig.app.breaker(hold.name).reset()
    assert len(bad.claim()) == 5


def test_a_bad_canary_does_not_open_a_resources_breaker_for_the_good_build(rig):
    good, bad = BuiltWorker(rig, "good"), BuiltWorker(rig, "bad", hold_after=8)
    rig.add_many(20, needs="smtp")
    assert bad.fail_all() == 8
    assert len(good.claim()) == 20


def test_failures_open_a_resources_breaker_only_for_their_handlers(rig):
    worker = BuiltWorker(rig, "v1", hold_after=None)
    broken, other = rig.add_many(9, needs="smtp"), rig.other.using(needs="smtp")
    assert worker.fail_all() == 5
    other.enqueue()
    worker.complete(*worker.claim())
    assert (rig.app.breaker("smtp").state, waits(broken[-1])) == ("open", [("breaker", "smtp")])
    rig.app.enqueue_many([other.prepare() for _ in range(9)])
    assert worker.fail_all(kind="OSError") == 5  # The resource may be down after all.
    assert rig.run(fleet.breakers(["smtp"]))[0].handlers == ["job", "other"]


def test_an_outage_widens_a_breaker_that_failures_opened(rig):
    worker = BuiltWorker(rig, "v1", hold_after=None)
    rig.add_many(9, needs="smtp")
    worker.fail_all()
    rig.app.enqueue_many([rig.other.using(needs="smtp").prepare() for _ in range(9)])
    assert worker.fail_all(outcome="outage", resources="smtp") == 5
    (breaker,) = rig.run(fleet.breakers(["smtp"]))
    assert (breaker.cause, breaker.handlers) == ("outage", [])


def test_a_new_build_probes_a_resource_at_once_but_a_restart_does_not(rig):
    rig.add_many(9, needs="smtp")
    BuiltWorker(rig, "bad").fail_all()
    rig.app.breaker(HOLD).reset()
    BuiltWorker(rig, "bad").fail_all()
    rig.run(work.leave("bad"))
    assert rig.app.breaker("smtp").state == "open"
    BuiltWorker(rig, "bad")
    assert rig.app.breaker("smtp").state == "open"
    fixed = BuiltWorker(rig, "fixed")
    fixed.complete(*fixed.claim())
    assert len(fixed.claim()) == 8


def test_attempts_record_their_builds_after_their_workers_have_changed_or_left(rig):
    worker, task = BuiltWorker(rig, "v1", "host"), rig.add()
    worker.fail(*worker.claim())
    worker = BuiltWorker(rig, "v2", "host")
    (claim,) = worker.claim()
    assert [attempt.build for attempt in task.info().attempts] == ["v1", "v2"]
    BuiltWorker(rig, "v3", "host")
    worker.complete(claim)
    rig.run(work.leave("host"))
    rig.advance(86_000)
    assert [attempt.build for attempt in task.info().attempts] == ["v1", "v2"]
