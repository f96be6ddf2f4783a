"""Redis loses everything under a worker, whose schedules go on."""

import pytest

from rtq._store import clock, schedules
from tests.support.waiting import until

pytestmark = pytest.mark.slow

APP = """
from tests.support.handlers import *
app.schedule("often", aecho.prepare(), every=1, overlap=True)
app.schedule("daily", aecho.prepare(), every="1d")
"""


@pytest.mark.parametrize("how", ["flush", "restart"])
def test_schedules_fire_and_are_listed_again(server, fleet, how):
    def ticks(name):
        return [each for each in fleet.ledger() if each[0].startswith(f"{name}@")]

    (fleet.folder / "tasks.py").write_text(APP)
    worker = fleet.worker("--heartbeat-ttl", 3, app=str(fleet.folder / "tasks.py"))
    link = fleet.app._client.link
    until(lambda: ticks("often"))
    if how == "flush":
        server.client.flushall()
    else:
        server.kill()
        server.start()
    # The daily tick falls due before the worker can know that Redis has forgotten the last one.
    link.run(clock.advance(link.prefix, 86_400_000))
    until(lambda: ticks("daily"))
    before = len(ticks("often"))
    until(lambda: len(ticks("often")) > before)
    assert [each.name for each in link.run(schedules.page()).schedules] == ["daily", "often"]
    errors = [line for line in worker.log.splitlines() if "ERROR" in line]
    assert ["Redis has lost data" in line for line in errors] == [True]
    assert len(fleet.events("data_lost")) == 1
