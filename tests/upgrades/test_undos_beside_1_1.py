"""A client of release 1.1 knows nothing of undos, and cancels, purges and retries all the same."""

import pytest

from tests.support import tries, writes
from tests.transitions.test_undos import booked, run_undo
from tests.upgrades.test_holds_beside_1_1 import old as old
from tests.upgrades.test_holds_beside_1_1 import rig as rig

pytestmark = pytest.mark.slow


def test_its_cancel_is_noticed_even_if_it_purges_at_once(rig, old):
    waiting = []
    for _ in range(2):
        task, claim = booked(rig, 1)
        writes.suspend(rig, claim, writes.receive("r", "go"))
        waiting.append(task)
    running, claim = booked(rig, 0)
    writes.send(rig, claim, tries.start("late"))
    old("rig.run(actions.cancel(ids)); rig.run(actions.purge(ids[:1]))", [*waiting, running])
    assert not rig.beat(claim).must_stop
    writes.send(rig, claim, tries.result("late", "late", rig.other))
    rig.fail(claim)
    rig.advance(0.01)
    rig.tidy()
    assert sorted(run_undo(rig) for _ in range(3)) == ["late", "s0", "s0"]


def test_its_retry_of_an_undone_task_runs_nothing(rig, old):
    done, claim = booked(rig, 1)
    rig.fail(claim, fatal=1)
    run_undo(rig)
    midway, claim = booked(rig, 2)
    rig.fail(claim, fatal=1)
    old("assert not rig.run(actions.retry(ids))", [done, midway])
    assert [run_undo(rig), run_undo(rig)] == ["s1", "s0"]
    assert rig.claim() == []
    assert [task.info().state for task in (done, midway)] == ["cancelled"] * 2
    done.retry(from_step=1)
    rig.one(done)
