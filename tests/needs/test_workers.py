"""Steps with needs, on real workers."""

import pytest

from tests.support import audit
from tests.support.rig import waits
from tests.support.waiting import finished, in_state, outcomes, until

APP = "tests.needs.app:app"

pytestmark = pytest.mark.slow


def assert_one_at_a_time(fleet):
    lines = (fleet.folder / "ledger").read_text().splitlines()
    assert [line.split()[0] for line in lines] == ["begin", "end"] * (len(lines) // 2)


def test_a_long_wait_suspends_unless_it_is_inside_a_step(fleet):
    fleet.worker("--concurrency", 3, app=APP)
    holder = fleet.task("uses_one", "go")
    until(lambda: fleet.ledger("begin"))
    line = []
    for name, *args in ["uses_one"], ["uses_one_inside"], ["gathers", 40], ["uses_threads", 6]:
        line.append(fleet.task(name, *args, stall_timeout=1))
        until(lambda: waits(line[-1]) == [("concurrency", "one")])
    in_state(line[0], "pending"), in_state(line[-1], "pending")
    fleet.flag("go")
    assert {finished(task).state for task in (holder, *line)} == {"completed"}
    assert (outcomes(line[0]), outcomes(line[1])) == (["suspended", "completed"], ["completed"])
    assert len(fleet.ledger("begin")) == 49
    assert_one_at_a_time(fleet)
    audit.assert_consistent(fleet.app._client.link)


def test_a_killed_workers_step_frees_its_slot_when_it_is_reaped(fleet):
    doomed = fleet.worker("--heartbeat-ttl", 1, "--concurrency", 1, app=APP)
    holder = fleet.task("uses_one", "never", max_failures=1)
    until(lambda: fleet.ledger("begin"))
    fleet.worker("--heartbeat-ttl", 1, app=APP)
    waiter = fleet.task("uses_one")
    until(lambda: waits(waiter) == [("concurrency", "one")])
    doomed.kill()
    assert (finished(waiter).state, outcomes(holder)) == ("completed", ["orphaned"])
    audit.assert_consistent(fleet.app._client.link)


def test_a_step_whose_resource_asks_for_it_stops_when_its_worker_is_cut_off(fleet, proxy):
    worker = fleet.worker("--url", proxy.url, "--heartbeat-ttl", 2, app=APP)
    fleet.task("uses_one", "never", "lock")
    until(lambda: fleet.ledger("begin"))
    proxy.refusing = True
    proxy.cut()
    worker.says("its lease may lapse")
