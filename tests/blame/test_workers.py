"""Probe functions and `stop_on_partition`, with real workers."""

import json

import pytest

from rtq._store import clock
from tests.support.processes import is_running
from tests.support.waiting import finished, outcomes, until

pytestmark = pytest.mark.slow

APP = "tests.blame.app:app"


def test_an_unclassified_outage_kills_nothing_and_the_cli_names_it(fleet, cli):
    fleet.flag("down")
    workers = [fleet.worker(app=APP, wait=False) for _ in range(2)]
    tasks = fleet.tasks(4, "ask", needs="llm", max_failures=1)
    until(lambda: "OSError: no route" in cli("breaker", "list", "--json").stdout)
    until(lambda: fleet.app.counts()["ready"] == 4)
    spent, pings = len(fleet.ledger("start")), len(fleet.ledger("ping"))
    until(lambda: len(fleet.ledger("ping")) > pings + 5)
    assert len(fleet.ledger("start")) == spent
    said = json.loads(cli("why", tasks[0].id, "--json").stdout)["explanation"][0]
    assert "waits for its probe function (OSError: no route)" in said
    fleet.flag("down", False)
    assert [finished(task).state for task in tasks] == ["completed"] * 4
    for worker in workers:
        worker.says(" is ready")
        assert worker.stop() == 0


def test_a_function_that_hangs_or_crashes_counts_as_raising(fleet, cli):
    fleet.flag("down")
    fleet.flag("hang")
    fleet.worker("--concurrency", 1, app=APP)
    task = fleet.task("ask", needs="slow", max_failures=1)
    until(lambda: "it timed out after" in cli("breaker", "list", "--json").stdout)
    fleet.flag("crash")
    fleet.flag("hang", False)
    until(lambda: "its process exited" in cli("breaker", "list", "--json").stdout)
    fleet.flag("down", False)
    fleet.flag("crash", False)
    assert (finished(task).state, task.info().failures) == ("completed", 0)


def test_a_burst_calls_the_function_before_it_looks_for_work(fleet):
    task, link = fleet.task("ask", needs="patient"), fleet.app._client.link
    for is_down in (True, True, False):
        fleet.flag("down", is_down)
        link.run(clock.advance(link.prefix, 0 if is_down else 1_000_000))
        assert fleet.worker("--burst", app=APP).wait(60) == 0
    assert (outcomes(task), len(fleet.ledger("ping"))) == (["outage", "completed"], 3)


def test_errors_share_a_call_but_a_new_kind_is_not_judged_by_an_old_pass(fleet):
    tasks = fleet.tasks(40, "ask", True, needs="uncounted", max_failures=1)
    fleet.worker("--concurrency", 40, app=APP)
    assert {finished(task).reason for task in tasks} == {"failures_exhausted"}
    assert len(fleet.ledger("ping")) < 10
    fleet.flag("down")
    task = fleet.task("hold", needs="uncounted", max_failures=1, timeout=0.05, backoff="1h")
    until(lambda: task.info().deferrals or task.info().failures)
    assert outcomes(task) == ["outage"]


@pytest.mark.parametrize("handler", ["hold", "hold_stubbornly"])
def test_a_worker_that_is_cut_off_is_no_second_holder(fleet, proxy, handler):
    fleet.worker("--url", proxy.url, "--heartbeat-ttl", 2, "--grace", 600, app=APP)
    task = fleet.task(handler, needs="lock")
    fleet.started(task)
    beats = set()
    until(lambda: beats.add(task.info().heartbeat_at) or len(beats) > 2)
    proxy.refusing = True
    proxy.swallow()
    pid = int(fleet.ledger("start", task)[-1][2])
    attempts = len(fleet.ledger("start", task))
    fleet.worker("--heartbeat-ttl", 2, app=APP)
    fleet.started(task, attempts + 1)
    assert not is_running(pid)
