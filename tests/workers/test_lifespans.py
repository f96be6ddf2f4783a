"""`@app.lifespan`, around the life of each runner."""

from collections import defaultdict

import pytest

from tests.support.waiting import finished, outcomes, until
from tests.workers.test_recycling import HURRIED

pytestmark = pytest.mark.slow

APP = "tests.workers.apps.lifespans:app"
WHOLE = ["open", "aopen", "aclose", "close"]


def lives(fleet):
    found = defaultdict(list)
    for pid, what in fleet.ledger("life"):
        found[pid].append(what)
    return list(found.values())


def test_handlers_of_every_kind_get_what_lifespans_set_up_and_a_shutdown_ends_them(fleet):
    worker = fleet.worker("--concurrency", 1, app=APP)
    for name in ["look", "alook_alone", "alook"] * 2:
        assert fleet.task(name).result(30) == ["the pool", "kept"]
    assert worker.stop() == 0
    assert lives(fleet) == [WHOLE] * 2
    assert worker.log.count("INFO    connected") == 2
    assert "Traceback" not in worker.log


@pytest.mark.parametrize("flags", [["-c", 4], ["--max-tasks", 2], ["--max-memory", "1MB"]])
def test_every_runner_of_a_burst_leaves_what_it_entered(fleet, flags):
    tasks = fleet.tasks(3, "echo") + fleet.tasks(3, "aecho")
    assert fleet.worker("--burst", "-c", 2, *flags, app=APP).wait(60) == 0
    assert {task.info().state for task in tasks} == {"completed"}
    assert len(lives(fleet)) > 1
    assert all(life == WHOLE for life in lives(fleet))


def test_an_idle_runner_and_one_that_must_be_replaced_leave_them_too(fleet):
    fleet.worker(app=APP, python=("-c", HURRIED))
    assert finished(fleet.task("leave_a_thread_and_raise", max_failures=1)).error == "ValueError"
    assert lives(fleet) == [WHOLE]
    list(map(fleet.started, fleet.tasks(2, "hold")))
    fleet.flag("go")
    until(lambda: lives(fleet).count(WHOLE) == 2)


def test_one_that_raises_at_the_start_stops_the_worker_before_it_claims(fleet):
    fleet.flag("client down")
    task = fleet.task("echo")
    worker = fleet.worker("--log-level", "warning", app=APP, wait=False)
    assert worker.wait(30) == 2
    (line,) = worker.log.splitlines()
    assert "the lifespan client raised ConnectionError: no client (" in line
    assert (task.info().attempts, lives(fleet)) == ([], [["open", "close"]])


def test_one_that_raises_in_a_later_runner_only_makes_tasks_wait(fleet):
    worker = fleet.worker("--max-tasks", 1, app=APP)
    fleet.task("echo").result(30)
    fleet.flag("database down")
    task = fleet.task("echo", timeout=0.5, max_failures=1, max_deferrals=0)
    worker.says("so tasks wait: the lifespan database raised ConnectionError")
    fleet.flag("database down", up=False)
    assert (task.result(30), outcomes(task)) == (None, ["completed"])
    worker.says("runners start again")


def test_one_that_raises_at_the_end_is_logged_and_the_others_still_end(fleet):
    fleet.flag("raise")
    worker = fleet.worker("--burst", app=APP)
    assert worker.wait(30) == 0
    assert "the lifespan client raised ValueError: cannot close" in worker.log
    assert lives(fleet) == [["open", "aopen", "close"]]


def test_one_that_hangs_at_the_end_is_killed(fleet):
    fleet.flag("hang")
    hurried = "import rtq._worker.runner as r, rtq._cli; r._LEAVE_SECONDS = 1; rtq._cli.main()"
    worker = fleet.worker("--burst", app=APP, python=("-c", hurried))
    assert worker.wait(30) == 0
    assert "its lifespans did not end" in worker.log


def test_a_runner_whose_lifespan_ends_early_is_replaced(fleet):
    worker = fleet.worker(app=APP)
    fleet.task("alook").result(30)
    fleet.flag("crash")
    worker.says("the ticker broke")
    fleet.flag("crash", up=False)
    assert fleet.task("alook", max_failures=1).result(30)
