"""Runners that are replaced between attempts, or leave."""

from collections import Counter

import pytest

from tests.support.processes import is_running
from tests.support.waiting import outcomes, until

pytestmark = pytest.mark.slow

APP = "tests.workers.apps.untidy:app"
HURRIED = "import rtq._worker.idle_runners as i, rtq._cli; i._IDLE_SECONDS = 0.3; rtq._cli.main()"


@pytest.mark.parametrize("handler", ["echo", "aecho"])
def test_no_runner_gets_more_than_max_tasks(fleet, handler):
    tasks = fleet.tasks(8, handler)
    slots = 1 if handler == "echo" else 5
    assert fleet.worker("--burst", "--max-tasks", 3, "--concurrency", slots).wait(60) == 0
    assert [outcomes(task) for task in tasks] == [["completed"]] * 8
    assert sorted(Counter(line[2] for line in fleet.ledger()).values()) == [2, 3, 3]


@pytest.mark.parametrize("handler", ["hoard", "ahoard"])
def test_a_runner_is_replaced_once_it_passes_max_memory(fleet, handler):
    worker = fleet.worker("--max-memory", "150MiB", app=APP)
    first, second, third = (fleet.task(handler, size).result(30) for size in (1, 150, 1))
    assert first == second != third
    until(lambda: not is_running(first))
    assert "over --max-memory" in worker.log


def test_an_async_runner_that_is_being_replaced_finishes_its_attempts_first(fleet):
    fleet.worker("--max-tasks", 2, "--grace", 0)
    old = fleet.started(long := fleet.task("ahold"))
    pids = [fleet.started(fleet.task("aecho")) for _ in range(2)]
    assert pids[0] == old != pids[1]
    fleet.flag("go")
    assert long.result(30) == 1
    until(lambda: not is_running(old))


def test_a_limit_that_the_import_alone_passes_is_warned_of(fleet):
    fleet.worker("--max-memory", "1MB").says("every attempt will need a new runner")
    assert fleet.task("echo", 1).result(30) == 1


@pytest.mark.parametrize("flag", ["--max-tasks=0", "--max-memory=500", "--max-memory=lots"])
def test_a_senseless_limit_is_refused(run_cli, flag):
    assert flag.partition("=")[0] in run_cli("worker", "tasks", flag, status=2).stderr


def test_idle_runners_leave_but_for_one(fleet):
    fleet.worker(python=("-c", HURRIED))
    pids = [fleet.started(task) for task in fleet.tasks(3, "hold")]
    fleet.flag("go")
    until(lambda: sum(map(is_running, pids)) == 1)
    assert fleet.started(fleet.task("echo")) in pids
