import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.servers import program
from tests.support.waiting import finished, outcomes

pytestmark = pytest.mark.slow


def skewed(offset):
    """The environment of a process whose wall clock is off."""
    program("faketime")
    (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    return {
        "LD_PRELOAD": str(library),
        "FAKETIME": offset,
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }


@pytest.mark.skipif(sys.platform != "linux", reason="libfaketime is preloaded the Linux way")
def test_delays_and_heartbeats_ignore_the_clocks_of_producers_and_workers(fleet):
    fleet.worker("--heartbeat-ttl", 2, env=skewed("-10m"))
    fleet.start("monitor", env=skewed("+10m"))
    fleet.start("submit", "ahold", "--delay", 2, "--id", "t", env=skewed("+10m")).wait(30)
    task = fleet.app.get("t")
    fleet.started(task)
    fleet.task("aecho", delay=3).result(30)
    fleet.flag("go")
    info = finished(task)
    assert outcomes(task) == ["completed"]
    assert 2 <= (info.attempts[0].started_at - info.enqueued_at).total_seconds() < 60
    assert info.enqueued_at.timestamp() - float(fleet.ledger()[0][3]) > 500


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Asia/Kolkata"])
def test_a_gate_is_one_instant_in_every_time_zone(fleet, zone):
    source = (
        "import rtq, datetime as d\n"
        "local = d.datetime(2127, 1, 4, tzinfo=d.UTC).astimezone()\n"
        "for at in ('2127-01-04', d.date(2127, 1, 4), local):\n"
        "    rtq.App().command.using(not_before=at).enqueue(['true'])"
    )
    assert fleet.start(python=("-c", source), env={"TZ": zone}).wait(30) == 0
    for moment, status in (("2127-01-04T01:00+01:00", 0), ("2127-01-04T00:00", 2)):
        submit = fleet.start("submit", "--not-before", moment, "--", "true", env={"TZ": zone})
        assert submit.wait(30) == status
    assert "--not-before is naive" in submit.log
    assert [i.waiting_on[0].until for i in fleet.app.list()] == [
        datetime(2127, 1, 4, tzinfo=UTC)
    ] * 4
