"""A worker runs at most one task that has lost two workers."""

import pytest

from rtq._store import actions, fleet
from tests.support.rig import ids, waits


def lose_twice(rig, count, **options):
    tasks = rig.add_many(count, **options)
    for _ in range(2):
        assert len(rig.claim(1000)) == count
        rig.advance(31)
        while rig.reap():
            pass
    return tasks


@pytest.mark.parametrize("options", [{}, {"tenant": "acme", "needs": "llm"}])
def test_each_worker_takes_one_and_other_tasks_pass_the_rest(rig, options):
    risky, plain = lose_twice(rig, 3, **options), rig.add_many(2, **options)
    first, *others = rig.claim()
    assert ids([first, *others]) == ids([risky[0], *plain])
    assert waits(risky[1]) == [("isolation", None)]
    assert rig.run(fleet.runnable()) == {"default": 2}
    rig.join("second")
    assert ids(rig.claim(worker="second")) == [risky[1].id]
    rig.add_many(5, **options)
    rig.complete(first)
    rig.one(risky[2])


def test_many_do_not_block_their_lane_and_can_be_cancelled(rig):
    risky, plain = lose_twice(rig, 80), rig.add()
    first, last = rig.claim()
    assert ids([first, last]) == [risky[0].id, plain.id]
    rig.run(actions.cancel(ids(risky[1:-1])))
    rig.complete(first)
    rig.tidy()
    assert ids(rig.claim()) == [risky[-1].id]
