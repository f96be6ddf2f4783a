"""Running a schedule between its ticks."""

import pytest

import rtq
from rtq._connections.ops import Script
from rtq._store import schedules
from tests.web import scenes


def declare(rig, call=None, name="nightly", **options):
    scenes.schedule(rig, name, call or rig.job.prepare("report"), **options)


def test_it_enqueues_the_declared_call_and_leaves_the_timetable_alone(rig):
    declare(rig, rig.job.using(priority=3, tenant="acme").prepare("report"))
    (before,) = rig.run(schedules.page()).schedules
    info = rig.app.get(rig.run(schedules.run_now("nightly", "ada"))).info()
    assert (info.name, info.args, info.priority, info.tenant) == ("job", ["report"], 3, "acme")
    (after,) = rig.run(schedules.page()).schedules
    assert (after.last_task, after.next_runs) == (info.id, before.next_runs)


def test_it_does_not_overlap_unless_the_schedule_may(rig):
    declare(rig)
    declare(rig, name="eager", overlap=True)
    first = rig.run(schedules.run_now("nightly", "ada"))
    with pytest.raises(rtq.InvalidState, match=first):
        rig.run(schedules.run_now("nightly", "ada"))
    assert rig.run(schedules.run_now("eager", "ada")) != rig.run(schedules.run_now("eager", "ada"))
    rig.drain()
    assert rig.run(schedules.run_now("nightly", "ada")) != first


def test_a_repeated_call_makes_one_task(rig):
    def twice(op):
        reply = None
        try:
            while True:
                request = op.send(reply)
                if isinstance(request, Script):
                    yield request
                reply = yield request
        except StopIteration as done:
            return done.value

    declare(rig)
    id = rig.run(twice(schedules.run_now("nightly", "ada")))
    assert [info.id for info in rig.app.list()] == [id]


def test_an_unknown_or_forgotten_schedule_is_refused(rig):
    declare(rig)
    rig.advance(500 * 86_400)
    for name in ("nightly", "other"):
        with pytest.raises(rtq.InvalidInput, match="there is no schedule"):
            rig.run(schedules.run_now(name, "ada"))
    assert rig.app.counts()["ready"] == 0
