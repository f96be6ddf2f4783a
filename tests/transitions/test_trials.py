"""Each build tries a held task once."""

import pytest

from rtq._attempts.reports import failure_report
from rtq._store import actions, pauses, work
from tests.support import audit, meter, writes
from tests.support.rig import ids, waits


def hold_all(rig, worker="w"):
    """The worker's build diverges on all that it gets. Returns their ids."""
    met = []
    while claims := rig.claim(64, worker):
        met += ids(claims)
        report = failure_report("held", "it diverged", cause="c" * 12, call="ca11")
        rig.exchange(worker=worker, ended=[(claim, report) for claim in claims])
    return met


def held(rig, count, **options):
    """Tasks that the worker "w" has tried. The worker "old" has another build."""
    tasks = rig.add_many(count, **options)
    assert len(hold_all(rig)) == count
    rig.join("old", build="old")
    return tasks


def is_idle(rig, worker):
    return any(worker in audit.members(rig.link, key) for key in audit.keys(rig.link, "idle:*"))


def test_each_build_tries_a_held_task_once_whatever_its_workers_do(rig):
    rig.join(build="a")
    tasks = rig.add_many(100)
    assert hold_all(rig) == ids(tasks)
    rig.join("twin", build="a", queues=["default", "mail"])
    rig.join("elsewhere", build="x", queues=["mail"])
    rig.join("unable", build="y", handlers=["other"])
    rig.join("next", build="b")
    assert [hold_all(rig, w) for w in ("twin", "elsewhere", "unable")] == [[], [], []]
    assert hold_all(rig, "next") == ids(tasks)
    for worker in "w", "next":
        rig.run(work.leave(worker))
        rig.tidy()
        assert hold_all(rig, worker) == []
        assert rig.exchange(1, worker).next_in is None
    assert tasks[0].info().hold.builds == ["a", "b"]
    rig.join(build="fix")
    assert rig.drain() == ids(tasks)


def test_a_hold_wakes_only_an_idle_worker_that_may_try_it(rig):
    task = rig.add()
    claim = rig.one()
    rig.join("twin")
    rig.join("old", build="old")
    assert rig.claim(worker="twin") == rig.claim(worker="old") == []
    rig.hold(claim)
    assert (is_idle(rig, "twin"), is_idle(rig, "old")) == (True, False)
    assert ids(rig.claim(worker="old")) == [task.id]


@pytest.mark.parametrize("ending", ["wait", "error", "crash", "shutdown"])
def test_the_old_build_gets_a_task_back_each_time_that_the_new_one_is_held(rig, ending):
    (task,) = held(rig, 1, max_failures=10)
    for turn in range(3):
        (claim,) = rig.claim(worker="old")
        if ending == "wait":
            writes.suspend(rig, claim, writes.sleep(f"s{turn}", 1))
            rig.advance(1)
        elif ending == "error":
            rig.fail(claim)
        elif ending == "shutdown":
            rig.end(claim, failure_report("interrupted", "SIGTERM", uncharged=1))
        else:
            rig.advance(31)
            assert rig.reap() == [task.id]
        assert hold_all(rig) == [task.id]
        assert task.info().hold.builds == [""]


def test_a_hold_is_not_blamed_on_a_build_that_joined_after_the_claim(rig):
    task = rig.add()
    claim = rig.one()
    rig.join(build="fix")
    rig.hold(claim)
    assert task.info().hold.builds == []
    assert rig.drain() == [task.id]


def test_a_plain_retry_lets_every_build_try_again(rig):
    (task,) = held(rig, 1)
    hold_all(rig, "old")
    since = task.info().hold.since
    rig.advance(1)
    task.retry()
    assert hold_all(rig, "old") == hold_all(rig) == [task.id]
    assert (task.info().hold.builds, task.info().hold.since) == (["old", ""], since)


def test_a_repeated_round_hands_over_the_same_trials(rig):
    held(rig, 3)
    first, again = (rig.exchange(2, "old", round=10**6).claims for _ in range(2))
    assert first == again
    assert [(claim.attempt, claim.has_context) for claim in first] == [(2, 1)] * 2


def test_a_paused_queue_has_no_trials_until_it_is_resumed(rig):
    tasks = held(rig, 2)
    rig.run(pauses.change("queue", "default", True))
    reply = rig.exchange(5, "old")
    assert (reply.claims, reply.next_in) == ([], None)
    rig.run(pauses.change("queue", "default", False))
    assert not is_idle(rig, "old")
    assert ids(rig.claim(worker="old")) == ids(tasks)


def test_an_open_breaker_stops_only_its_own_trials_and_then_lets_one_probe(rig):
    behind = held(rig, 3, needs="llm")
    free = held(rig, 1)
    rig.app.breaker("llm").open("10m")
    reply = rig.exchange(5, "old")
    assert (ids(reply.claims), reply.expected) == (ids(free), True)
    assert 500 < reply.next_in < 601
    rig.advance(601)
    (probe,) = rig.claim(worker="old")
    rig.complete(probe)
    assert ids([probe, *rig.claim(worker="old")]) == ids(behind)


def test_trials_keep_to_a_concurrency_limit_and_leave_no_slot_idle(rig):
    held(rig, 5, needs={"db": 2}, tenant="t")
    rig.resource("db", concurrency=5)
    first, _ = rig.claim(worker="old")
    rig.complete(first)
    assert len(rig.claim(worker="old")) == 1


def test_trials_keep_to_a_rate(rig):
    held(rig, 5, needs="api")
    rig.resource("api", rate="2/h")
    assert len(rig.claim(worker="old")) == 2
    assert 3000 < rig.exchange(5, "old").next_in < 3602
    rig.advance(3601)
    assert len(rig.claim(worker="old")) == 2


@pytest.mark.parametrize("needs", [(), "db"])
def test_a_worker_takes_turns_between_trials_and_ordinary_tasks(rig, needs):
    trials = ids(held(rig, 10, needs=needs))
    rig.resource("db", concurrency=1)
    rig.add_many(10, needs=needs)
    kinds = []
    for _ in range(10):
        (claim,) = rig.claim(1, "old")
        kinds.append(claim.id.decode() in trials)
        rig.complete(claim)
    assert 4 <= sum(kinds) <= 6


def test_trials_and_another_builds_ordinary_tasks_alternate_at_a_limit(rig):
    held(rig, 5, needs="db", queue="default")
    rig.resource("db", concurrency=1)
    rig.join(queues=["mail"])
    ordinary = rig.add_many(10, needs="db", queue="mail")
    order, claim, worker = [], rig.one(), "w"
    for _ in range(9):
        other = "old" if worker == "w" else "w"
        assert rig.claim(worker=other) == rig.claim(worker=worker) == []
        rig.complete(claim)
        if not (claims := rig.claim(worker=worker)):  # The worker that freed the slot asks first.
            assert worker == "old" or waits(ordinary[-1]) == [("turn", "db")]
            claims, worker = rig.claim(worker=other), other
        (claim,) = claims
        order.append(worker)
    assert order == ["w", *["old", "w"] * 4]


@pytest.mark.parametrize("ordinary_needs", [["a"], ["b"], ["a", "b"]])
def test_trials_that_need_two_limits_neither_starve_nor_deadlock(rig, ordinary_needs):
    trials = ids(held(rig, 3, needs=["a", "b"]))
    for name in "ab":
        rig.resource(name, concurrency=1)
    rig.join(queues=["mail"])
    rig.add_many(20, needs=ordinary_needs, queue="mail")
    order = []
    for _ in range(8):
        (claim,) = [claim for worker in ("w", "old", "w") for claim in rig.claim(worker=worker)]
        order += ids([claim])
        rig.complete(claim)
    assert [id for id in order if id in trials] == trials


def test_a_limit_keeps_no_room_for_a_trial_whose_worker_has_gone(rig):
    held(rig, 1, needs="db")
    rig.resource("db", concurrency=1)
    rig.add_many(3, needs="db")
    for _ in range(2):
        claim = rig.one()
        assert rig.claim(worker="old") == []
        rig.complete(claim)
    rig.run(work.leave("old"))
    rig.advance(4)
    assert len(rig.claim()) == 1


def test_a_round_costs_the_same_however_many_tasks_its_build_has_tried(real_rig, server):
    def commands():
        real_rig.claim()
        with meter.measure(server) as cost:
            assert real_rig.exchange(10).next_in is None
        return cost.commands

    with_none = commands()
    tasks = held(real_rig, 1)
    with_one = commands()
    tasks += held(real_rig, 300)
    tasks += [real_rig.add(needs=f"customer:{n}") for n in range(150)]
    hold_all(real_rig)
    assert commands() == with_one <= with_none + 5
    real_rig.run(actions.cancel(ids(tasks)))
    assert commands() == with_none
