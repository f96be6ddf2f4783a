import json

import pytest

from rtq._store import schedules

pytestmark = pytest.mark.slow


def test_a_schedule_needs_the_grant_and_keeps_to_the_bounds(fleet, plain, connect):
    assert {name for name in plain.tools if "schedule" in name} == {"list_schedules"}
    granted = connect("--allow", "schedules", "--max-budget", "3")

    def put(ask, **task):
        return ask("put_schedule", name="new-year", task=json.dumps(task), cron="@yearly")

    assert "must be at most" in put(granted.refusal, handler="guarded", max_failures=9)
    assert "commands are off" in put(granted.refusal, command=["true"])
    assert put(granted, handler="echo", args=[1])["timetable"] == "0 0 1 1 * (UTC)"
    task = fleet.app.get(fleet.app._client.link.run(schedules.run_now("new-year", "ann")))
    assert (task.result(30), task.info().budget) == (1, 3)
    granted("change_schedule", name="new-year", action="pause")
    assert [each["paused"] for each in plain("list_schedules", search="YEAR")["schedules"]] == [
        True
    ]
    granted("change_schedule", name="new-year", action="delete")
    assert plain("list_schedules")["schedules"] == []
