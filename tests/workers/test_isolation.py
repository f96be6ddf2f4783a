"""What one attempt does to its process must not reach another."""

import os
import subprocess
import sys

import pytest

from tests.support.processes import ROOT, is_running
from tests.support.waiting import finished, outcomes, until

APP = "tests.support.unruly:app"


def test_an_exit_in_a_subtask_fails_only_its_own_attempt(fleet):
    fleet.worker(app=APP)
    neighbour = fleet.task("ahold")
    fleet.started(neighbour)
    assert finished(fleet.task("exit_in_a_subtask")).error == "SystemExit: 2"
    fleet.flag("go")
    assert neighbour.result(30) == 1


def test_a_thread_left_behind_cannot_write_to_the_next_task(fleet):
    worker = fleet.worker("--concurrency", 1, app=APP)
    fleet.task("leave_a_thread").result(30)
    fleet.started(later := fleet.task("hold"))
    fleet.flag("late")
    worker.says("older than the attempt")
    assert later.info().spent == 0


def test_a_forked_child_keeps_its_exit_status_and_cannot_act_for_the_attempt(fleet):
    worker = fleet.worker(app=APP)
    assert [fleet.task(name).result(30) for name in ("fork_and_exit", "afork_and_exit")] == [3, 3]
    task = fleet.task("spend_in_a_fork")
    assert (task.result(30), task.info().spent) == (1, 2)
    assert "a forked child cannot act" in worker.log


@pytest.mark.slow
def test_a_stopped_async_attempt_is_over_only_when_its_threads_and_programs_are(fleet):
    fleet.worker("--grace", 0, app=APP)
    threaded, spawning = (
        fleet.task(name, timeout=1, max_failures=1)
        for name in ("hang_in_a_thread", "hang_in_a_program")
    )
    assert [finished(task).attempts[0].outcome for task in (threaded, spawning)] == ["timeout"] * 2
    ((*_, program),) = fleet.ledger("spawned")
    assert not any(map(is_running, [fleet.started(threaded), int(program)]))


def test_what_a_failed_attempt_left_running_is_gone_before_the_retry(fleet):
    fleet.worker(app=APP)
    assert finished(fleet.task("spawn_and_raise", max_failures=2)).error == "ValueError"
    assert [is_running(int(line[-1])) for line in fleet.ledger("spawned")] == [False, False]


def test_the_next_attempt_has_the_folder_the_streams_and_the_loop_of_the_first(fleet):
    fleet.worker("--concurrency", 1, app=APP)
    assert [fleet.task("count_on_the_loop").result(30) for _ in range(2)] == [1, 2]
    for name in ("make_a_mess", "close_stdout"):
        fleet.task(name).result(30)
        assert fleet.task("look_around", max_failures=1).result(30) == str(ROOT)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("handler", "error"), [("defer_oddly", "Later"), ("wait_without_await", "await aresult()")]
)
def test_a_mistake_in_an_async_handler_is_an_error_and_not_a_hang(fleet, handler, error):
    fleet.worker(app=APP)
    assert error in finished(fleet.task(handler)).error


def test_a_result_is_not_held_up_by_a_neighbour_that_blocks_the_loop(fleet):
    fleet.worker(app=APP)
    fleet.started(task := fleet.task("finish_after", "go"))
    fleet.task("raise_flag_and_block", "go", str(fleet.folder))
    assert finished(task).state == "completed"


def test_a_full_stderr_does_not_stop_the_worker(fleet):
    argv = [sys.executable, "-m", "rtq", "worker", APP]
    options = {"env": os.environ | fleet.env, "cwd": ROOT, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, **options) as worker:
        try:
            fleet.started(fleet.task("flood_stderr"))
            assert {finished(task).state for task in fleet.tasks(50, "abad", "raise")} == {"failed"}
        finally:
            worker.kill()


@pytest.mark.slow
def test_a_runner_that_hangs_on_import_is_replaced(fleet):
    hurried = "import rtq._worker.starter as p, rtq._cli; p._BOOT_LIMIT = 1, 2; rtq._cli.main()"
    worker = fleet.worker(app=APP, python=("-c", hurried))
    fleet.task("aecho").result(30)  # This takes the first runner.
    fleet.flag("hang on import")
    task = fleet.task("echo")
    worker.says("hangs on importing")
    fleet.flag("go")
    until(lambda: outcomes(task) == ["completed"])
