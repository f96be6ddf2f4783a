"""The longest retention holds."""

import inspect

import rtq
from rtq._core import units
from tests.support import audit

DAY = 86_400


def kept(apps):
    meta = audit.fields(apps.rig.link, "meta")
    return {name: int(value) for name, value in meta.items() if name.startswith("keep_")}


def failed_task(apps, app, worker):
    task = app.handler("job").enqueue()
    apps.rig.fail(*apps.rig.claim(worker=worker), fatal=1)
    return task


def test_a_second_app_erases_nothing_of_the_first(apps):
    a = apps.declaring("a", "a", failed="90d")
    failed_task(apps, a, "a")
    apps.stop("a")
    apps.declaring("b", "b", failed="5m")
    apps.advance(89 * DAY)
    assert a.counts()["failed"] == 1
    apps.advance(2 * DAY)
    assert a.counts()["failed"] == 0


def test_an_app_that_states_nothing_expects_the_defaults(apps):
    a = apps.declaring("a", "a")
    assert kept(apps) == {}
    failed_task(apps, a, "a")
    apps.declaring("b", "b", completed="7d", failed="5m", count=1, size="1MB")
    assert apps.in_force() == {
        "completed": "7d",
        "failed": "30d",
        "count": "100000",
        "size": "1GiB",
        "sequences": "for ever",
    }
    apps.advance(29 * DAY)
    assert a.counts()["failed"] == 1


def test_the_defaults_are_those_of_the_signature(apps):
    parameters = inspect.signature(rtq.App.retention).parameters
    found = apps.in_force()
    assert int(found["count"]) == parameters["count"].default
    for name in ("completed", "failed"):
        assert units.duration_ms("", found[name]) == units.duration_ms("", parameters[name].default)


def test_a_rollback_undoes_a_retention(apps):
    apps.declaring("new", "a", failed="5m", size="1MB")
    assert (kept(apps)["keep_failed_ms"], kept(apps)["keep_bytes"]) == (300_000, 1_000_000)
    apps.stop("new")
    assert kept(apps)["keep_failed_ms"] == 300_000
    apps.declaring("old", "a")
    assert kept(apps) == {}


def test_a_canary_cannot_shorten_the_retention(apps):
    apps.declaring("main", "a", failed="90d")
    apps.declaring("canary", "a", failed="5m")
    assert apps.in_force()["failed"] == "90d"
    assert "keep_bytes" not in kept(apps)
    apps.stop("main")
    assert apps.in_force()["failed"] == "5m"
