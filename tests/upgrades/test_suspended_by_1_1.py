"""Runs pass between the real code of release 1.1 and this release, with nothing repeated."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.support.audit import assert_consistent
from tests.support.rig import waits
from tests.support.waiting import until

pytestmark = pytest.mark.slow

EFFECTS = {"loops": 6, "values": 4, "messages": 2, "branches": 6, "agent": 5, "enqueues": 0}


@pytest.mark.parametrize("releases", [("1.1", "2.0", "2.0"), ("2.0", "1.1", "2.0")])
def test_each_release_resumes_what_the_other_suspended(fleet, release_1_1, releases):
    shutil.copy(Path(__file__).with_name("waiting_app.py"), fleet.folder)
    # Release 1.1 repeats an enqueue at every resume, so it must not resume that handler.
    names = [name for name in EFFECTS if name != "enqueues" or releases[1] == "2.0"]
    tasks, worker = [], None
    for turn, release in enumerate(releases):
        if turn == 0 or release != releases[turn - 1]:
            assert worker is None or worker.stop() == 0
            env = {"PYTHONPATH": str(release_1_1)} if release == "1.1" else {}
            worker = fleet.worker("--concurrency", 2, app="waiting_app", cwd=fleet.folder, env=env)
            assert [each.version[:3] for each in fleet.snapshot().workers] == [release]
        if turn == 0:
            listener = fleet.task("listener", id="listener", queue="unserved")
            tasks = [fleet.task(name, id=name) for name in names]
        for task in tasks * (turn > 0):
            task.send("go")
        for task in tasks:
            until(lambda task=task: is_waiting(task) or task.info().finished_at, 60)

    assert [(info.state, info.failures) for info in (t.info() for t in tasks)] == [
        ("completed", 0)
    ] * len(tasks)
    effects = Counter(map(tuple, fleet.ledger("effect")))
    assert set(effects.values()) == {1}
    assert {name: sum(id == name for id, _ in effects) for name in names} == {
        name: EFFECTS[name] for name in names
    }
    subtasks = [len(list(fleet.app.list(name=name))) for name in ("part", "enqueued")]
    assert subtasks == [1, "enqueues" in names]
    assert (listener.info().unread_signals, fleet.app.get("messages").info().spent) == (1, 1)
    assert_consistent(fleet.app._client.link)


def is_waiting(task):
    assert not (hold := task.info().hold), hold
    return waits(task) == [("signal", "go")]
