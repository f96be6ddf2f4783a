"""No retry overlaps what the attempt before it set going, and no neighbour pays for that."""

from pathlib import Path

import pytest

from tests.support.processes import ROOT, is_running
from tests.support.waiting import finished, outcomes, until

APP = "tests.workers.apps.side_work:app"
PLACES = ["thread", "executor", "nested", "library", "processes", "multiprocessing"]
ONE_AT_A_TIME = ["begin", "end"] * 2


def marks(fleet, task):
    return [what for _, what in fleet.ledger("work", task)]


def impatient(**limits):
    """A worker that gives side work a tenth of a second, and not three seconds."""
    code = f"""from rtq._worker import pool; import rtq._cli
vars(pool).update({limits}, _UNWIND_SECONDS=0.1); rtq._cli.main()"""
    return {"python": ("-c", code), "app": APP}


@pytest.mark.slow
def test_a_failed_async_attempt_is_over_only_when_its_side_work_is(fleet):
    worker = fleet.worker(app=APP)
    tasks = [fleet.task("araise_beside", where, max_failures=2) for where in [*PLACES, "gather"]]
    for task in tasks:
        assert (finished(task).error, marks(fleet, task)) == ("ValueError", ONE_AT_A_TIME)
    assert "may be shared" not in worker.log


INSTALLED = """
import asyncio
from tests.support.handlers import app, note

async def beside():
    try:
        await asyncio.Event().wait()
    finally:
        note("stopped")

@app.task(name="installed")
async def installed():
    task = asyncio.create_task(beside())
    await asyncio.sleep(0)
    raise ValueError(task.done())
"""
DISCOVERING = """
from tests.support.handlers import app

@app.lifespan
def discover():
    import installed
    yield
"""


def test_an_installed_package_is_the_apps_code_even_if_a_lifespan_finds_its_handlers(fleet):
    (libraries := fleet.folder / "site-packages").mkdir()
    (libraries / "installed.py").write_text(INSTALLED)
    (libraries / "discovering.py").write_text(DISCOVERING)
    fleet.worker(app="discovering:app", env={"PYTHONPATH": f"{libraries}:{ROOT}"})
    assert finished(task := fleet.task("installed", max_failures=1)).state == "failed"
    assert fleet.ledger("stopped", task)


@pytest.mark.slow
@pytest.mark.parametrize("as_task", [False, True])
def test_what_a_stopped_attempt_shielded_has_a_moment_to_finish(fleet, as_task):
    fleet.worker(app=APP)
    fleet.started(task := fleet.task("save_behind_a_shield", as_task))
    task.cancel()
    assert finished(task).state == "cancelled"
    assert fleet.ledger("saved", task)


@pytest.mark.slow
def test_no_result_waits_for_the_side_work_of_failing_neighbours(fleet):
    fleet.worker("--concurrency", 1000, app=APP)

    def completes_among_failures():
        fleet.task("raise_beside_a_slow_clean_up", max_failures=1)
        return task.info().state == "completed"

    fleet.started(task := fleet.task("ahold"))
    fleet.task("raise_beside_a_slow_clean_up", max_failures=1)
    until(lambda: fleet.ledger("cleaning"))
    fleet.flag("go")
    until(completes_among_failures, every=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("where", PLACES)
def test_a_failed_plain_attempt_takes_its_side_work_with_it(fleet, where):
    worker = fleet.worker(app=APP)
    task = fleet.task("raise_beside", where, max_failures=1)
    assert finished(task).error == "ValueError"
    if "end" not in marks(fleet, task):
        assert not is_running(fleet.started(task))
        worker.says("side work is still running")


@pytest.mark.slow
@pytest.mark.parametrize("library", ["starlette", "asgiref"])
def test_a_retry_does_not_overlap_a_thread_that_timed_out(fleet, library):
    pytest.importorskip(library)
    fleet.worker(app=APP)
    fleet.task("work_in", library, 0).result(30)  # The import is not to use up the timeout.
    task = fleet.task("work_in", library, 1.5, timeout=0.5, max_failures=2)
    assert [each.outcome for each in finished(task).attempts] == ["timeout"] * 2
    assert marks(fleet, task) == ONE_AT_A_TIME


def test_a_hung_sync_to_async_call_costs_its_runner(fleet):
    pytest.importorskip("asgiref")
    fleet.worker(**impatient())
    hung = fleet.task("work_in", "asgiref", 600, max_failures=1)
    until(lambda: marks(fleet, hung))
    hung.cancel()
    finished(hung)
    assert not is_running(fleet.started(hung))


@pytest.mark.slow
def test_a_timeout_behind_a_neighbours_calls_in_the_default_pool_is_no_failure(fleet):
    fleet.worker("--concurrency", 2, app=APP)
    fleet.started(fleet.task("fill_the_default_pool"))
    task = fleet.task("work_in", "asyncio", 0, timeout=1, max_failures=1)
    assert (finished(task).failures, outcomes(task)) == (0, ["interrupted", "completed"])


def test_a_failure_beside_a_neighbours_call_in_a_pool_keeps_the_runner(fleet):
    fleet.worker("--grace", 0, **impatient())
    pid = fleet.started(neighbour := fleet.task("wait_in_a_pool", "go"))
    fleet.started(failing := fleet.task("abad", "raise", max_failures=1))
    fleet.task("work_in", "asyncio", 0.5).result(30)  # This outlasts the worker's patience.
    assert fleet.started(fleet.task("aecho")) == pid
    fleet.flag("go")
    assert (finished(failing).state, finished(neighbour).state) == ("failed", "completed")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["raises", "times out"])
def test_a_runner_that_is_replaced_for_a_neighbours_call_does_not_interrupt_it(fleet, ending):
    limits = {"_BENEFIT_OF_DOUBT_SECONDS": 0.3 if ending == "raises" else 600}
    worker = fleet.worker("--grace", 0, **impatient(**limits))
    fleet.started(neighbour := fleet.task("wait_in_a_pool", "go"))
    call = ("abad", "raise") if ending == "raises" else ("ahold",)
    failing = fleet.task(*call, timeout=0.5, max_failures=1)
    worker.says("its process is replaced")
    assert fleet.started(fleet.task("aecho")) != fleet.started(neighbour)
    fleet.flag("go")
    assert (finished(failing).state, finished(neighbour).state) == ("failed", "completed")
    assert outcomes(neighbour) == ["completed"]


@pytest.mark.slow
@pytest.mark.parametrize("library", ["asyncio", "starlette"])
def test_every_slot_can_be_in_a_thread_at_once(fleet, library):
    pytest.importorskip(library)
    fleet.worker("--concurrency", 100, app=APP)
    tasks = fleet.tasks(100, "meet_in", library, 100)
    assert {finished(task).state for task in tasks} == {"completed"}


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["use_helpers_and_wait", "ause_helpers_and_wait"])
def test_a_healthy_handler_with_pools_and_helpers_keeps_its_runner(fleet, handler):
    fleet.worker("--concurrency", 1, app=APP)
    for _ in range(2):
        task = fleet.task(handler)
        until(lambda: outcomes(task) == ["suspended"])  # noqa: B023
        task.send("go")
        task.result(30)
    finished(fleet.task("abad" if handler.startswith("a") else "bad", "raise", max_failures=2))
    assert len({line[2] for line in fleet.ledger()}) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "is_replaced"), [("raise", True), ("wait", False)])
def test_a_librarys_task_that_a_global_holds_costs_the_runner_only_at_a_failure(
    fleet, ending, is_replaced
):
    fleet.worker(app=APP)
    task = fleet.task("keep_a_librarys_task", ending, max_failures=1)
    until(lambda: outcomes(task) in (["error"], ["suspended"]))
    assert (fleet.started(fleet.task("aecho")) != fleet.started(task)) == is_replaced


def hurried(**limits):
    """A worker that kills a runner as soon as it has sent it away."""
    code = f"""from rtq._worker import leaving_runners, runner; import rtq._cli
vars(leaving_runners).update({limits}); runner._EXIT_SECONDS = 0; rtq._cli.main()"""
    return {"python": ("-c", code), "app": APP}


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["complete_and_leave", "acomplete_and_leave"])
@pytest.mark.parametrize("where", ["executor", "thread"])
def test_a_runner_finishes_what_a_completed_attempt_left_before_it_leaves(fleet, handler, where):
    fleet.worker("--max-tasks", 1, "--concurrency", 1, **hurried())
    pid = (task := fleet.task(handler, where)).result(30)
    assert fleet.task("echo", 1).result(30) == 1
    fleet.flag("go")
    until(lambda: not is_running(pid))
    assert marks(fleet, task) == ["end"]


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"_MAX_RUNNERS": 1}, {"_MAX_SECONDS": 0.1}])
def test_leftovers_that_never_end_keep_only_so_many_runners_for_so_long(fleet, limit):
    worker = fleet.worker("--max-tasks", 1, **hurried(**limit))
    first, _ = (fleet.task("complete_and_leave", "thread").result(30) for _ in range(2))
    until(lambda: not is_running(first))
    worker.says("is cut short")
    assert worker.stop() == 0


@pytest.mark.slow
@pytest.mark.parametrize("how", ["asyncio", "subprocess"])
def test_a_program_that_a_failed_async_attempt_left_is_killed_and_its_neighbour_is_not(fleet, how):
    fleet.worker(app=APP)
    fleet.started(neighbour := fleet.task("ahold"))
    assert (
        finished(fleet.task("start_a_program_and_raise", how, max_failures=2)).error == "ValueError"
    )
    assert [is_running(int(line[-1])) for line in fleet.ledger("spawned")] == [False] * 2
    fleet.flag("go")
    assert neighbour.result(30) == 1


@pytest.mark.slow
@pytest.mark.parametrize("a", ["", "a"])
def test_a_program_whose_parent_has_gone_is_killed_too(fleet, a):
    fleet.worker(app=APP)
    finished(fleet.task(f"{a}orphan_a_program_and_raise", max_failures=1))
    assert [is_running(int(line[-1])) for line in fleet.ledger("spawned")] == [False]


def test_a_failure_does_not_cost_the_runner_for_an_earlier_attempts_program(fleet):
    fleet.worker("-c", 1, app=APP)
    pid = fleet.task("keep_a_program").result(30)
    finished(task := fleet.task("bad", "raise", max_failures=2))
    assert fleet.started(task, 2) == pid


@pytest.mark.slow
def test_killing_a_program_that_neighbours_share_charges_them_nothing(fleet):
    fleet.worker(app=APP)
    fleet.started(first := fleet.task("use_a_shared_program", "raise", max_failures=1))
    fleet.started(neighbour := fleet.task("use_a_shared_program", "go", max_failures=1))
    fleet.flag("raise")
    assert finished(first).error == "ValueError"
    fleet.started(neighbour, 2)
    fleet.flag("go")
    assert (neighbour.result(30), outcomes(neighbour)) == (None, ["interrupted", "completed"])


@pytest.mark.slow
def test_a_failure_that_came_before_a_neighbours_program_was_killed_is_charged(fleet):
    fleet.worker(app=APP)
    fleet.started(neighbour := fleet.task("wait_in_a_pool", "go"))  # Failures wait for its call.
    fleet.started(early := fleet.task("abad", "raise", max_failures=1))
    fleet.task("start_a_program_and_raise", "subprocess", max_failures=1)
    until(lambda: fleet.started(fleet.task("aecho")) != fleet.started(neighbour), every=0.2)
    fleet.flag("go")
    assert [each.outcome for each in finished(early).attempts] == ["error"]


@pytest.mark.slow
@pytest.mark.parametrize("handler", ["raise_among_helpers", "araise_among_helpers"])
def test_helpers_that_a_failing_attempt_happened_to_start_cost_no_restart(fleet, handler):
    pytest.importorskip("opentelemetry.sdk")
    pytest.importorskip("starlette")
    fleet.worker("--concurrency", 1, app=APP)
    assert finished(fleet.task(handler)).error == "ValueError"
    first, *others = (line[2] for line in fleet.ledger())
    assert others == [first] * 2


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["raises", "is cancelled", "loses its worker"])
def test_joblib_leaves_no_semaphore(fleet, ending):
    pytest.importorskip("joblib")
    worker = fleet.worker(app=APP)
    pid = fleet.started(task := fleet.task("use_joblib", "go", max_failures=1))

    def semaphores():
        return list(Path("/dev/shm").glob(f"sem.loky-{pid}-*"))

    assert semaphores()
    endings = {"raises": lambda: fleet.flag("go"), "is cancelled": task.cancel}
    endings.get(ending, worker.kill)()
    until(lambda: not semaphores())
