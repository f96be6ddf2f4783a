import itertools

import pytest

from tests.support.waiting import finished, outcomes, until


def test_the_next_attempt_is_briefed_with_the_checkpoint_the_endings_and_the_note(fleet, cli):
    fleet.worker()
    task = fleet.task("resume")
    finished(task)
    cli("retry", task.id, "--note", "use the v2 API")
    assert task.result(30).splitlines() == [
        "This task has had 3 earlier attempts.",
        *(f"- Attempt {n} ended as error: ValueError: v1 is gone" for n in (1, 2, 3)),
        'Resume from this checkpoint: {"done": 3}',
        "Notes from people, newest last:",
        "- use the v2 API",
    ]


@pytest.mark.slow
def test_progress_tells_working_from_stuck(fleet):
    fleet.worker()
    working = fleet.task("report_progress", 40, stall_timeout=2)
    stuck = fleet.task("report_progress", 2, True, stall_timeout=2, max_failures=1)
    assert (finished(working).progress, outcomes(working)) == ("step 39", ["completed"])
    assert (finished(stuck).progress, outcomes(stuck)) == ("step 1", ["stalled"])


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["spend", "aspend"])
def test_a_spend_past_the_budget_does_not_return(fleet, handler):
    fleet.worker()
    task = fleet.task(handler, 0.1, 0.2, 0.01, 5, budget=0.3)
    info = finished(task)
    assert (info.reason, info.spent, len(info.attempts)) == ("budget_exceeded", 0.31, 1)
    assert [line[-1] for line in fleet.ledger("spent")] == ["0.1", "0.2"]


def test_an_async_handler_can_write_from_the_loop_a_thread_or_many_tasks(fleet):
    fleet.worker()
    info = finished(fleet.task("checkpoint_every_way"))
    assert (info.state, info.spent, info.checkpoint) == ("completed", 1, "from the loop")


@pytest.mark.slow
def test_a_join_gets_its_parents_results_in_order(fleet):
    fleet.worker()
    assert fleet.app.get(fleet.task("fan_out", 400).result(30)).result(60) == list(range(400))


@pytest.mark.slow
def test_a_rate_limit_holds_across_three_workers_and_delays_no_other_task(fleet):
    for _ in range(3):
        fleet.worker()
    limited, other = fleet.tasks(200, "aecho", needs="paced"), fleet.task("aecho")
    other.result(30)
    assert fleet.app.counts()["ready"] > 150
    starts = sorted(finished(task).attempts[0].started_at for task in limited[:10])
    assert all((b - a).total_seconds() >= 1 for a, b in zip(starts, starts[2:], strict=False))


@pytest.mark.slow
def test_a_concurrency_limit_holds_across_workers(fleet):
    for _ in range(2):
        fleet.worker()
    tasks = fleet.tasks(8, "nap", 0.05, needs="repo:a")
    spans = sorted((a.started_at, a.ended_at) for task in tasks for a in finished(task).attempts)
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(spans))


@pytest.mark.slow
def test_three_restarting_workers_make_one_task_per_tick(fleet):
    (fleet.folder / "tasks.py").write_text(
        "import rtq\napp = rtq.App()\n@app.task\ndef blink(): pass\n"
        "app.schedule('blink', blink.prepare(), every=1, overlap=True)"
    )
    workers = [fleet.worker(app="tasks", cwd=fleet.folder) for _ in range(3)]
    for worker in workers:
        worker.stop()
        fleet.worker(app="tasks", cwd=fleet.folder)
    until(lambda: fleet.app.counts()["completed"] >= 5)
    fired = fleet.snapshot().metrics["default", "ticks", "fired"]
    infos = list(fleet.app.list())
    assert fired <= len(infos)  # A tick fired twice would be counted twice, under one id.
    assert all(info.id[6:-1] <= f"{info.enqueued_at:%Y-%m-%dT%H:%M:%S}" for info in infos)
