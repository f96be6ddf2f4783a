"""Release 1.1 knows nothing of held builds, or of the index of errors that are being retried."""

import pytest

from rtq._store import fleet as store
from tests.support import audit
from tests.support.builds import broken_deploy
from tests.support.rig import waits
from tests.support.waiting import until

pytestmark = pytest.mark.slow

APP = "import rtq\napp = rtq.App()\napp.task(name='job')(lambda: None)\n"
DURABLE_APP = """
import asyncio, rtq
app = rtq.App()

@app.task
async def job():
    ctx = rtq.current()
    await ctx.astep("first", str, 1)

    async def outer(n):
        return await ctx.astep("inner", str, n)

    async def branch(n):
        await ctx.astep("outer", outer, n)
        await (ctx.areceive("go") if n == 0 else asyncio.sleep(0))

    await asyncio.gather(*map(branch, range(3)))
"""
SCRAPE = """
import prometheus_client, rtq
registry = prometheus_client.CollectorRegistry()
registry.register(rtq.App().collector())
print(registry.get_sample_value("rtq_attempts_total", {"queue": "default", "outcome": "completed"}))
"""


def test_its_workers_take_what_a_held_build_cannot(release_1_1, fleet, real_rig):
    rig, old = real_rig, {"env": {"PYTHONPATH": str(release_1_1)}, "cwd": fleet.folder}
    broken_deploy(rig)
    for command in ("status", "events"):
        assert fleet.start(command, **old).wait(60) == 0
    (fleet.folder / "old.py").write_text(APP)
    fleet.worker(app="old:app", **old)
    until(lambda: rig.app.counts()["completed"] == 10)
    rig.tidy()
    assert rig.run(store.snapshot()).retrying == 0
    assert audit.fields(rig.link, "metrics")["default attempts error"] == "3"  # Its exporter's.


def test_its_exporter_counts_what_this_release_completes(release_1_1, fleet, real_rig):
    rig = real_rig
    for count in (3, 5):
        rig.add_many(count - 1), rig.other.enqueue()
        for claim in rig.claim():
            rig.complete(claim)
        rig.advance(2)
        rig.tidy()
    old = fleet.start(python=("-c", SCRAPE), env={"PYTHONPATH": str(release_1_1)}, cwd=fleet.folder)
    new = fleet.start(python=("-c", SCRAPE))
    assert [(each.wait(60), float(each.log)) for each in (old, new)] == [(0, 8)] * 2


def test_a_check_replays_all_of_what_it_suspended(release_1_1, fleet):
    (source := fleet.folder / "old.py").write_text(DURABLE_APP)
    worker = fleet.worker(app="old:app", env={"PYTHONPATH": str(release_1_1)}, cwd=fleet.folder)
    task = fleet.task("job")
    until(lambda: waits(task) == [("signal", "go")])
    worker.stop()
    for text, status, words in (
        (DURABLE_APP, 0, "Checked 1 unfinished task: no problem found."),
        (DURABLE_APP.replace("str, 1)", "str, 2)"), 1, "would be held for a fix"),
    ):
        source.write_text(text)
        check = fleet.start("check", "old:app", "-c", 1, cwd=fleet.folder)
        assert (check.wait(60), words in check.log) == (status, True)
