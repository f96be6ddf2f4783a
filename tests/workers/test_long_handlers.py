"""An attempt with a long past waits in place for short waits, and one that is cut off pauses."""

import time

import pytest

from tests.support.processes import freeze, thaw
from tests.support.waiting import outcomes, until

pytestmark = pytest.mark.slow

APP = "tests.workers.apps.long:app"


def test_short_sleeps_need_no_replay_and_a_long_one_suspends(fleet):
    fleet.worker(app=APP)
    short, long = fleet.task("naps", 30, 0.02), fleet.task("naps", 1, 3600)
    short.result(60)
    assert outcomes(short) == ["completed"]
    until(lambda: outcomes(long) == ["suspended"])


def test_waiting_in_place_does_not_use_up_the_timeout(fleet):
    fleet.worker(app=APP)
    task = fleet.task("naps", 15, 0.3, timeout=4)
    task.result(60)
    assert task.info().failures == 0


def test_results_that_end_singly_need_few_replays(fleet):
    fleet.worker(app=APP)
    task = fleet.task("gather_results", 100)
    assert (task.result(60), len(outcomes(task)) < 10) == (100, True)


def test_a_worker_that_is_cut_off_starts_no_further_step(fleet, server):
    fleet.worker(app=APP)
    task = fleet.task("two_steps")
    until(lambda: fleet.ledger("between"))
    freeze(server.process)
    time.sleep(0.5)  # For this long, Redis's last answer counts as fresh.
    fleet.flag("go")
    until(lambda: fleet.ledger("reached"))
    time.sleep(0.2)  # Nothing shows that a step has not started.
    assert [line[-1] for line in fleet.ledger("work")] == ["first"]
    thaw(server.process)
    task.result(60)
    assert [line[-1] for line in fleet.ledger("work")] == ["first", "second"]
