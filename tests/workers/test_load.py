"""Nothing that handlers ask of a worker costs it a heartbeat, or its memory."""

import os
import re
from pathlib import Path

import pytest

from tests.support.meter import calls
from tests.support.processes import children_of
from tests.support.waiting import in_state, outcomes, until

pytestmark = pytest.mark.slow

APP = "tests.support.busy:app"
# 5,000 pass too, given two cores to themselves.
ATTEMPTS = int(os.environ.get("TEST_ATTEMPTS", 500))


@pytest.mark.parametrize("how", ["checkpoint", "progress"])
def test_attempts_that_report_in_a_loop_are_not_orphaned(server, fleet, how):
    worker = fleet.worker("--concurrency", ATTEMPTS, "--heartbeat-ttl", 3, app=APP)
    tasks = fleet.tasks(ATTEMPTS, "report_until", "go", how)
    until(lambda: fleet.app.counts()["in_progress"] == ATTEMPTS)
    # Until every lease has been renewed five times, which takes well over one TTL.
    renewals = calls(server, "psetex") + 5 * ATTEMPTS
    until(lambda: calls(server, "psetex") >= renewals, every=0.2)
    assert getattr(tasks[-1].info(), how) == "working"
    fleet.flag("go")
    until(lambda: fleet.app.counts()["completed"] == ATTEMPTS)
    assert (fleet.events("task_orphaned"), worker.stop()) == ([], 0)


def peak_mib(pid):
    """psutil has only the present size on Linux, and not the peak."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def test_a_join_holds_only_part_of_its_parents_results(fleet):
    worker = fleet.worker(app=APP)
    parents = fleet.tasks(2000, "blob", 100_000)
    for join in ("add_up", "aadd_up"):
        assert fleet.task(join, False, after=parents).result(60) == 2000
        assert fleet.task(join, True, after=parents).result(60) == 200_000_000
    assert max(map(peak_mib, [worker.pid, *children_of(worker.pid)])) < 150


def test_connections_that_go_silent_are_replaced_within_the_lease(proxy, server, fleets):
    fleet = fleets(server.url)
    fleet.start("monitor")  # Its reaper has no reason to be patient.
    url = f"{proxy.url}?socket_timeout=60"
    fleet.worker("--heartbeat-ttl", 6, "--url", url)
    held = fleet.task("ahold")
    in_state(held, "in_progress")
    first = held.info().heartbeat_at
    beat = until(lambda: (at := held.info().heartbeat_at) != first and at)
    proxy.swallow()
    until(lambda: held.info().heartbeat_at != beat)
    fleet.flag("go")
    assert (held.result(30), outcomes(held)) == (1, ["completed"])
