"""Release 1.1's clients know nothing of steps in line or paused handlers, and act beside them."""

import pytest

from tests.needs.steps import end, running, start, suspended
from tests.support.rig import ids
from tests.upgrades.test_holds_beside_1_1 import old, rig

__all__ = ["old", "rig"]


@pytest.mark.slow
def test_a_line_goes_on_past_tasks_that_1_1_has_ended(rig, old):
    rig.resource("llm", concurrency=1)
    (holder,) = running(rig, 1)
    start(rig, holder)
    *ended, last = map(rig.app.get, suspended(rig, 3))
    rig.app.pause(handler="other")
    old(
        """
        from rtq._store import fleet
        rig.run(actions.cancel(ids))
        rig.run(actions.purge(ids[:1]))
        rig.job.using(needs=["llm"], id="late").enqueue(), rig.other.enqueue()
        assert rig.run(fleet.snapshot()).counts()["ready"] == len(list(rig.app.list(state="ready")))
        rig.run(work.leave("old"))
        """,
        ended,
    )
    rig.join()
    end(rig, holder)
    assert ids(rig.claim()) == [last.id]
    rig.tidy()
