import pytest

from tests.support.waiting import finished, outcomes

APP = "tests.workers.apps.slow_steps:app"
STOPPING = (
    *("sync", "on_a_loop", "in_a_branch", "sync_on_a_loop"),
    *("late_in_a_thread", "late_in_the_pool"),
)


@pytest.mark.slow
def test_a_try_that_times_out_has_stopped_before_the_next_begins(fleet):
    fleet.worker("--concurrency", 1, app=APP)
    for name in STOPPING:
        task = fleet.task(name)
        assert (task.result(timeout=60), outcomes(task)) == (True, ["completed"]), name
        noted = [line.split() for line in (fleet.folder / "ledger").read_text().splitlines()]
        assert [what for what, id, *_ in noted if id == task.id] == ["start", "stop"] * 2, name


@pytest.mark.slow
def test_a_try_that_does_not_stop_ends_its_attempt(fleet):
    fleet.worker(app=APP)
    tasks = [fleet.task(name, max_failures=1) for name in ("stuck_in_a_thread", "stuck_on_a_loop")]
    for task in tasks:
        assert "the step 'slow' timed out after 100ms, and had not" in finished(task).error
        assert (outcomes(task), len(fleet.ledger("start", task))) == (["timeout"], 1)
