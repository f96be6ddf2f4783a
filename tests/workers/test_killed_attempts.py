"""Integrations hear of the endings that no middleware sees."""

import json

import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.slow

APP = "tests.workers.apps.killed:app"


def heard(fleet):
    path = fleet.folder / "killed"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def test_each_timeout_stall_and_crash_is_reported_once_before_a_burst_ends(fleet):
    timed = fleet.task("ahold", timeout=0.2, max_failures=2, headers={"trace": "abc"})
    stalled = fleet.task("hold", stall_timeout=0.2, max_failures=1)
    crashed = fleet.task("bad", "sigkill", max_failures=1)
    fleet.task("bad", "raise")
    assert fleet.worker("--burst", "-c", 2, app=APP).wait(60) == 0
    assert sorted((k["outcome"], k["attempt"], k["id"]) for k in heard(fleet)) == [
        ("crashed", 1, crashed.id),
        ("stalled", 1, stalled.id),
        ("timeout", 1, timed.id),
        ("timeout", 2, timed.id),
    ]
    last = [each for each in heard(fleet) if each["id"] == timed.id][-1]
    assert (last["name"], last["queue"], last["headers"]) == ("ahold", "default", {"trace": "abc"})
    assert "timed out" in last["error"]


def test_an_orphan_is_reported_by_the_worker_that_reaps_it(fleet):
    doomed = fleet.worker("--heartbeat-ttl", 1)
    fleet.started(task := fleet.task("hold", max_failures=1))
    doomed.kill()
    fleet.worker(app=APP)
    (killed,) = until(lambda: heard(fleet))
    assert (killed["id"], killed["outcome"], killed["attempt"]) == (task.id, "orphaned", 1)


def test_a_hook_that_raises_is_logged_and_harms_nothing(fleet):
    fleet.flag("raise")
    task = fleet.task("ahold", timeout=0.1, max_failures=1)
    worker = fleet.worker("--burst", app=APP)
    assert worker.wait(60) == 0
    assert f"report could not report task {task.id}" in worker.log
