"""`undo` and `once` on real workers."""

import pytest

from tests.support.waiting import until
from tests.workers.test_safe_points import hear_a_heartbeat

pytestmark = pytest.mark.slow

APP = "tests.workers.apps.bookings:app"


def test_a_cancel_lets_a_booking_finish_and_then_undoes_it(fleet, server):
    fleet.worker("--heartbeat-ttl", 2, app=APP)
    trips = [fleet.task("trip"), fleet.task("atrip")]
    until(lambda: len(fleet.ledger("began")) == 2)
    trips[0].cancel()
    fleet.app.get_run(trips[1].id).cancel()
    hear_a_heartbeat(server, trips[1])
    fleet.flag("go")
    until(lambda: len(fleet.ledger("released")) == 2)
    released = sorted(line[-2:] for line in fleet.ledger("released"))
    assert released == [["tuple", "async"], ["tuple", "sync"]]
    assert fleet.ledger("went-on") == []


def test_a_payment_whose_worker_is_killed_is_in_doubt(fleet):
    worker, task = fleet.worker("--heartbeat-ttl", 1, app=APP), fleet.task("checkout")
    until(lambda: fleet.ledger("began"))
    worker.kill()
    fleet.worker("--heartbeat-ttl", 1, app=APP)
    assert [task.result(60)] == [line[-1] for line in fleet.ledger("began")]
