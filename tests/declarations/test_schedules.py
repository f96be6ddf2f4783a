"""A schedule is known by its name and its handler."""

import pytest

import rtq
from rtq._store import config, schedules

HOUR = 3600


@pytest.fixture(autouse=True)
def _just_after_midnight(apps):
    apps.advance(86_460 - apps.rig.now() / 1000 % 86_400)


def nightly(apps, name, handler, *args, every="1h", **options):
    app = apps.new(name, [handler], name, **options)
    app.schedule("nightly", app.handler(handler).prepare(*args), every=every, overlap=True)
    return app


def fired(apps):
    return sorted((info.id.partition("@")[0], info.name) for info in apps.rig.app.list())


def listed(apps):
    return [(it.id, it.name, it.timetable) for it in apps.rig.run(schedules.page()).schedules]


def test_two_apps_schedules_of_one_name_both_fire(apps):
    for worker in ("a1", "b1", "a2", "b2"):
        apps.start(worker, nightly(apps, worker[0], f"report_{worker[0]}"))
    apps.advance(HOUR)
    assert fired(apps) == [("nightly", "report_a"), ("nightly~report_b", "report_b")]
    assert [name for _, name, _ in listed(apps)] == ["nightly", "nightly"]
    task = apps.rig.run(schedules.run_now("nightly~report_b", "ann"))
    assert apps.rig.app.get(task).info().name == "report_b"


def test_so_do_those_whose_handlers_differ_only_in_their_queues(apps):
    for name in "abc":
        apps.start(name, nightly(apps, name, "report", queue=name))
    apps.advance(HOUR)
    assert sorted(info.queue for info in apps.rig.app.list()) == ["a", "b", "c"]


def test_a_deploy_that_moves_the_handler_to_another_queue_doubles_no_tick(apps):
    apps.start("old", nightly(apps, "a", "report"))
    apps.start("new", nightly(apps, "a", "report", queue="slow"), build="2")
    apps.advance(HOUR)
    assert fired(apps) == [("nightly", "report")]


def test_a_renamed_app_makes_up_for_the_tick_that_it_missed(apps):
    apps.start("old", nightly(apps, "tasks", "report", is_named=False))
    apps.stop("old")
    apps.advance(HOUR)
    assert fired(apps) == []
    apps.start("new", nightly(apps, "jobs", "report", is_named=False))
    apps.rig.run(config.forget("tasks", "ann"))
    assert fired(apps) == [("nightly", "report")]
    assert len(listed(apps)) == 1


def test_a_canarys_timetable_and_arguments_go_with_it(apps):
    apps.start("main", nightly(apps, "a", "report", "main"))
    apps.start("canary", nightly(apps, "a", "report", "canary", every="1m"), build="2")
    assert listed(apps) == [("nightly", "nightly", "every 1m")]
    apps.stop("canary")
    assert listed(apps) == [("nightly", "nightly", "every 1h")]
    task = apps.rig.run(schedules.run_now("nightly", "ann"))
    assert apps.rig.app.get(task).info().args == ["main"]


def test_a_new_timetable_has_missed_nothing(apps):
    apps.start("old", nightly(apps, "a", "report", every="1d"))
    apps.stop("old")
    apps.advance(2 * HOUR)
    apps.start("new", nightly(apps, "a", "report"), build="2")
    assert fired(apps) == []


def test_a_schedule_goes_with_its_code_and_comes_back_with_a_rollback(apps):
    apps.start("old", nightly(apps, "a", "report"))
    apps.start("new", apps.new("a", ["report"]), build="2")
    apps.stop("old")
    apps.advance(HOUR)
    assert (fired(apps), listed(apps)) == ([], [])
    with pytest.raises(rtq.InvalidInput, match="there is no schedule"):
        apps.rig.run(schedules.run_now("nightly", "ann"))
    apps.start("old", nightly(apps, "a", "report"))
    assert (len(fired(apps)), len(listed(apps))) == (1, 1)


def test_another_handler_takes_the_name_once_it_is_free(apps):
    apps.start("old", nightly(apps, "a", "report"))
    apps.stop("old")
    apps.start("new", nightly(apps, "a", "digest"), build="2")
    apps.advance(HOUR)
    assert fired(apps) == [("nightly", "digest")]
