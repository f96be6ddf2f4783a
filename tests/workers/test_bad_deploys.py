"""Real workers meet a broken handler, or are killed by a task. A ledger counts the attempts."""

from collections import Counter

import pytest

from tests.support.audit import assert_consistent
from tests.support.waiting import finished, until

pytestmark = pytest.mark.slow

APP = """
import asyncio, os, signal
import rtq

app = rtq.App()
SETTINGS = {}


def note(what):
    with open(os.environ["LEDGER"], "a") as ledger:
        print(what, rtq.current().id, file=ledger)


@app.task
MAIL def mail():
    note("start")
    return SETTINGS["sender"]


@app.task(needs=["smtp"])
async def broken():
    return SETTINGS["sender"]


@app.task(needs=["smtp"])
async def working():
    return "sent"


@app.task
async def healthy():
    note("start")
    await asyncio.sleep(0.3 if rtq.current().attempt > 2 else 60)


@app.task
async def hog():
    note("start")
    await asyncio.sleep(0.2)
    os.kill(os.getppid(), signal.SIGKILL)  # As the kernel ends a container that is out of memory.
    await asyncio.sleep(60)
"""


def deploy(fleet, *flags, fixed=False, mode="async", wait=True):
    code = APP.replace("MAIL ", "async " if mode == "async" else "")
    (folder := fleet.folder / ("fixed" if fixed else "broken")).mkdir(exist_ok=True)
    (folder / "shop.py").write_text(code.replace("{}", '{"sender": 1}') if fixed else code)
    return fleet.worker(*flags, app="shop:app", cwd=folder, wait=wait)


def await_hold(fleet):
    until(lambda: fleet.snapshot().held_builds and not fleet.snapshot().workers[0].busy)


@pytest.mark.parametrize("mode", ["async", "process"])
def test_a_broken_handler_kills_no_task_and_a_fix_resumes_them(fleet, cli, mode):
    tasks = fleet.tasks(200, "mail")
    bad = deploy(fleet, "--concurrency", 2, mode=mode)
    await_hold(fleet)
    bad.says("is held for mail")
    assert 20 <= len(fleet.ledger()) <= 22
    assert [wait.kind for wait in tasks[-1].info().waiting_on] == ["fix"]
    assert "200 tasks wait for a fix" in " ".join(cli("status").stdout.split())

    deploy(fleet, "--concurrency", 2, fixed=True, mode=mode)
    until(lambda: fleet.app.counts()["completed"] == 200)
    assert len(fleet.ledger()) <= 222
    assert len(fleet.events("breaker_opened")) == 1
    builds = {attempt.build for attempt in tasks[0].info().attempts}
    assert builds == {worker.build for worker in fleet.snapshot().workers}
    assert_consistent(fleet.app._client.link)


def test_a_broken_handler_does_not_hold_others_that_need_its_resource(fleet):
    fleet.tasks(50, "broken", needs="smtp")
    deploy(fleet, "--concurrency", 2)
    until(lambda: fleet.app.breaker("smtp").state == "open")
    assert {task.result(20) for task in fleet.tasks(10, "working", needs="smtp")} == {"sent"}
    assert fleet.app.breaker("smtp").state == "open"
    deploy(fleet, fixed=True)
    until(lambda: fleet.app.counts()["completed"] == 60, 20)  # Sooner than the cooldown ends.


def test_a_task_that_kills_its_worker_takes_no_other_with_it(fleet):
    healthy, hog = fleet.tasks(5, "healthy"), fleet.task("hog")
    for _ in range(3):
        assert deploy(fleet, "--heartbeat-ttl", 1, wait=False).wait(60) == -9
    deploy(fleet, "--heartbeat-ttl", 1)
    assert [finished(task).state for task in (*healthy, hog)] == ["completed"] * 5 + ["failed"]
    assert set(Counter(id for (id,) in fleet.ledger()).values()) == {3}
