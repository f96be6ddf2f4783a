"""`kill_after`: an attempt that must stop first gets to unwind."""

from datetime import timedelta

import pytest

from tests.support.processes import is_running
from tests.support.waiting import finished, outcomes, until

pytestmark = pytest.mark.slow

APP = "tests.workers.apps.unwinding:app"
HANDLERS = [("blocked",), ("blocked", "chatty"), ("ablocked",), ("ablocked_alone",)]


def unwound(fleet, task):
    return bool(fleet.ledger("cleaned", task) and fleet.ledger("middleware", task))


def wait_for_a_heartbeat(fleet, task, after):
    when = fleet.snapshot().now + timedelta(seconds=after)
    until(lambda: task.info().heartbeat_at > when, every=0.1)


def test_finally_and_middleware_run_at_a_timeout_and_the_lease_outlasts_them(fleet):
    fleet.worker("--heartbeat-ttl", 1.5, app=APP)
    tasks = [fleet.task(*call, timeout=1, kill_after=60, max_failures=1) for call in HANDLERS]
    until(lambda: len(fleet.ledger("unwinding")) == len(tasks))
    # Past the lease, and past where an async handler would be cancelled again.
    wait_for_a_heartbeat(fleet, tasks[0], after=3.2)
    assert {task.info().state for task in tasks} == {"in_progress"}
    fleet.flag("go")
    assert [finished(task).attempts[0].outcome for task in tasks] == ["timeout"] * len(tasks)
    assert all(unwound(fleet, task) for task in tasks)
    assert not fleet.ledger("swallowed")


def test_they_run_at_a_stall_and_a_cancel_and_not_without_the_option(fleet):
    fleet.flag("go")
    fleet.worker(app=APP)
    stalled = fleet.task("blocked", stall_timeout=1, kill_after=60, max_failures=1)
    cancelled, killed = fleet.task("blocked", kill_after=60), fleet.task("blocked")
    for task in (cancelled, killed):
        fleet.started(task)
        task.cancel()
    seen = [
        (finished(t).attempts[0].outcome, unwound(fleet, t)) for t in (stalled, cancelled, killed)
    ]
    assert seen == [("stalled", True), ("cancelled", True), ("cancelled", False)]


def test_a_checkpoint_from_finally_reaches_the_retry(fleet):
    fleet.worker(app=APP)
    task = fleet.task("save_on_the_way_out", timeout=1, kill_after=60)
    assert (task.result(30), outcomes(task)) == ("saved", ["timeout", "completed"])


def test_a_step_that_was_interrupted_runs_again(fleet):
    fleet.worker(app=APP)
    task = fleet.task("hang_in_a_step", timeout=1, kill_after=60)
    assert (task.result(30), outcomes(task)) == ("ran again", ["timeout", "completed"])


def test_the_signal_with_which_libraries_in_go_preempt_themselves_stops_nothing(fleet):
    fleet.worker(app=APP)
    task = fleet.task("signal_itself", "SIGURG", max_failures=1, max_deferrals=0)
    assert task.result(30) == "carried on"


def test_a_handler_that_does_not_stop_is_killed(fleet):
    fleet.worker(app=APP)
    task = fleet.task("stubborn", timeout=0.5, kill_after=0.3, max_failures=1)
    assert finished(task).attempts[0].outcome == "timeout"
    assert not is_running(fleet.started(task))


@pytest.mark.parametrize("is_patient", [True, False])
def test_a_shutdown_waits_for_the_unwinding_until_it_is_signalled_again(fleet, is_patient):
    worker = fleet.worker("--grace", 0, app=APP)
    tasks = [fleet.task(name, kill_after=600) for name in ("blocked", "ablocked")]
    list(map(fleet.started, tasks))
    worker.terminate()
    until(lambda: len(fleet.ledger("unwinding")) == 2)
    fleet.flag("go") if is_patient else worker.terminate()
    assert worker.wait(30) == 0
    for task in tasks:
        assert (outcomes(task), unwound(fleet, task)) == (["interrupted"], is_patient)


def test_a_command_and_what_it_started_get_sigterm_and_a_clean_exit_is_no_result(fleet):
    # The child makes the file itself, since a signal just after its fork would be lost.
    child = "(touch started; exec sleep 600)"
    inner = f"trap 'sleep 0.3; touch cleaned; exit 0' TERM; {child} & wait"
    script = f'trap "exit 0" TERM; sh -c "{inner}" & wait'
    worker = fleet.worker("--allow-commands", "--grace", 0, app=None)
    command = fleet.app.command.using(kill_after=60)
    task = command.enqueue(["sh", "-c", script], cwd=str(fleet.folder))
    until((fleet.folder / "started").exists)
    assert worker.stop() == 0
    assert (outcomes(task), (fleet.folder / "cleaned").exists()) == (["interrupted"], True)


def test_with_stop_on_partition_unwinding_lasts_only_while_the_lease_is_renewed(fleet, proxy):
    fleet.worker("--heartbeat-ttl", 2, "--url", proxy.url, app=APP)
    task = fleet.task("blocked", needs=["lock"], timeout=0.5, kill_after=600, max_failures=1)
    until(lambda: fleet.ledger("unwinding"))
    wait_for_a_heartbeat(fleet, task, after=2)  # Longer than a lease.
    pid = fleet.started(task)
    assert is_running(pid)
    proxy.close()
    until(lambda: not is_running(pid))
