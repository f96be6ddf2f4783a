"""What release 1.1, as it really was, has declared: before an upgrade, and during one."""

import os
import subprocess
import sys
import textwrap

import pytest

import rtq
from rtq._store import config, schedules
from tests.support import audit
from tests.support.apps import Apps

DAY = 86_400
PREAMBLE = """\
import rtq, sys
from rtq._maintenance.scheduler import fire_due
from rtq._store import work
from rtq._store.schedules import Ticker
assert rtq.__version__ == "1.1.0"
app = rtq.App(sys.argv[1])
run = app._client.link.run
job = app.task(name="job")(lambda: None)
def join():
    manifest = app._registry.manifest("", "", commands=False)
    run(work.join("old", manifest, queues=["default"], slots=1, lease=1e7))
    run(fire_due([Ticker(each) for each in manifest.schedules]))
def leave():
    run(work.leave("old"))
"""


@pytest.fixture
def apps(real_rig, server):
    apps = Apps(real_rig)
    server.client.flushall()
    yield apps
    audit.assert_consistent(real_rig.link)
    real_rig.link.close()


@pytest.fixture
def old(release_1_1, server):
    def run(code):
        argv = [sys.executable, "-c", PREAMBLE + textwrap.dedent(code), server.url]
        env = os.environ | {"PYTHONPATH": str(release_1_1)}
        subprocess.run(argv, cwd=release_1_1, env=env, check=True)

    return run


def test_a_rolling_upgrade_doubles_no_tick_and_ends_what_1_1_declared(apps, old):
    code = """
        app.resource("db", concurrency=1)
        app.resource("llm", rate="1/hour")
        app.retention(failed="90d")
        app.schedule("nightly", job.prepare(), every="1d", overlap=True)
        join()
    """
    apps.advance(DAY + 60 - apps.rig.now() / 1000 % DAY)
    old(code)
    apps.advance(DAY)
    app = apps.new("shop")
    app.resource("db", concurrency=5)
    app.schedule("nightly", app.handler("job").prepare(), every="1d", overlap=True)
    apps.start("new", app)
    assert app.counts()["ready"] == 1  # The tick that fell due before it came.
    assert (apps.in_force("db")["concurrency"], apps.in_force()["failed"]) == ("1", "90d")
    with pytest.raises(rtq.InvalidState, match="live worker"):
        apps.rig.run(config.forget("rtq.earlier", "ann"))

    apps.rig.advance(DAY)
    old(code + "    leave()")
    apps.advance(10)
    assert app.counts()["ready"] == 2
    assert [each.id for each in apps.rig.run(schedules.page()).schedules] == ["nightly"]
    assert (apps.names(), apps.in_force()["failed"]) == (["shop"], "30d")
    assert (apps.in_force("db"), apps.in_force("llm")) == ({"concurrency": "5"}, {})


def test_an_app_that_is_upgraded_later_is_protected_for_a_week(apps, old):
    old("""
        later = app.task(name="later")(lambda: None)
        app.resource("db", concurrency=1)
        app.resource("llm", rate="1/hour")
        app.retention(failed="90d")
        app.schedule("nightly", later.prepare(), every="1d")
        join()
        leave()
    """)
    apps.declaring("b", "b", {"db": {"concurrency": 5}}, failed="5m")
    apps.advance(6 * DAY)
    assert (apps.in_force()["failed"], apps.in_force("llm")["rate"]) == ("90d", "1/1h")
    assert apps.in_force("db") == {"concurrency": "5"}
    assert len(apps.rig.run(schedules.page()).schedules) == 1
    apps.advance(2 * DAY)
    assert (apps.names(), apps.in_force()["failed"], apps.in_force("llm")) == (["b"], "5m", {})
    assert apps.rig.run(schedules.page()).schedules == []


def test_what_a_1_1_worker_overwrites_is_mended(apps, old):
    app = apps.declaring("a", "a", {"db": {"concurrency": 1}}, failed="90d")
    old("""
        app.resource("db", rate="9/s")
        app.retention(failed="5m")
        join()
    """)
    app.enqueue_many([app.handler("job").using(needs=["db"]).prepare() for _ in range(6)])
    assert len(apps.rig.claim(worker="a")) == 1  # Even before any reaper has looked.
    apps.advance(6)
    found = apps.in_force("db")
    assert (found["concurrency"], found["rate"], apps.in_force()["failed"]) == ("1", "9/1s", "90d")
    assert "keep_bytes" not in audit.fields(apps.rig.link, "meta")
