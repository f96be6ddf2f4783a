"""Event loops as apps really set them up, and libraries that bring their own."""

import asyncio

import pytest

from tests.support.waiting import finished, outcomes

pytestmark = pytest.mark.slow

SETUPS = ["uvloop policy", "uvloop loop", "own loop", "asyncio.run", "loop in a thread"]


@pytest.mark.parametrize("setup", SETUPS)
def test_handlers_run_on_the_loop_that_the_app_asked_for_which_outlives_its_clients(fleet, setup):
    library = pytest.importorskip("uvloop" if "uvloop" in setup else "asyncio").__name__
    names = "use_the_loop", "use_the_loop_alone"
    tasks = [fleet.task(name, 900_000, max_failures=1) for name in names]
    worker = fleet.worker("--burst", "-c", 1, app="tests.workers.apps.loops", env={"SETUP": setup})
    assert worker.wait(60) == 0
    assert [task.result() for task in tasks] == [[library, b"hi\n"]] * 2
    assert (worker.log.count("the client has closed"), worker.log.count("Traceback")) == (2, 0)


def test_a_producer_can_mix_uvloop_with_other_loops_and_threads(fleet):
    uvloop = pytest.importorskip("uvloop")
    fleet.worker()

    async def call(value):
        return await (await fleet.handler("aecho").aenqueue(value)).aresult(30)

    async def crowd():
        return await asyncio.gather(*map(call, values))

    values = [*range(50), "x" * 900_000]
    for run in (uvloop.run, asyncio.run, uvloop.run):
        assert run(crowd()) == values
        assert fleet.task("aecho", 1).result(30) == 1


def test_an_app_that_gevent_has_patched_works(fleet):
    pytest.importorskip("gevent")
    worker = fleet.worker(app="tests.workers.apps.green")
    plain, awaiting = (
        fleet.task(name, max_failures=1) for name in ("use_greenlets", "use_the_loop")
    )
    assert (plain.result(30), plain.info().spent, awaiting.result(30)) == ([1, 2], 5, 2)
    late = fleet.task("sleep_and_clean_up", timeout=1, kill_after=60, max_failures=1)
    assert finished(late).attempts[0].outcome == "timeout"
    assert fleet.ledger("cleaned", late)
    finished(untidy := fleet.task("raise_beside_a_greenlet", max_failures=2))
    assert fleet.started(untidy, 1) != fleet.started(untidy, 2)
    assert worker.stop() == 0


@pytest.mark.parametrize("in_lifespan", ["", "1"])
def test_a_sync_driver_of_playwright_is_kept_and_harms_no_other_task(fleet, in_lifespan):
    pytest.importorskip("playwright")
    fleet.worker("-c", 1, app="tests.workers.apps.browsing", env={"IN_LIFESPAN": in_lifespan})
    first = fleet.task("browse").result(60)
    for name in ["alone", "aecho"] + ([] if in_lifespan else ["run_own_loop"]):
        task = fleet.task(name, max_failures=1)
        assert (task.result(60), outcomes(task)) == (None, ["completed"])
    assert fleet.task("browse", max_failures=1).result(60) == first
