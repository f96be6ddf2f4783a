from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rtq._core.units import from_ms
from rtq._declarations.schedules import Timetable
from rtq._store import schedules


def ticks(cron, start, end):
    timetable = Timetable.checked(cron, "America/New_York", None)
    at, last = (
        int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() * 1000)
        for day in (start, end)
    )
    found = []
    while (at := timetable.after(at)) <= last:
        found.append(f"{from_ms(at):%d %H:%M}")
    return found


@pytest.mark.parametrize("days", [("2027-03-14", "2027-03-15"), ("2027-11-07", "2027-11-08")])
def test_an_hourly_schedule_fires_each_real_hour_across_a_clock_change(days):
    assert [tick[3:] for tick in ticks("0 * * * *", *days)] == [
        f"{h % 24:02}:00" for h in range(1, 25)
    ]


@pytest.mark.parametrize(
    ("cron", "days", "expected"),
    [
        ("30 1 * * *", ("2027-03-14", "2027-03-16"), ["14 06:30", "15 05:30"]),
        ("30 2 * * *", ("2027-03-14", "2027-03-16"), ["14 07:00", "15 06:30"]),
        ("30 1 * * *", ("2027-11-07", "2027-11-09"), ["07 05:30", "08 06:30"]),
        ("30 2 * * *", ("2027-11-07", "2027-11-09"), ["07 07:30", "08 07:30"]),
        ("30 1 * * *", ("2027-11-07T06:10", "2027-11-09"), ["08 06:30"]),
    ],
)
def test_a_daily_schedule_fires_once_on_the_day_of_a_clock_change(cron, days, expected):
    assert ticks(cron, *days) == expected


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    cron=st.sampled_from(["*/7 * * * *", "30 1 * * *", "30 2 * * *", "0 0 29 2 *"]),
    since=st.integers(1_825_400_000_000, 1_825_600_000_000),
    gap=st.integers(0, 200_000_000),
)
def test_the_latest_tick_is_the_one_that_stepping_finds(cron, since, gap):
    timetable, last = Timetable.checked(cron, "America/New_York", None), None
    while (tick := timetable.after(last or since)) <= since + gap:
        last = tick
    assert timetable.latest(since, since + gap) == last


def workers(rig, count=3, **options):
    rig.advance(3660 - rig.now() / 1000 % 3600)  # A minute past the hour, so that none passes by.
    rig.app.schedule("sync", rig.job.prepare("x"), every="1h", **options)
    rig.declare_schedules()

    def after(seconds):
        rig.advance(seconds)
        for _ in range(count):
            rig.fire()
        return len(list(rig.app.list()))

    return after


def test_each_tick_makes_one_task_for_the_whole_fleet(rig):
    tasks_after = workers(rig, overlap=True)
    assert [tasks_after(seconds) for seconds in (0, 3600, 10, 3600)] == [0, 1, 1, 2]
    assert all(i.id.startswith("sync@") and i.id.endswith(":00:00Z") for i in rig.app.list())


def test_missed_ticks_make_one_task(rig):
    tasks_after = workers(rig, overlap=True)
    assert [tasks_after(0), tasks_after(100 * 3600)] == [0, 1]


def test_a_tick_is_skipped_while_the_last_task_is_unfinished(rig):
    tasks_after = workers(rig)
    assert [tasks_after(0), tasks_after(3600), tasks_after(3600)] == [0, 1, 1]
    assert len(rig.events("tick_skipped")) == 1
    rig.drain()
    assert [tasks_after(0), tasks_after(3600)] == [1, 2]


def test_a_schedule_that_no_worker_has_is_overdue_and_then_forgotten(rig):
    workers(rig)(0)
    assert [each.overdue for each in rig.run(schedules.page()).schedules] == [False]
    rig.advance(3600)
    assert [each.overdue for each in rig.run(schedules.page()).schedules] == [True]
    rig.advance(31 * 86_400)
    assert rig.run(schedules.page()).schedules == []


def test_a_schedule_that_cannot_fire_says_so_once(rig, caplog):
    rig.app.schedule("lost", rig.app.handler("later").prepare(), every="1h")
    rig.declare_schedules()
    for _ in range(4):
        rig.fire()
        rig.advance(3600)
    assert ["the schedule lost cannot fire" in each for each in caplog.messages].count(True) == 1
    rig.app.task(name="later")(lambda: None)
    rig.declare_schedules()
    assert rig.app.counts()["ready"] == 1
