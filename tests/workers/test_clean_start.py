"""Each attempt finds the process as the app's import left it."""

import pytest

from tests.support.processes import rss_kib
from tests.support.waiting import finished

APP = "tests.workers.apps.untidy:app"


@pytest.mark.parametrize("a", ["", "a"])
def test_what_one_attempt_changes_is_put_back(fleet, a):
    fleet.worker("--concurrency", 1, app=APP)
    before = fleet.task(f"{a}surroundings").result(30)
    fleet.task(f"{a}disturb", max_failures=1).result(30)
    assert fleet.task(f"{a}surroundings", max_failures=1).result(30) == before
    assert (before["user"], before["precision"]) == ("nobody", 20)


def test_what_a_late_import_sets_up_stays(fleet):
    fleet.worker("--concurrency", 1, app=APP)
    assert [fleet.task("import_late").result(30) for _ in range(2)] == ["kept"] * 2


@pytest.mark.parametrize(
    "handler", ["fail_with_a_big_local", "fail_plainly_with_a_big_local", "afail_with_a_big_local"]
)
def test_the_locals_of_failed_attempts_are_freed(fleet, handler):
    fleet.worker(app=APP)
    finished(first := fleet.task(handler, max_failures=1))
    before = rss_kib(pid := fleet.started(first))
    finished(task := fleet.task(handler, max_failures=10))
    assert fleet.started(task, 10) == pid
    assert rss_kib(pid) - before < 70_000  # The allocator may keep one or two.


def test_a_line_is_logged_once_whatever_handlers_the_app_adds(fleet, run_cli):
    task = fleet.task("log_through_own_handlers")
    (worker := fleet.worker("--burst", app=APP)).wait(30)
    stored = run_cli("logs", task.id, "--url", fleet.url).stdout
    for name in ("early.child", "late", "plain"):
        assert (worker.log.count(f"said by {name}"), stored.count(f"said by {name}")) == (1, 1)
