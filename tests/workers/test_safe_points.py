"""A durable attempt ends between its steps, so that every step that is paid for is stored."""

import pytest

from tests.support.audit import assert_consistent
from tests.support.waiting import finished, in_state, outcomes, until

APP = "tests.workers.apps.effects:app"
BOTH_MODES = pytest.mark.parametrize("name", ["three_steps", "athree_steps"])


def noted(fleet, what, task=None):
    return sorted(line[-1] for line in fleet.ledger(what, task))


def stored(task):
    return sorted(step.name for step in task.steps() if step.ended_at)


def hear_a_heartbeat(server, task):
    """Two renewals mean that the worker has had the reply to the first."""
    key, seen = f"rtq:{{default}}:heartbeat:{task.id}", set()
    until(lambda: seen.add(server.client.get(key)) or len(seen - {None}) > 2)


@pytest.mark.slow
@BOTH_MODES
def test_on_sigterm_the_step_in_flight_is_stored_and_another_worker_goes_on(fleet, name):
    worker = fleet.worker("--grace", "10m", app=APP)
    tasks = fleet.tasks(3, name, max_failures=1, max_deferrals=0)
    until(lambda: noted(fleet, "began").count("b") == 3)
    worker.terminate()
    worker.says("shutting down")
    fleet.flag("go")
    assert worker.wait(30) == 0
    for task in tasks:
        assert noted(fleet, "began", task) == stored(task) == ["a", "b"]

    fleet.worker(app=APP)
    for task in tasks:
        assert task.result(30) == [1, 1, 2]
        assert noted(fleet, "paid", task) == ["a", "b", "c"]
        info = task.info()
        assert (outcomes(task), info.spent) == (["interrupted", "completed"], 3)
        assert (info.failures, info.deferrals) == (0, 0)


def test_the_end_of_the_grace_still_cuts_a_step_short(fleet):
    worker, task = fleet.worker("--grace", 0.1, app=APP), fleet.task("athree_steps")
    until(lambda: "b" in noted(fleet, "began"))
    assert worker.stop() == 0
    assert (outcomes(task), stored(task)) == (["interrupted"], ["a"])


@pytest.mark.slow
def test_steps_in_flight_are_stored_when_another_passes_the_budget(server, fleet):
    fleet.worker("--heartbeat-ttl", 3, app=APP)
    task = fleet.task("branches", budget=5)
    until(lambda: len(noted(fleet, "began")) == 4)
    fleet.flag("fast")
    assert in_state(task, "failed").reason == "budget_exceeded"
    hear_a_heartbeat(server, task)
    fleet.flag("go")
    assert finished(task).spent == 13
    assert noted(fleet, "began") == stored(task) == ["fast", "slow0", "slow1", "slow2"]
    assert_consistent(fleet.app._client.link)


@pytest.mark.slow
@BOTH_MODES
@pytest.mark.parametrize("is_shutting_down", [False, True])
def test_a_step_in_flight_is_stored_when_the_spawner_fails(server, fleet, name, is_shutting_down):
    worker = fleet.worker("--heartbeat-ttl", 3, "--grace", "10m", app=APP)
    fleet.task("failing_spawner", name)
    until(lambda: "b" in noted(fleet, "began"))
    subtask = fleet.app.get("subtask")
    if is_shutting_down:
        worker.terminate()
        worker.says("shutting down")
    fleet.flag("fail")
    in_state(subtask, "cancelled")
    hear_a_heartbeat(server, subtask)
    fleet.flag("go")
    assert (finished(subtask).spent, outcomes(subtask)) == (2, ["cancelled"])
    assert noted(fleet, "began") == stored(subtask) == ["a", "b"]


@pytest.mark.slow
def test_a_timeout_still_cuts_short_a_step_of_a_task_that_has_failed(fleet):
    fleet.worker(app=APP)
    fleet.flag("fast")
    task = fleet.task("branches", budget=5, timeout=3)
    assert (finished(task).reason, stored(task)) == ("budget_exceeded", ["fast"])


@BOTH_MODES
def test_a_persons_cancel_does_not_wait_for_the_step(fleet, name):
    fleet.worker(app=APP)
    task = fleet.task(name)
    until(lambda: "b" in noted(fleet, "began"))
    task.cancel()
    assert (finished(task).state, stored(task)) == ("cancelled", ["a"])


def test_a_handler_that_makes_no_durable_call_is_stopped_at_once(fleet):
    fleet.worker(app=APP)
    fleet.task("failing_spawner", "ahold")
    fleet.started(subtask := fleet.app.get("subtask"))
    fleet.flag("fail")
    assert (finished(subtask).state, outcomes(subtask)) == ("cancelled", ["cancelled"])


@pytest.mark.slow
def test_polling_beside_a_stuck_step_is_no_progress(fleet):
    fleet.worker(app=APP)
    task = fleet.task("stuck_beside_a_wait", stall_timeout=2.5, max_failures=1)
    assert (finished(task).state, outcomes(task)) == ("failed", ["stalled"])


@pytest.mark.slow
def test_waiting_in_place_counts_towards_no_timeout(fleet):
    fleet.worker(app=APP)
    task = fleet.task("rests", 3, timeout=2, stall_timeout=2)
    assert (finished(task).state, outcomes(task)) == ("completed", ["completed"])
