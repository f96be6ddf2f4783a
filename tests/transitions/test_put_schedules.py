"""Schedules that are made at run time."""

import asyncio
import base64
import json

import pytest

import rtq
from rtq._connections.ops import Script
from rtq._declarations.schedules import Schedule
from rtq._store import clock, fleet, schedules, ticks
from tests.support.waiting import until

HOUR = 3600


@pytest.fixture
def put(rig):
    rig.advance(86_460 - rig.now() / 1000 % 86_400)  # A minute past midnight.

    def put(name, *args, call=None, **timetable):
        call = call or rig.job.prepare(*args)
        return rig.app.schedules.put(name, call, **timetable or {"every": "1h"})

    return put


def fired_after(rig, seconds):
    """The arguments of the new tasks, which are then run."""
    rig.advance(seconds)
    rig.fire()
    return [rig.app.get(id).info().args for id in rig.drain()]


def recorded(op, requests):
    reply = None
    while True:
        try:
            requests.append(op.send(reply))
        except StopIteration:
            return
        reply = yield requests[-1]


def send(request):
    return (yield request)


def test_each_tick_is_a_run_of_its_own_until_the_schedule_is_deleted(rig, put):
    made = put("acme", call=rig.job.using(tenant="acme").prepare(1))
    assert (made, made.every, made.in_code) == (rig.app.schedules.get("acme"), HOUR, False)
    assert [fired_after(rig, each) for each in (0, HOUR, 0, HOUR)] == [[], [[1]], [], [[1]]]
    assert {(info.run_id == info.id, info.tenant) for info in rig.app.list()} == {(True, "acme")}
    assert fired_after(rig, 24 * 400 * HOUR) == [[1]]  # It is never forgotten.
    assert [rig.app.schedules.delete("acme") for _ in range(2)] == [True, False]
    assert fired_after(rig, HOUR) == []
    with pytest.raises(rtq.ScheduleNotFound):
        rig.app.schedules.get("acme")


def test_a_replacement_keeps_a_due_tick_unless_the_timetable_is_new(rig, put):
    put("a", 1)
    rig.advance(HOUR)
    assert put("a", 2).overdue
    assert rig.run(fleet.snapshot()).overdue_schedules == {"default": 1}
    assert fired_after(rig, 0) == [[2]]
    rig.advance(HOUR)
    put("a", 3, every="30m")
    assert rig.run(fleet.snapshot()).overdue_schedules == {}
    assert [fired_after(rig, 0), fired_after(rig, HOUR / 2)] == [[], [[3]]]


@pytest.mark.parametrize("in_code", [False, True])
def test_a_pause_outlasts_a_put_or_a_deploy_and_its_ticks_are_not_made_up(rig, put, in_code):
    if in_code:
        rig.app.schedule("a", rig.job.prepare(1), every="1h")
    again = rig.declare_schedules if in_code else lambda: put("a", 1)
    again()
    rig.app.schedules.pause("a")
    assert fired_after(rig, 24 * 100 * HOUR) == []
    again()
    assert fired_after(rig, HOUR) == []
    assert [(it.paused, it.overdue, it.next_runs) for it in rig.app.schedules.list()] == [
        (True, False, [])
    ]
    rig.app.schedules.resume("a")
    assert [fired_after(rig, 0), fired_after(rig, HOUR)] == [[], [[1]]]


def test_a_put_that_is_sent_again_does_not_bring_a_schedule_back(rig, put):
    requests = []
    schedule = Schedule.checked("a", rig.job.prepare(), None, None, "1h", False)
    rig.run(recorded(schedules.put(schedule), requests))
    rig.app.schedules.delete("a")
    rig.run(send(requests[-1]))
    assert list(rig.app.schedules.list()) == []


@pytest.mark.parametrize("meanwhile", ["pause", "delete", "put"])
def test_a_slow_worker_does_not_fire_what_has_changed(rig, put, meanwhile):
    put("a", "old")
    rig.advance(HOUR)
    firing = ticks.fire_slice()
    late = firing.send(rig.run(send(next(firing))))
    assert (type(late), late.script) == (Script, "fire_schedules")
    put("a", "new") if meanwhile == "put" else getattr(rig.app.schedules, meanwhile)("a")
    rig.run(send(late))
    assert fired_after(rig, 0) == [["new"]] * (meanwhile == "put")


def test_a_tick_that_its_sequence_would_reject_is_skipped(rig, put):
    put("nudge", call=rig.job.using(sequence="chat", if_busy="reject").prepare("nudge"))
    rig.job.using(sequence="chat").enqueue("reply")
    assert [fired_after(rig, HOUR), fired_after(rig, HOUR)] == [[["reply"]], [["nudge"]]]
    assert (len(rig.events("tick_skipped")), rig.app.counts()["cancelled"]) == (1, 0)


def test_code_and_a_put_never_take_each_others_schedules(rig, put):
    put("report", "put")
    rig.app.schedule("report", rig.job.prepare("code"), every="1h")
    rig.app.schedule("nightly", rig.job.prepare("nightly"), every="1h")
    rig.declare_schedules()
    assert [each.id for each in rig.app.schedules.list()] == ["nightly", "report", "report~job"]
    assert sorted(fired_after(rig, HOUR)) == [["code"], ["nightly"], ["put"]]
    rig.app._registry.schedules.clear()  # As in a producer that does not have the code.
    for change in put, rig.app.schedules.delete:
        with pytest.raises(rtq.InvalidState, match="declared in an app's code"):
            change("nightly")


@pytest.mark.parametrize(
    ("options", "timetable", "problem"),
    [
        ({}, {"cron": "0 25 * * *"}, "hours are 0-23"),
        ({}, {"cron": "0 9 * * *", "timezone": "Europe/Berln"}, "Europe/Berlin"),
        ({}, {"cron": "@daily", "every": "1d"}, "either cron"),
        ({"id": "x"}, {}, "takes no id"),
        ({"expires": "2127-01-01"}, {}, "must be a duration"),
    ],
)
def test_a_bad_put_is_refused_and_changes_nothing(rig, put, options, timetable, problem):
    before = put("a")
    with pytest.raises(rtq.InvalidInput, match=problem):
        put("a", call=rig.job.using(**options).prepare(), **timetable)
    assert rig.app.schedules.get("a") == before


@pytest.mark.slow
def test_more_than_a_page_are_listed_searched_and_fired(real_rig):
    rig, names = real_rig, sorted(f"Digest-{n}" for n in range(1100))
    for name in names:
        call = rig.job.using(tenant=f"t{name[-1]}").prepare()
        rig.app.schedules.put(name, call, cron="0 9 1 1 *", timezone="Asia/Tokyo")
    listed = rig.app.schedules.list
    assert [each.id for each in listed()] == names
    assert [each.id for each in listed(search="DIGEST-999")] == ["Digest-999"]
    assert [each.id for each in listed(tenant="t7")] == [each for each in names if each[-1] == "7"]
    rig.advance(366 * 86_400)
    rig.fire()
    assert rig.app.counts()["ready"] == len(names)


def test_a_worker_fires_another_apps_arguments_as_they_are(server):
    key = base64.b64encode(b"k" * 32).decode()
    apps = [rtq.App(server.url, encryption_keys=[key]), rtq.App(server.url)]
    for app, other in apps, apps[::-1]:
        link = other._client.link
        app.schedules.put("a", app.task(name="job")(lambda text: None).prepare("hi"), every="1h")
        link.run(clock.advance(link.prefix, HOUR * 1000))
        link.run(ticks.fire_due())
        task = app.get(app.schedules.get("a").last_task)
        assert task.info().args == ["hi"]
        task.cancel()


def test_a_handler_makes_a_schedule_for_its_tenant(app, sandbox):
    seen = []

    @app.task
    async def subscribe():
        seen.append(rtq.current().tenant)
        await app.schedules.aput("again", subscribe.prepare(), every="1d")

    async def manage():
        await app.schedules.apause("again")
        await app.schedules.aresume("again")
        assert [each async for each in app.schedules.alist(tenant="acme")] == [
            await app.schedules.aget("again")
        ]
        return await app.schedules.adelete("again")

    subscribe.using(tenant="acme").enqueue()
    sandbox.drain()
    sandbox.advance("1d")
    sandbox.drain()
    assert (seen, asyncio.run(manage())) == (["acme", "acme"], True)


def test_the_cli_makes_pauses_and_deletes_one(real_rig, cli):
    cli("schedules", "put", "digest", "job", "7", "--cron", "0 9 * * *", "--tenant", "acme")
    assert "Its tenant is acme" in cli("schedules", "get", "digest").stdout
    assert "Paused the schedule digest" in cli("schedules", "pause", "digest").stdout
    assert "paused" in cli("schedules", "--search", "ACME").stdout
    assert json.loads(cli("schedules", "resume", "digest", "--json").stdout)["changed"]
    assert (
        "minutes are"
        in cli("schedules", "put", "x", "job", "--cron", "61 * * * *", status=2).stderr
    )
    real_rig.advance(86_400)
    real_rig.fire()
    assert [info.args for info in real_rig.app.list()] == [[7]]
    cli("schedules", "delete", "digest")
    assert json.loads(cli("schedules", "list", "--json").stdout) == []


@pytest.mark.slow
def test_workers_fire_each_tick_once(fleet):
    for _ in range(2):
        fleet.worker()
    call = fleet.app.handler("aecho").using(queue="default").prepare()
    fleet.app.schedules.put("often", call, every=1, overlap=True)
    until(lambda: fleet.app.counts()["completed"] >= 3)
    fleet.app.schedules.delete("often")
    ids = [each[0] for each in fleet.ledger()]
    assert len(ids) == len(set(ids)) >= 3


def test_the_cli_shows_a_schedule_s_call_and_that_it_is_overdue(real_rig, cli):
    real_rig.app.schedules.put(
        "digest", real_rig.job.prepare("acme", {"api_token": "hunter2"}), every="1h"
    )
    assert "overdue" not in cli("status").stdout
    real_rig.advance(HOUR + 20)
    assert "1 schedule is overdue. Next: rtq schedules" in cli("status").stdout
    assert json.loads(cli("status", "--json").stdout)["overdue_schedules"] == 1
    for flags in [], ["--json"]:
        shown = cli("schedules", "get", "digest", *flags).stdout
        assert ("acme" in shown, "hunter2" in shown) == (True, False)
