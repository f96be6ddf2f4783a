"""Starting and stopping."""

import asyncio
import re
import resource
import shutil
import signal
import tempfile
from collections import Counter
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from rtq._worker.runner import Runner
from tests.support.processes import is_running
from tests.support.waiting import finished, outcomes, until


@pytest.mark.slow
def test_sigterm_keeps_heartbeating_and_lets_a_long_task_finish(fleet):
    worker = fleet.worker("--heartbeat-ttl", 1.5, "--grace", 60)
    fleet.start("monitor")
    fleet.started(task := fleet.task("hold"))
    worker.terminate()
    worker.says("shutting down")
    late = fleet.task("echo")
    past_the_lease = fleet.snapshot().now + timedelta(seconds=2)
    until(lambda: task.info().heartbeat_at > past_the_lease, every=0.1)
    fleet.flag("go")
    assert worker.wait(30) == 0
    assert (outcomes(task), late.info().state, fleet.snapshot().workers) == (
        ["completed"],
        "ready",
        [],
    )


@pytest.mark.slow
@pytest.mark.parametrize(("grace", "signals"), [(0.2, 1), (600, 2)])
def test_what_outlasts_the_grace_is_deferred(fleet, grace, signals):
    worker = fleet.worker("--grace", grace)
    tasks = [fleet.task(name) for name in ("hold", "ahold", "ignore_cancels")]
    pids = [fleet.started(task) for task in tasks]
    for _ in range(signals):
        worker.send_signal(signal.SIGINT)
        worker.says("shutting down")
    assert worker.wait(30) == 0
    for info in (task.info() for task in tasks):
        assert (info.state, info.failures, info.attempts[0].outcome) == ("ready", 0, "interrupted")
    assert not any(map(is_running, pids))


@pytest.mark.slow
def test_restarts_under_a_steady_flow_run_each_task_once_and_no_gate_early(fleet):
    gated = fleet.task("echo", delay=3)
    tasks = [gated]
    for _ in range(5):
        tasks += fleet.tasks(10, "aecho") + fleet.tasks(2, "nap", 0.02)
        worker = fleet.worker("--concurrency", 2, "--heartbeat-ttl", 1)
        assert worker.stop() == 0
    fleet.worker("--concurrency", 2)
    assert {finished(task).state for task in tasks} == {"completed"}
    assert Counter(line[0] for line in fleet.ledger()) == Counter(task.id for task in tasks)
    info = gated.info()
    assert (info.attempts[0].started_at - info.enqueued_at).total_seconds() >= 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "spec", "words"),
    [
        ("", "taks:app", "there is no module 'taks'; did you mean 'tasks'?"),
        ("import nothing_here", "tasks:app", "No module named 'nothing_here' ("),
        ("import json\njson.loads('x')", "tasks", "tasks.py, line 2); --log-level debug"),
        ("x = (", "tasks.py", "SyntaxError"),
        ("import rtq\nq = rtq.App()", "tasks:app", "use tasks:q"),
        ("import rtq\napp = rtq.App()", "tasks", "has no handlers"),
        ("import os\nos._exit(7)", "tasks", "exited with status 7"),
        ("import rtq\nrtq.App().task(retries=3)", "tasks", "did you mean 'max_failures', which"),
    ],
)
def test_an_app_that_does_not_load_gets_one_line(fleet, source, spec, words):
    (fleet.folder / "tasks.py").write_text(source)
    worker = fleet.worker(app=spec, cwd=fleet.folder, wait=False)
    assert worker.wait(30) == 2
    (line,) = worker.log.splitlines()
    assert words in line


def test_a_deploy_that_breaks_the_app_under_a_worker_charges_no_task(fleet):
    file = fleet.folder / "tasks.py"
    file.write_text("import rtq, time\napp = rtq.App()\n@app.task\ndef nap(): time.sleep(600)")
    worker = fleet.worker("--grace", 0.1, app="tasks", cwd=fleet.folder)
    file.write_text("raise RuntimeError('half copied')")
    tasks = fleet.tasks(2, "nap")
    assert worker.wait(30) == 2
    assert "half copied" in worker.log
    assert [(t.info().state, t.info().failures) for t in tasks] == [("ready", 0)] * 2


@pytest.mark.slow
def test_running_out_of_file_descriptors_is_logged_once_and_so_is_the_recovery(fleet):
    worker = fleet.worker("--concurrency", 4)
    usual = resource.prlimit(worker.pid, resource.RLIMIT_NOFILE)
    held = [fleet.task("hold")]
    fleet.started(held[0])
    # Room for more connections to Redis, but not for all that starting a process opens.
    few = psutil.Process(worker.pid).num_fds() + 5
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, (few, usual[1]))
    for _ in range(3):
        held.append(fleet.task("hold"))
        until(lambda: held[-1].info().state == "claimed")
    worker.says("raise ulimit -n")
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, usual)
    for task in held:
        fleet.started(task)
    assert [worker.log.count(words) for words in ("cannot start", "started again")] == [1, 1]


@pytest.mark.slow
def test_a_worker_at_its_limit_of_file_descriptors_works_on_and_replaces_runners(fleet):
    worker = fleet.worker("--concurrency", 20)
    assert finished(fleet.task("echo")).state == "completed"
    few = psutil.Process(worker.pid).num_fds() + 12
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, (few, few))
    tasks = fleet.tasks(4, "hold", timeout=0.2, max_failures=1) + fleet.tasks(200, "echo")
    assert Counter(finished(task).state for task in tasks) == {"failed": 4, "completed": 200}
    assert worker.log.count("cannot start") == worker.log.count("started again") + 1 <= 3
    assert worker.stop() == 0


def test_a_temporary_folder_that_goes_under_a_worker_is_made_again_or_named(fleet):
    def run():
        return finished(fleet.app.command.using(max_failures=1).enqueue(["true"]))

    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # A long TMPDIR would not be used.
        folder = Path(short, "tmp")
        folder.mkdir()
        fleet.worker("--allow-commands", app=None, env={"TMPDIR": str(folder)})
        folder.rmdir()
        assert run().state == "completed"
        shutil.rmtree(folder)
        folder.touch()
        assert "set the worker's TMPDIR" in run().error


@pytest.mark.slow
def test_memory_stays_level_over_thousands_of_tasks(fleet):
    module = "tests.workers.apps.traced"
    worker = fleet.worker("--concurrency", 200, app=f"{module}:app", python=("-m", module))

    def allocated_after(count):
        fleet.tasks(count * 19 // 20, "noop")
        fleet.tasks(count // 20, "noop", True, max_failures=1)
        open_states = ("ready", "claimed", "in_progress")
        until(lambda: not any(map(fleet.app.counts().get, open_states)), 60, 0.1)
        pid, in_runner = fleet.task("allocated_in_the_runner").result(30)
        earlier = worker.log.count("allocated ")
        worker.send_signal(signal.SIGUSR1)
        (in_worker,) = until(lambda: re.findall(r"allocated (\d+)\n", worker.log)[earlier:])
        return pid, in_runner + int(in_worker)

    pids, sizes = zip(*map(allocated_after, [20, *[2000] * 4]), strict=True)
    # A leak shows in every round, while a buffer or a table grows only in some.
    growth = [later - earlier for earlier, later in pairwise(sizes)]
    print("bytes that each 2,000 tasks left:", growth)
    assert min(growth) < 20 * 2000
    assert (len(set(pids)), fleet.app.counts()["failed"]) == (1, 401)


def test_runners_that_are_still_starting_at_the_end_are_no_error(fleet):
    tasks = fleet.tasks(10, "echo")
    assert fleet.worker("--burst").wait(30) == 0
    assert {task.info().state for task in tasks} == {"completed"}


def test_a_worker_warns_of_a_mistyped_queue_and_of_enqueues_on_import(fleet):
    source = "import rtq\napp = rtq.App()\n@app.task\ndef job(): pass\njob.enqueue()"
    (fleet.folder / "tasks.py").write_text(source)
    worker = fleet.worker("--burst", "-q", "defualt", "-q", "a,b", app="tasks", cwd=fleet.folder)
    assert worker.wait(30) == 0
    for words in ("did you mean 'default'?", "repeat --queue", "importing the app used Redis"):
        assert words in worker.log


def test_an_enqueue_on_import_is_warned_of_once_however_many_runners_start(fleet):
    source = "from tests.support.handlers import *\napp.counts()"
    (fleet.folder / "tasks.py").write_text(source)
    worker = fleet.worker(app=str(fleet.folder / "tasks.py"))
    assert len({fleet.started(task) for task in fleet.tasks(3, "hold")}) == 3
    assert worker.log.count("importing the app used Redis") == 1


def test_a_runner_that_cannot_be_spawned_leaves_no_socket_open():
    class Refusing:
        def spawn(self, *args):
            raise OSError("no more processes")

    async def try_one():
        before = psutil.Process().num_fds()
        with pytest.raises(OSError, match="no more") as held:  # Its traceback keeps the locals.
            Runner(Refusing(), print, print)
        return psutil.Process().num_fds() - before, held

    assert asyncio.run(try_one())[0] <= 0
