"""What a runner resets between attempts, and what it leaves alone."""

import pytest

from tests.support.processes import ROOT, rss_kib
from tests.support.waiting import finished

APP = "tests.workers.apps.untidy:app"


@pytest.mark.slow
@pytest.mark.parametrize("a", ["", "a"])
def test_the_context_folder_streams_alarm_and_loop_are_reset(fleet, a):
    fleet.worker("--concurrency", 1, app=APP)
    before = fleet.task(f"{a}surroundings").result(30)
    fleet.task(f"{a}disturb", max_failures=1).result(30)
    assert fleet.task(f"{a}surroundings", max_failures=1).result(30) == before
    assert (before["user"], before["precision"]) == ("nobody", 20)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["detach", "buffer"])
def test_a_handler_that_wraps_stdout_in_another_encoding_completes_once(fleet, how):
    fleet.worker("--concurrency", 1, app=APP)
    for _ in range(2):
        task = fleet.task("rewrap_stdout", how)
        assert [each.outcome for each in finished(task).attempts] == ["completed"]


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["use_setup", "ause_setup"])
def test_what_a_cached_setup_sets_lasts_for_later_tasks(fleet, handler):
    fleet.worker("--concurrency", 1, app=APP)
    first, second = (fleet.task(handler).result(30) for _ in range(2))
    assert first == second == [first[0], "secret", "secret", 30]


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["replaced_functions", "areplaced_functions"])
def test_a_runner_leaves_the_standard_librarys_functions_as_they_were(fleet, handler):
    fleet.worker(app=APP)
    assert fleet.task(handler, max_failures=1).result(30) == []


def test_a_runner_works_on_when_a_deploy_has_removed_its_folder(fleet):
    (release := fleet.folder / "release").mkdir()
    fleet.worker("--concurrency", 1, cwd=release, env={"PYTHONPATH": str(ROOT)})
    release.rmdir()
    first, second = (fleet.started(fleet.task("echo")) for _ in range(2))
    assert first == second


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_line_is_logged_once_whatever_handlers_the_app_adds(fleet, run_cli):
    task = fleet.task("log_through_own_handlers")
    (worker := fleet.worker("--burst", app=APP)).wait(30)
    stored = run_cli("logs", task.id, "--url", fleet.url).stdout
    for name in ("early.child", "late", "queued", "plain"):
        assert (worker.log.count(f"said by {name}"), stored.count(f"said by {name}")) == (1, 1)


@pytest.mark.slow
def test_the_apps_own_log_file_has_each_exception_once(fleet):
    tasks = [fleet.task(name, "raise", max_failures=1) for name in ("bad", "abad")]
    path = fleet.folder / "app.log"
    fleet.worker("--burst", app=APP, env={"LOG_FILE": str(path)}).wait(30)
    text = path.read_text()
    assert [text.count(task.id) for task in tasks] == [1, 1]
    assert text.count("ValueError: boom") == 2
