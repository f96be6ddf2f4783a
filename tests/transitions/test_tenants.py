from collections import Counter

import pytest

from tests.support import audit
from tests.support.rig import ids, waits


def tenants_of(rig, claims):
    return [rig.app.get(id).info().tenant for id in ids(claims)]


@pytest.mark.parametrize("flooder", ["flood", None])
@pytest.mark.parametrize("limited", [False, True])
def test_a_new_tenant_takes_the_next_free_slots_and_none_idles(rig, flooder, limited):
    rig.resource("llm", concurrency=6 if limited else None)
    rig.add_many(120, tenant=flooder, needs="llm")
    running = rig.claim(6)
    assert len(running) == 6
    rig.add_many(4, tenant="new", needs="llm")
    started = []
    for claim in running[:4]:
        rig.complete(claim)
        started += rig.claim(1)
    assert tenants_of(rig, started) == ["new"] * 3 + [flooder]


def test_the_fewest_running_go_next_and_ties_rotate(rig):
    for tenant in ("a", "b", None, "c"):
        rig.add_many(9, tenant=tenant)
    held = rig.claim(8)
    assert Counter(tenants_of(rig, held)) == {"a": 2, "b": 2, "c": 2, None: 2}
    for claim in held:
        rig.complete(claim)
    order = []
    for _ in range(8):
        order += tenants_of(rig, [claim := rig.one()])
        rig.complete(claim)
    assert (set(order[:4]), order[4:]) == ({"a", "b", "c", None}, order[:4])


def test_each_tenants_tasks_keep_their_order_and_priority_comes_first(rig):
    own, other = rig.add_many(3, tenant="a"), rig.add_many(3, tenant="b")
    best = rig.add(tenant="a", priority=1)
    own[1].cancel()
    order = rig.drain()
    assert order[0] == best.id
    assert [id for id in order if id in ids(own)] == [own[0].id, own[2].id]
    assert [id for id in order if id in ids(other)] == ids(other)


def test_a_tenant_in_another_lane_does_not_wait_for_a_flood(rig):
    rig.add_many(100, tenant="a", needs="tenant:a")
    rig.claim(3)
    new = rig.add(tenant="b", needs="tenant:b")
    assert new.id in ids(rig.claim(3))


def test_why_says_whose_turn_it_is(rig):
    mine, _ = rig.add_many(2, tenant="a")[::-1]
    rig.one()
    theirs = rig.add(tenant="b")
    assert waits(mine) == [("slot", "default"), ("tenant", "b")]
    assert (mine.info().waiting_on[1].tasks, waits(theirs)) == ([theirs.id], [("slot", "default")])


def test_descendants_inherit_a_tenant_and_a_list_filters_by_it(rig):
    first = rig.add(tenant="a")
    heir, other = rig.job.prepare(), rig.job.using(tenant="b").prepare()
    rig.complete(rig.one(), then=[heir, other])
    assert {info.id for info in rig.app.list(tenant="a")} == {first.id, heir.id}


def test_tenants_leave_no_state_however_their_tasks_go(rig):
    for tenant in ("a", "b", None):
        rig.add_many(3, tenant=tenant, needs="llm", delay=60)
    rig.advance(60)
    first, second, third = rig.claim(3)
    rig.outage(first, "db")
    rig.fail(second)
    rig.app.get(third.id.decode()).cancel()
    rig.complete(third)
    rig.app.breaker("llm").open(1)
    rig.advance(2)
    assert len(rig.drain()) == 8
    assert audit.keys(rig.link, "*tenants*") | audit.keys(rig.link, "share*") == set()
