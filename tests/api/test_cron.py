"""Cron is read as people write it in crontabs, or refused with the cause."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

import rtq
from rtq._core.units import from_ms, moment_ms
from rtq._declarations.schedules import Timetable

MONDAY_NOON = moment_ms("now", datetime(2027, 1, 4, 12, tzinfo=UTC))


@pytest.mark.parametrize(
    ("cron", "first_two"),
    [
        ("@midnight", "01-05 00:00, 01-06 00:00"),
        (" @Daily\n", "01-05 00:00, 01-06 00:00"),
        ("@ANNUALLY", "01-01 00:00, 01-01 00:00"),
        ("0\t5  *\t* *", "01-05 05:00, 01-06 05:00"),
        ("00 05 * * 7", "01-10 05:00, 01-17 05:00"),
        ("0 5 * * Sunday", "01-10 05:00, 01-17 05:00"),
        ("0 5 * * tues,THURS", "01-05 05:00, 01-07 05:00"),
        ("0 5 * * SAT-SUN", "01-09 05:00, 01-10 05:00"),
        ("0 5 * * 6-0", "01-09 05:00, 01-10 05:00"),
        ("0 5 * * SUN-SUN", "01-10 05:00, 01-17 05:00"),
        ("0 5 1 March,Sept *", "03-01 05:00, 09-01 05:00"),
        ("0 9, 17 * * MON - FRI", "01-04 17:00, 01-05 09:00"),
        ("0 5 * * 3\N{EN DASH}5", "01-06 05:00, 01-07 05:00"),
        ('"0 5 * * *"', "01-05 05:00, 01-06 05:00"),
        ("0 5 ? * MON", "01-11 05:00, 01-18 05:00"),
        ("0 5 15 * ?", "01-15 05:00, 02-15 05:00"),
        ("0 5 * * MON#2  # the second Monday", "01-11 05:00, 02-08 05:00"),
        ("# m h dom mon dow\n0 5 * * *", "01-05 05:00, 01-06 05:00"),
        ("CRON_TZ=Europe/Amsterdam 0 5 * * *", "01-05 04:00, 01-06 04:00"),
        ('TZ="Asia/Tokyo"\n@daily', "01-04 15:00, 01-05 15:00"),
    ],
)
def test_it_ticks_when_the_writer_meant(cron, first_two):
    timetable = Timetable.parse(Timetable.checked(cron, None, None).encoded())
    first = timetable.after(MONDAY_NOON)
    ticks = (f"{from_ms(tick):%m-%d %H:%M}" for tick in (first, timetable.after(first)))
    assert ", ".join(ticks) == first_two


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("15 4 * * * *", "five fields, with no seconds or year"),
        ("0 0 12 ? * MON-FRI 2027", "five fields, with no seconds or year"),
        ("0 5 * *", "minute, hour, day, month and weekday"),
        ("", "minute, hour, day, month and weekday"),
        ("0 5 * * * Europe/Amsterdam", "timezone='Europe/Amsterdam'"),
        ("@daily UTC", "timezone='UTC'"),
        ("0 5 * * * root /usr/bin/backup", "no command"),
        ("@REBOOT", "enqueue the task as you deploy"),
        ("@every 5m", "every="),
        ("@fortnightly", "the nicknames are @hourly"),
        ("60 * * * *", "minutes are 0-59"),
        ("0 24 * * *", "hours are 0-23"),
        ("0 22-2 * * *", "wraps is written 22-23,0-2"),
        ("0 0 30 2 *", "must occur in one of the months"),
        ("0 0 1 NOV-FEB *", "wraps is written NOV-DEC,JAN-FEB"),
        ("0 5 * * Sundae", "weekdays are 0-7"),
        ("TZ=europe/berlin @daily", "did you mean 'Europe/Berlin'"),
        ("TZ=utc @daily", "did you mean 'UTC'"),
        ("0 5 */31 * MON#3", "no date matches"),
        ("*/90 * * * *", r"\*/90 matches only one minute; for an interval, use every="),
        ("5,30/45 * * * *", "30/45 matches only one minute"),
        ("0 */36 * * *", "only one hour"),
        ("0 9-17/12 * * *", "only one hour"),
        ("0 0 */45 * *", "only one day"),
        ("0 0 L/2 * *", "only one day"),
        ("0 0 1 JAN-DEC/18 *", "only one month"),
        ("0 0 * * */14", "only one weekday"),
        ("0 0 * * MON/14", "only one weekday"),
        ("TZ=Mars 0 5 * * *", "timezone must be a zone"),
        (5, "cron must be"),
    ],
)
def test_a_refusal_gives_the_cause(app, cron, cause):
    with pytest.raises(rtq.InvalidInput, match=cause):
        app.schedule("s", app.command.prepare(["a"]), cron=cron)


@pytest.mark.parametrize(
    "cron",
    [
        "*/60 */24 */31 */12 *",
        "*/45 9-17/8 * 3-3/1 */7",
        "5/60 * * * */2",
    ],
)
def test_a_step_that_is_taken_or_is_one_whole_cycle_is_accepted(cron):
    assert Timetable.checked(cron, None, None).encoded() == f"UTC {cron}"


def test_two_zones_must_agree():
    assert Timetable.checked("TZ=Asia/Tokyo @daily", "Asia/Tokyo", None).timezone == "Asia/Tokyo"
    with pytest.raises(rtq.InvalidInput, match="timezone names another"):
        Timetable.checked("TZ=Asia/Tokyo @daily", "UTC", None)


def test_a_plain_expression_is_stored_as_written():
    """A timetable whose text changed would start anew, and lose a tick that it had missed."""
    assert Timetable.checked("0 09 * jan mon-fri", None, None).encoded() == "UTC 0 09 * jan mon-fri"


def test_six_fields_that_release_1_0_stored_are_still_listed(real_rig, cli):
    real_rig.app.schedule("old", real_rig.job.prepare(), cron="@daily")
    declared = real_rig.app._registry.schedules
    declared["old"] = replace(declared["old"], timetable=Timetable("15 4 * * * *"))
    real_rig.declare_schedules()
    (listed,) = json.loads(cli("schedules", "--json").stdout)
    assert listed["timetable"] == "15 4 * * * * (UTC)"
    assert listed["next_runs"][0].endswith(":04:15+00:00")


@pytest.mark.parametrize(
    ("zone", "ending"),
    [
        ("PST", "got 'PST'"),
        ("UTC+2", "got 'UTC+2'"),
        ("GMT+2", "got 'GMT+2'"),
        ("europe/berln", "did you mean 'Europe/Berlin'?"),
    ],
)
def test_a_hint_never_names_a_zone_with_another_time(app, zone, ending):
    with pytest.raises(rtq.InvalidInput) as refusal:
        app.schedule("s", app.command.prepare(["a"]), cron="@daily", timezone=zone)
    assert str(refusal.value).endswith(ending)


def test_text_is_not_taken_as_leave_to_overlap(app):
    with pytest.raises(rtq.InvalidInput, match="overlap must be True or False"):
        app.schedule("s", app.command.prepare(["a"]), every="1h", overlap="false")
