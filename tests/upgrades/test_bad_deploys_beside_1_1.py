"""Release 1.1 knows nothing of held builds, or of the index of errors that are being retried."""

import pytest

from rtq._store import fleet as store
from tests.support import audit
from tests.support.builds import broken_deploy
from tests.support.waiting import until

pytestmark = pytest.mark.slow

APP = "import rtq\napp = rtq.App()\napp.task(name='job')(lambda: None)\n"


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
