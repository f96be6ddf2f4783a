"""Real workers of several apps, and what people are shown."""

import json

import pytest

from rtq._store import work
from tests.support.processes import freeze, thaw
from tests.support.waiting import until

APP = """
import rtq
app = rtq.App({arguments})

@app.task
def {handler}():
    return __name__

{more}
"""


def start(fleet, module, *flags, handler="send_email", more="", arguments="", wait=True):
    code = APP.format(arguments=arguments, handler=handler, more=more)
    (fleet.folder / f"{module}.py").write_text(code)
    return fleet.worker(*flags, app=str(fleet.folder / f"{module}.py"), wait=wait)


def rows(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


@pytest.mark.slow
def test_two_apps_and_what_config_shows(fleet, cli):
    more = 'app.schedule("nightly", {}.prepare(), every=1)\napp.resource("db", concurrency={})\n'
    shop_more = more.format("send_email", 1) + 'app.retention(failed="90d")'
    crm_more = more.format("sync", 6) + 'app.retention(failed="5m")'
    shop = start(fleet, "shop", more=shop_more)
    crm = start(fleet, "crm", handler="sync", more=crm_more)
    crm.says(
        "resource db has concurrency=1 in force, the safest of those declared by crm (6), shop"
    )
    until(lambda: {it.result for it in fleet.app.list(state="completed")} == {"shop", "crm"})
    assert {"failed 90d crm (5m), shop", "db concurrency 1 crm (6), shop"} <= {*rows(cli("config"))}
    assert "has a live worker" in cli("config", "--forget", "shop", status=2).stderr
    assert "did you mean 'shop'" in cli("config", "--forget", "shops", status=2).stderr

    shop.stop()
    assert "rtq config --forget=shop" in cli("config").stdout
    found = json.loads(cli("config", "--forget=shop", "--json").stdout)
    assert [(app["name"], app["workers"]) for app in found["apps"]] == [("crm", 1)]
    assert found["resources"] == [
        {
            "resource": "db",
            "option": "concurrency",
            "value": "6",
            "declared": [{"app": "crm", "value": "6", "is_default": False}],
            "override": None,
        }
    ]


@pytest.mark.slow
def test_a_renamed_module_is_refused_until_it_names_its_app(fleet):
    old = start(fleet, "tasks", "--heartbeat-ttl", 1)
    renamed = start(fleet, "jobs", wait=False)
    assert renamed.wait(60) == 2
    assert "say App(name='tasks')" in renamed.log
    named = start(fleet, "jobs", arguments="name='tasks'")
    named.stop()

    # While the old worker is cut off, another app takes the name.
    freeze(old)
    link = fleet.app._client.link
    until(lambda: link.run(work.reap(2**50, 1e9)) and fleet.events("worker_lost"))
    start(fleet, "crm")
    thaw(old)
    assert old.wait(60) == 2
    assert "clashes with one in crm" in old.log
    assert "lost data" not in old.log


def test_a_restored_snapshot_is_an_error_and_an_event(server, fleet):
    worker = start(fleet, "tasks", more='app.resource("db", concurrency=1)')
    fleet.task("send_email").result(30)
    snapshot = {key: server.client.dump(key) for key in server.client.keys("rtq:*")}
    snapshot = {key: value for key, value in snapshot.items() if value}
    fleet.task("send_email").result(30)
    fleet.task("send_email").result(30)
    assert "ERROR" not in worker.log
    restore = server.client.pipeline().flushall()
    for key, value in snapshot.items():
        restore.restore(key, 0, value)
    restore.execute()
    fleet.task("send_email").result(30)
    worker.says("Redis has lost data")
    assert len(fleet.events("data_lost")) == 1
