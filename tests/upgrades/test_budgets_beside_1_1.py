"""A program for release 1.1 may have budgets and costs, so its steps may reserve and wait."""

import pytest

from rtq._attempts.reports import Report
from tests.support import audit, writes
from tests.support.rig import waits
from tests.upgrades.test_holds_beside_1_1 import old, rig

__all__ = ["old", "rig"]
pytestmark = pytest.mark.slow

READ_EVERYTHING = """
    from click.testing import CliRunner
    from rtq._cli import main
    for words in (["status"], ["list"], ["resources"], ["why", ids[0]], ["show", ids[0]]):
        result = CliRunner().invoke(main, [*words, "--url", sys.argv[1]], catch_exceptions=False)
        assert result.exit_code == 0, result.output
"""


def reserve_all(rig):
    rig.resource("llm", budget="5/day")
    task = rig.add(needs=["llm"])
    assert "go" in rig.write(rig.one(task), writes.start("a", cost=5))
    return task


def wait_for_the_budget(rig):
    task = rig.add(needs=["llm"])
    claim = rig.one(task)
    assert "waiting_for" in rig.write(claim, writes.start("a", cost=1))
    rig.end(claim, Report("suspended", b"", "waiting_for budget"))
    assert waits(task) == [("budget", "llm")]
    return task


def test_a_reservation_is_charged_after_1_1_has_reaped_and_purged_its_task(rig, old):
    task = reserve_all(rig)
    code = """
        rig.app.get(ids[0]).cancel()
        rig.advance(60)
        assert rig.reap()
        rig.run(actions.purge(ids))
    """
    old(code, [task])
    rig.advance(60)
    rig.tidy()
    assert (rig.app.usage()[0].spent, audit.fields(rig.link, "reserved_costs")) == (5, {})


def test_a_worker_of_1_1_can_read_and_resume_a_step_that_waits(rig, old):
    reserve_all(rig)
    old("", [])
    task = wait_for_the_budget(rig)
    old(READ_EVERYTHING + "    rig.advance(2)\n    assert len(rig.claim(9, 'old')) == 1", [task])
    assert task.info().state == "claimed"


def test_the_cli_of_1_1_can_read_and_cancel_a_step_in_line(rig, old):
    reserve_all(rig)
    task = wait_for_the_budget(rig)
    old(READ_EVERYTHING + "    rig.app.get(ids[0]).cancel()", [task])
    rig.advance(2)
    rig.tidy()
    assert task.info().state == "cancelled"
