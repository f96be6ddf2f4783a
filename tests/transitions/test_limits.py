import pytest

import rtq
from tests.support.audit import keys
from tests.support.rig import ids, waits


def test_concurrency_holds_across_workers_and_costs_no_attempt(rig):
    rig.resource("db", concurrency=2)
    rig.join("v")
    tasks, free = rig.add_many(4, needs="db"), rig.add()
    first, _, unlimited = rig.claim()
    assert (ids([unlimited]), rig.claim(worker="v")) == ([free.id], [])
    assert (waits(tasks[2]), tasks[2].info().attempts) == ([("concurrency", "db")], [])
    rig.complete(first)
    assert ids(rig.claim(worker="v")) == [tasks[2].id]


def test_a_dead_workers_slots_come_back(rig):
    rig.resource("db", concurrency=1)
    rig.add_many(2, needs="db")
    assert len(rig.claim()) == 1
    rig.advance(31)
    rig.reap()
    assert len(rig.claim()) == 1


def test_a_freed_slot_goes_to_the_highest_priority(rig):
    rig.resource("db", concurrency=1)
    rig.add(needs="db")
    holder = rig.one()
    tasks = [rig.add(needs="db", priority=priority) for priority in range(20)]
    assert rig.claim() == []
    rig.complete(holder)
    assert rig.drain() == ids(reversed(tasks))


def test_a_pattern_limits_each_name_and_the_closest_declaration_wins(rig):
    rig.resource("repo:*", concurrency=1)
    rig.resource("repo:big/*", concurrency=2)
    rig.resource("repo:big/mono", concurrency=3)
    names = {"repo:a": 1, "repo:b": 1, "repo:big/x": 2, "repo:big/mono": 3, "other": 4}
    for name in names:
        rig.add_many(4, needs=name)
    claimed = [claim.lane.decode().split()[3] for claim in rig.claim()]
    assert {name: claimed.count(name) for name in names} == names


def test_no_window_holds_more_starts_than_the_rate(rig):
    rig.resource("api", rate="3/10min")
    rig.add_many(2, needs="api")
    assert len(rig.drain()) == 2
    rig.advance(400)
    tasks = rig.add_many(6, needs="api")
    assert (len(rig.drain()), waits(tasks[-1])) == (1, [("rate", "api")])
    assert 150 < rig.exchange(1).next_in <= 200
    rig.advance(200)
    assert len(rig.drain()) == 2
    rig.advance(400)
    assert len(rig.drain()) == 1


def test_a_task_that_one_limit_blocks_takes_nothing_from_another(rig):
    rig.resource("api", rate="1/h")
    rig.resource("db", concurrency=1)
    rig.add(needs="db")
    rig.one()
    rig.add(needs=["api", "db"])
    only_api = rig.add(needs="api")
    assert ids(rig.claim()) == [only_api.id]


def test_idle_names_leave_no_state(rig):
    rig.resource("repo:*", concurrency=1, rate="5/min")
    for n in range(5):
        rig.add_many(2, needs=f"repo:{n}")
    assert len(rig.drain()) == 10
    rig.advance(61)
    assert keys(rig.link, "*repo:*") == set()


@pytest.mark.parametrize(
    "ending",
    ["complete", "fatal", "cancel", "orphaned", "deferrals", "budget", "parent", "followups"],
)
def test_a_unique_key_is_free_again_after_every_ending(rig, ending):
    parent = rig.add(approval=True)
    bounds = {"max_failures": 1, "max_deferrals": 0, "budget": 1, "max_followups": 0}
    holder = rig.add(unique="deploy prod", after=[parent] * (ending == "parent"), **bounds)
    assert rig.add(unique="deploy prod") == holder
    {
        "complete": lambda: rig.complete(rig.one()),
        "fatal": lambda: rig.kill(holder),
        "cancel": holder.cancel,
        "orphaned": lambda: (rig.one(), rig.advance(31), rig.reap()),
        "deferrals": lambda: rig.defer(rig.one()),
        "budget": lambda: rig.update(rig.one(), "spend", "2", 1),
        "parent": parent.cancel,
        "followups": lambda: rig.complete(rig.one(), then=[rig.job.prepare()]),
    }[ending]()
    assert holder.info().finished_at
    assert rig.add(unique="deploy prod") != holder


def test_a_retry_cannot_take_a_unique_key_from_its_new_holder(rig):
    first = rig.add(unique="k")
    first.cancel()
    second = rig.add(unique="k")
    with pytest.raises(rtq.InvalidState, match=second.id):
        first.retry()
    second.cancel()
    first.retry()
    assert rig.add(unique="k") == first


def test_a_call_that_met_a_held_key_stands_for_the_holder(rig):
    holder, again = rig.add(unique="k"), rig.job.using(unique="k").prepare()
    same, child = rig.app.enqueue_many([again, rig.job.using(after=again).prepare()])
    assert (same, child.info().parents) == (holder, [holder.id])


@pytest.mark.parametrize("limit", [{"concurrency": 1}, {"rate": "1/10s"}])
def test_a_probe_gets_the_next_slot_of_a_limit_that_it_shares(rig, limit):
    rig.resource("gpu", **limit)
    rig.app.breaker("llm").open("1s")
    probe = rig.add(needs=["llm", "gpu"])
    rig.add_many(5, needs=["gpu"])
    (running,) = rig.claim()
    rig.advance(5)
    assert rig.claim() == []
    rig.complete(running)
    rig.advance(5.1)
    assert ids(rig.claim()) == [probe.id]


@pytest.mark.parametrize("declared", ["llm", "l*"])
@pytest.mark.parametrize(
    ("old", "new"), [({"concurrency": 1}, {}), ({"rate": "1/day"}, {"rate": "100/s"})]
)
def test_raising_a_limit_frees_what_it_held(rig, declared, old, new):
    rig.resource(declared, **old)
    rig.add_many(4, needs=["llm"])
    rig.tidy()
    assert len(rig.claim()) == 1
    rig.resource(declared, **new)
    rig.tidy()
    assert len(rig.claim()) == 3
