"""The events that real runners send."""

import pytest

pytestmark = pytest.mark.slow

APP = "tests.integrations.apps.reported"


def trace_of(event):
    return event["contexts"]["trace"]["trace_id"]


@pytest.mark.parametrize("env", [{}, {"LOG_EVENTS": "1"}], ids=["alone", "beside logging"])
def test_each_failure_is_one_event_in_a_scope_of_its_own(fleet, drained, env):
    fleet.task("log_in", priority=1)
    fleet.task("bumpy")
    failing = [
        fleet.task("boom", "hunter2", max_failures=1),
        fleet.task("aboom", "hunter2", max_failures=1),
        fleet.task("typed", "hunter2"),
        fleet.task("boom_in_a_step", max_failures=1),
        fleet.task("boom_beside_a_thread", max_failures=1),
        fleet.task("echo", max_failures=1, headers={"refuse": "yes"}),
    ]
    events = drained(APP, "events", **env)
    assert sorted((e["tags"]["rtq.task_id"], e["transaction"]) for e in events) == sorted(
        (task.id, task.info().name) for task in failing
    )
    assert {event["exception"]["values"][0]["type"] for event in events} == {
        "KeyError",
        "BadValue",
        "PermissionError",
        "ZeroDivisionError",
    }
    assert {event["tags"]["service"] for event in events} == {"shop"}
    assert len(set(map(trace_of, events))) == len(events)
    assert not any("user" in event for event in events)
    assert "logged in" not in str([event.get("breadcrumbs") for event in events])
    assert "hunter2" not in str(events)


def test_retries_and_crashes_continue_the_senders_trace_and_timeouts_are_events(fleet, drained):
    producer = fleet.start(python=["-m", APP])
    assert producer.wait(60) == 0
    fleet.task("ahang", timeout=0.1, max_failures=1, priority=-1)
    events = drained(
        APP, "events", flushed=['"rtq.outcome": "crashed"', '"rtq.outcome": "timeout"']
    )
    events.sort(key=lambda event: event["transaction"])
    timeout, *traced = events
    assert [event["transaction"] for event in events] == ["ahang", "boom", "boom", "crash"]
    assert set(map(trace_of, traced)) == {producer.log.strip()}
    assert timeout["fingerprint"] == ["rtq", "ahang", "timeout"]
    assert "timed out" in timeout["message"]
    assert traced[-1]["tags"]["rtq.outcome"] == "crashed"


def test_a_stall_and_an_orphan_are_an_event_each(fleet, drained):
    doomed = fleet.worker("--heartbeat-ttl", 1)
    fleet.started(orphan := fleet.task("hold", max_failures=1))
    doomed.kill()
    stalled = fleet.task("ahang", stall_timeout=0.1, max_failures=1)
    events = drained(
        APP, "events", flushed=['"rtq.outcome": "orphaned"', '"rtq.outcome": "stalled"']
    )
    assert sorted((e["tags"]["rtq.outcome"], e["tags"]["rtq.task_id"]) for e in events) == [
        ("orphaned", orphan.id),
        ("stalled", stalled.id),
    ]
