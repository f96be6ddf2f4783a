"""docs/guides/upgrade-from-1.1.md: from the real code of release 1.1, back to it, and on again."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.support.audit import assert_consistent
from tests.support.rig import waits
from tests.support.waiting import in_state, outcomes, until

pytestmark = pytest.mark.slow

PRODUCER = """
import rtq, tasks
assert rtq.__version__ == "1.1.0"
tasks.order.using(id="order").enqueue()
tasks.broken.using(id="broken").enqueue()
tasks.note.using(id="scheduled", delay="1d").enqueue()
"""


def test_runs_go_to_2_0_and_back_with_nothing_repeated(fleet, release_1_1, operators):
    operator, get = operators("upgrade-from-1.1.md", fleet), fleet.app.get
    shutil.copy(Path(__file__).with_name("tasks_of_1_1.py"), operator.folder / "tasks.py")
    of_2_0 = {"cwd": operator.folder}
    of_1_1 = of_2_0 | {"env": {"PYTHONPATH": str(release_1_1)}}

    def worker(release, *flags):
        return fleet.worker("--concurrency", 2, *flags, app="tasks:app", **release)

    def effects(id):
        return [what for task, what in fleet.ledger("effect") if task == id]

    def waits_after(id, *done):
        until(lambda: effects(id) == list(done) and waits(get(id)) == [("signal", "go")])

    old = worker(of_1_1, "--grace", 0)
    assert fleet.start(python=("-c", PRODUCER), **of_1_1).wait(60) == 0
    waits_after("order", "book")
    in_state(get("broken"), "failed")
    operator.do("2. Check the waiting tasks against 2.0")
    nested = fleet.task("nested", id="nested")
    until(lambda: nested.steps())

    new = worker(of_2_0)
    versions = operator.do("4. Replace the workers and monitors").split()
    assert [version[:3] for version in versions[1::2]] == ["1.1", "2.0"]
    old.stop()
    until(lambda: nested.info().hold)
    fleet.flag("fixed")
    assert "nested" in operator.do("Check that it worked")
    operator.type("rtq retry nested --as-new")
    nested.result(30)
    get("order").send("go")
    waits_after("order", "book", "pay")
    meeting = fleet.task("meeting", id="meeting")
    waits_after("meeting", "plan")

    assert "No" in operator.do("Go back")
    old = worker(of_1_1)
    assert new.stop() == 0
    for id in "order", "order", "meeting":
        get(id).send("go")
    get("broken").retry()
    for id in "order", "broken":
        get(id).result(30)
    in_state(meeting, "failed")
    assert "meeting" in operator.do("Go back")

    assert old.stop() == 0
    new = worker(of_2_0)
    operator.type("rtq retry meeting")
    meeting.result(30)
    assert new.stop() == 0
    for (id, _), times in Counter(map(tuple, fleet.ledger("effect"))).items():
        # A tick has no steps, so it runs again if it happened to meet the stop with no grace.
        assert times == 1 or (id.startswith("beat@") and outcomes(get(id))[-2] == "interrupted")
    assert (effects("order"), effects("scheduled")) == (["book", "pay", "ship"], [])
    assert_consistent(fleet.app._client.link)
    assert operator.has_done_all()
