"""`rtq dev --reload`."""

import os
import sys

import pytest

from tests.support.processes import ROOT
from tests.support.servers import SERVER_NAMES, free_port, program
from tests.support.waiting import outcomes, until

pytestmark = pytest.mark.slow

SOURCE = f"""
import sys
sys.path.append({str(ROOT)!r})
from tests.support.handlers import app, note, wait_for

@app.lifespan
def life():
    yield
    print("left the lifespan")

@app.task
def version(flag=None):
    note("start")
    if flag:
        wait_for(flag)
    return {{}}
"""


@pytest.fixture
def fleet(fleets):
    pytest.importorskip("watchfiles")
    program(*SERVER_NAMES)
    return fleets(f"redis://127.0.0.1:{free_port()}/0")


def save(fleet, version):
    (fleet.folder / "tasks.py").write_text(SOURCE.format(version))
    os.utime(fleet.folder / "tasks.py", (1e9, 1e9))  # As if all were saved within one second.


def dev(fleet, *args):
    options = {"cwd": fleet.folder, "env": {"PYTHONDONTWRITEBYTECODE": ""}}
    return fleet.start("dev", "tasks", "--reload", "--url", fleet.url, *args, **options)


def test_a_save_brings_new_code_and_interrupts_nothing(fleet):
    save(fleet, "1\napp.schedule('dropped', version.prepare(), every='400d')")
    process = dev(fleet, "--grace", 0, "--metrics", f"127.0.0.1:{free_port()}")
    process.says(" is ready")
    fleet.started(running := fleet.task("version", "go"))
    until(lambda: list(fleet.app.schedules.list()))
    save(fleet, 2)
    until(lambda: process.log.count(" is ready") >= 2)
    assert fleet.task("version").result(30) == 2
    assert len({worker.build for worker in fleet.snapshot().workers}) == 2
    until(lambda: not list(fleet.app.schedules.list()))
    fleet.flag("go")
    assert (running.result(30), outcomes(running)) == (1, ["completed"])
    until(lambda: len(fleet.snapshot().workers) == 1)
    process.says("left the lifespan")
    assert process.stop() == 0


def test_code_that_does_not_import_waits_for_the_next_save_and_so_do_tasks(fleet):
    save(fleet, "(")
    process = dev(fleet)
    process.says("SyntaxError")
    save(fleet, 1)
    assert fleet.task("version").result(30) == 1
    save(fleet, "1\nimport nothing_here")
    process.says("'nothing_here'")
    task = fleet.task("version")
    save(fleet, 3)
    assert (task.result(30), outcomes(task)) == (3, ["completed"])
    assert process.stop() == 0


def test_without_an_app_or_the_extra_it_says_what_is_missing(run_cli, monkeypatch):
    assert "needs an app" in run_cli("dev", "--reload", status=2).stderr
    monkeypatch.setitem(sys.modules, "watchfiles", None)
    assert "rtq[reload]" in run_cli("dev", "tasks", "--reload", status=2).stderr
