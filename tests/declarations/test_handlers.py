"""Handlers of one name in two apps, and the options that are published."""

import pytest

import rtq
from rtq._store import config, fleet


def published(apps):
    return {each.name: each for each in apps.rig.run(fleet.handlers())}


def test_a_worker_is_refused_while_another_app_has_its_handler(apps):
    apps.start("a", apps.new("a", ["send_email"], "shop.mail"))
    b = apps.new("b", ["send_email"], "crm.mail")
    b.retention(failed="999d")
    with pytest.raises(rtq.InvalidInput, match=r"send_email in crm\.mail clashes .* shop\.mail"):
        apps.start("b", b)
    assert (apps.names(), apps.in_force()["failed"]) == (["a"], "30d")
    assert not apps.rig.beat(worker="b").joined
    apps.stop("a")
    with pytest.raises(rtq.InvalidInput, match="If a has retired, run `rtq config --forget=a`"):
        apps.start("b", b)
    apps.rig.run(config.forget("a", "ann"))
    assert apps.start("b", b).clash is None


def test_apps_may_share_a_module_and_an_app_may_move_a_handler(apps):
    apps.start("a", apps.new("a", module="common"))
    apps.start("b", apps.new("b", module="common"))
    apps.start("c1", apps.new("c", ["mail"], "old"))
    apps.start("c2", apps.new("c", ["mail"], "new"))
    assert apps.names() == ["a", "b", "c"]


@pytest.mark.parametrize("served", [(["a"], ["a", "b"]), (["a", "b"], ["b"])])
def test_other_queues_are_no_help_if_a_worker_serves_both(apps, served):
    apps.start("a", apps.new("a", module="a", queue="a"), queues=served[0])
    with pytest.raises(rtq.InvalidInput, match="clashes"):
        apps.start("b", apps.new("b", module="b", queue="b"), queues=served[1])


def test_a_second_app_does_not_take_over_calls_by_name(apps):
    a = apps.new("a", module="a", queue="a")
    apps.start("a", a)
    apps.start("b", apps.new("b", module="b", queue="b"))
    assert published(apps)["job"].queue == "a"
    apps.stop("a")
    assert published(apps)["job"].queue == "a"
    apps.start("a2", a, build="2")
    assert published(apps)["job"].queue == "a"
    apps.stop("a2")
    apps.rig.run(config.forget("a", "ann"))
    assert published(apps)["job"].queue == "b"


def test_a_canarys_options_go_with_it(apps):
    apps.start("main", apps.new("a", max_failures=7))
    apps.start("canary", apps.new("a", max_failures=1), build="2")
    assert published(apps)["job"].options["max_failures"] == 1
    apps.stop("canary")
    assert published(apps)["job"].options["max_failures"] == 7


def test_a_renamed_app_publishes_its_own_options(apps):
    apps.start("old", apps.new("tasks", ["job", "gone"], "tasks", is_named=False, max_failures=7))
    apps.stop("old")
    new = apps.new("jobs", ["job"], "jobs", is_named=False, max_failures=1)
    assert "clashes with one in tasks" in apps.start("new", new).clash
    assert published(apps)["job"].options["max_failures"] == 1
    apps.rig.run(config.forget("tasks", "ann"))
    assert list(published(apps)) == ["job"]


@pytest.mark.parametrize("name", ["", "my app", 7, "rtq.earlier"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(rtq.InvalidInput, match="name"):
        rtq.App(name=name)
